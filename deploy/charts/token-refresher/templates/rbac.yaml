{{- define "token-refresher.rules" }}
- apiGroups: [quintet.dev]
  resources: [managedtokens]
  verbs: [get, list, watch, patch]
- apiGroups: [quintet.dev]
  resources: [managedtokens/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- if not .Values.watchNamespaces }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [managedtokens.quintet.dev]
  verbs: [get]
- apiGroups: [quintet.dev]
  resources: [tokenissuers]
  verbs: [get, list, watch]
- apiGroups: [quintet.dev]
  resources: [tokenissuers/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{- include "quintet.role" (dict "root" . "rules" (include "token-refresher.rules" .) "namespaces" .Values.watchNamespaces) }}
{{ include "quintet.leaseRole" . }}
