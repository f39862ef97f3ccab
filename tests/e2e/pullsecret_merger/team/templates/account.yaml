apiVersion: v1
kind: ServiceAccount
metadata:
  name: app
imagePullSecrets:
  {{- range .Values.secrets }}
  - name: {{ . }}
  {{- end }}
