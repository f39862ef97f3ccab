{{- if (.Values.uploaderPolicy | default dict).enabled }}
{{- $name := printf "%s.%s-uploader" .Release.Namespace (include "quintet.fullname" .) }}
{{- $controller := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "quintet.serviceAccountName" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "quintet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE]}
    objectSelector:
      matchLabels: {appstudio.redhat.com/upload-secret: remotesecret}
    {{- with .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
  variables:
    - name: isUpload
      expression: object.metadata.?labels[?'appstudio.redhat.com/upload-secret'] == optional.of('remotesecret')
    # A label, a finalizer or a rewrite leaves an upload its author's, and so does the controller's own mark.
    - name: isUntouched
      expression: >-
        request.operation == 'UPDATE' &&
        oldObject.metadata.?labels[?'appstudio.redhat.com/upload-secret'] == optional.of('remotesecret') &&
        object.?data == oldObject.?data &&
        (object.metadata.?annotations == oldObject.metadata.?annotations ||
        request.userInfo.username == {{ toJson $controller }})
  validations:
    - expression: >-
        !variables.isUpload || variables.isUntouched ||
        object.metadata.?annotations[?'quintet.dev/uploaded-by'] == optional.of(request.userInfo.username)
      messageExpression: >-
        'an upload must say who makes it; annotate it quintet.dev/uploaded-by=' + request.userInfo.username
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "quintet.labels" . | nindent 4 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
