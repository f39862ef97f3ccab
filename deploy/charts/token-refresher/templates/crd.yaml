{{ include "quintet.crd" . }}
