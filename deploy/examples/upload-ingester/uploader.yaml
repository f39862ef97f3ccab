# For people who may set a namespace's secrets but not read them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: set-secrets
  namespace: ci
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [appstudio.redhat.com]
    resources: [remotesecrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list] # list only for kubectl describe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: set-secrets
  namespace: ci
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: set-secrets}
subjects:
  - {kind: ServiceAccount, name: pipeline, namespace: ci} # or a User or Group
