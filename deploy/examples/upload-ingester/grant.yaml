apiVersion: v1
kind: ServiceAccount
metadata:
  name: deliverer
  namespace: ci
  labels:
    appstudio.redhat.com/remotesecret-auth-sa: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: receive-secrets
  namespace: staging
rules:
  - apiGroups: [""]
    resources: [secrets, serviceaccounts] # serviceaccounts only for linkedTo
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: receive-secrets
  namespace: staging
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: receive-secrets}
subjects:
  - {kind: ServiceAccount, name: deliverer, namespace: ci}
