{{- if not .Values.targetSecret }}
{{ include "quintet.crd" . }}
{{- end }}
