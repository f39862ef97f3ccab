{{- define "upload-ingester.rules" }}
- apiGroups: [appstudio.redhat.com]
  resources: [remotesecrets]
  verbs: [get, list, watch, create, patch]
- apiGroups: [appstudio.redhat.com]
  resources: [remotesecrets/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [get, list, create, update, delete]
- apiGroups: [authorization.k8s.io]
  resources: [localsubjectaccessreviews]
  verbs: [create]
{{- if not .Values.watchNamespaces }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [remotesecrets.appstudio.redhat.com]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "upload-ingester.storeRules" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, create, patch, delete]
{{- end }}

{{- include "quintet.role" (dict "root" . "rules" (include "upload-ingester.rules" .) "namespaces" .Values.watchNamespaces) }}
{{ include "quintet.leaseRole" . }}
{{- if and .Values.watchNamespaces (has "kubernetes" (list .Values.store .Values.migrateFrom)) }}
{{ include "quintet.role" (dict "root" . "suffix" "store" "rules" (include "upload-ingester.storeRules" .) "namespaces" (list .Release.Namespace)) }}
{{- end }}
{{ include "upload-ingester.stores.roles" . }}
