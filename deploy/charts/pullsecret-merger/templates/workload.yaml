{{- if ne (empty .Values.sourceSecrets) (empty .Values.targetSecret) }}
{{- fail "set sourceSecrets and targetSecret together, or neither to follow ImagePullSecret resources" }}
{{- end }}
{{- if and .Values.secretNames .Values.targetSecret }}
{{- fail "secretNames is for ImagePullSecret resources, and targetSecret is already held to its name; remove one" }}
{{- end }}
{{- if and .Values.secretNames (not .Values.sourceNamespaces) }}
{{- fail "secretNames needs sourceNamespaces; list the namespaces that hold the sources" }}
{{- end }}

{{- define "pullsecret-merger.args" }}
{{- include "quintet.leaseArgs" . }}
{{- include "quintet.flag" (list "source-secret" .Values.sourceSecrets) }}
{{- include "quintet.flag" (list "target-secret" .Values.targetSecret) }}
{{- include "quintet.flag" (list "source-namespace" .Values.sourceNamespaces) }}
{{- include "quintet.flag" (list "secret-name" .Values.secretNames) }}
{{- if eq (toString .Values.podSelectors) "false" }}
- --pod-selectors=false
{{- end }}
{{- include "quintet.flag" (list "rule-selector" .Values.ruleSelector) }}
{{- include "quintet.flag" (list "source-grace" .Values.sourceGrace) }}
{{- include "quintet.flag" (list "periodic-reconcile-interval" .Values.periodicReconcileInterval) }}
{{- if (.Values.podPolicy).enabled }}
{{- include "quintet.flag" (list "pod-policy" (include "pullsecret-merger.policyName" .)) }}
{{- end }}
{{- end }}

{{- define "pullsecret-merger.env" }}{{ end }}
{{- define "pullsecret-merger.volumes" }}{{ end }}
{{- define "pullsecret-merger.volumeMounts" }}{{ end }}

{{- include "quintet.workload" . }}
