{{/*
CEL for whether one of the selectors matches, from (list SELECTORS "labels"|"annotations" FOUND).
It has to agree with the controller's src/selector.
*/}}
{{- define "pullsecret-merger.selects" -}}
{{- $side := index . 1 }}
{{- $found := index . 2 }}
{{- $exact := print "match" (title $side) -}}
{{ index . 0 }}.?{{ $side }}.orValue([]).exists(s,
  s.?{{ $exact }}.orValue({}).all(k, k in {{ $found }} && {{ $found }}[k] == s.{{ $exact }}[k]) &&
  s.?matchExpressions.orValue([]).all(e, (e.operator in ['In', 'Exists']) ==
    (e.key in {{ $found }} && (!e.operator.endsWith('In') || {{ $found }}[e.key] in e.values))))
{{- end }}

{{- define "pullsecret-merger.policyName" -}}
{{ include "quintet.fullname" . }}.{{ .Release.Namespace }}
{{- end }}

{{- if (.Values.podPolicy).enabled }}
{{- if .Values.targetSecret }}
{{- fail "podPolicy serves ImagePullSecret resources; unset podPolicy.enabled or targetSecret" }}
{{- end }}
{{- $version := semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version | ternary "v1" "v1beta1" }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "pullsecret-merger.policyName" . | quote }}
  labels:
    {{- include "quintet.labels" . | nindent 4 }}
spec:
  # It runs once for each rule. No rule, however broken, may keep a Pod from being created.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  paramKind:
    apiVersion: images.banzaicloud.io/v1alpha1
    kind: ImagePullSecret
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: rule-attaches-to-pods
      expression: params.spec.target.?attach.orValue('') == 'Pod' && !has(params.metadata.deletionTimestamp)
    - name: account-is-named
      expression: >-
        size(params.spec.target.?serviceAccounts.orValue([])) == 0 ||
        params.spec.target.serviceAccounts.exists(it, it == '*' || it == object.spec.?serviceAccountName.orValue('default'))
    - name: reference-is-missing
      expression: >-
        !object.spec.?imagePullSecrets.orValue([]).exists(it, it.?name.orValue('') == params.spec.target.secret.name)
    # Kubernetes refuses a static Pod's mirror that refers to a Secret.
    - name: not-a-mirror-pod
      expression: "!('kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))"
  variables:
    {{- range $name, $object := dict "namespace" "namespaceObject" "pod" "object" }}
    {{- range list "labels" "annotations" }}
    - name: {{ $name }}{{ title . }}
      expression: {{ $object }}.metadata.?{{ . }}.orValue({})
    {{- end }}
    {{- end }}
    - name: optsOut
      expression: >-
        variables.namespaceAnnotations[?'quintet.dev/skip'].orValue('') == 'true' ||
        variables.podAnnotations[?'quintet.dev/skip'].orValue('') == 'true'
    # Only the status can tell that another Pod has selected the namespace.
    - name: isSelected
      expression: |-
        {{- range $name, $field := dict "namespace" "namespaces" "pod" "namespacesWithPods" }}
        {{- range list "labels" "annotations" }}
        {{- include "pullsecret-merger.selects" (list (print "params.spec.target.?" $field) . (print "variables." $name (title .))) | nindent 8 }} ||
        {{- end }}
        {{- end }}
        request.namespace in params.spec.target.?namespaces.?names.orValue([]) ||
        (has(params.spec.target.namespacesWithPods) &&
          params.?status.?observedGeneration.orValue(0) == params.metadata.generation &&
          request.namespace in params.status.?managedNamespaces.orValue([]))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          variables.optsOut || !variables.isSelected ? [] :
          has(object.spec.imagePullSecrets) ?
            [JSONPatch{op: 'add', path: '/spec/imagePullSecrets/-', value: {'name': params.spec.target.secret.name}}] :
            [JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: [{'name': params.spec.target.secret.name}]}]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "pullsecret-merger.policyName" . | quote }}
  labels:
    {{- include "quintet.labels" . | nindent 4 }}
spec:
  policyName: {{ include "pullsecret-merger.policyName" . | quote }}
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
{{- end }}
