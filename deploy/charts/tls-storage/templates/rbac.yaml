{{- define "tls-storage.rules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "tls-storage.secret" . | quote }}, {{ include "tls-storage.caSecret" . | quote }}]
  verbs: [get, list, watch, create, patch]
# Only to recreate the Secret if someone makes it immutable.
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "tls-storage.secret" . | quote }}]
  verbs: [delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "tls-storage.webhookRules" }}
{{- range .Values.injectCa }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [{{ dir . }}webhookconfigurations]
  resourceNames: [{{ base . | quote }}]
  verbs: [get, list, watch, patch]
{{- end }}
{{- end }}

{{- include "quintet.role" (dict "root" . "rules" (include "tls-storage.rules" .) "namespaces" (list .Release.Namespace)) }}
{{- if .Values.injectCa }}
{{- include "quintet.role" (dict "root" . "suffix" "webhooks" "rules" (include "tls-storage.webhookRules" .) "namespaces" list) }}
{{- end }}
