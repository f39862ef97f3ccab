{{- define "bridge-installation.rules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ .Values.secret | quote }}]
  verbs: [get, list, watch, create, patch, delete]
{{- with .Values.enrollmentSecret }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ . | quote }}]
  verbs: [get, list, watch]
{{- end }}
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- include "quintet.role" (dict "root" . "rules" (include "bridge-installation.rules" .) "namespaces" (list .Release.Namespace)) }}
