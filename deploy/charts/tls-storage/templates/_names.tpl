{{- define "tls-storage.service" -}}
{{ .Values.service | default .Release.Name }}
{{- end }}

{{- define "tls-storage.secret" -}}
{{ .Values.secret | default (printf "%s-tls" (include "tls-storage.service" .)) }}
{{- end }}

{{- define "tls-storage.caSecret" -}}
{{ .Values.caSecret | default (printf "%s-ca" (include "tls-storage.service" .)) }}
{{- end }}
