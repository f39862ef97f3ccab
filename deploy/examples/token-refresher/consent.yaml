# A ServiceAccount, and its namespace's consent that the controller gets tokens of it. The subject is the
# controller's own ServiceAccount: correct its namespace, and its name if the release has another.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: federated
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quintet-token-federated
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [federated]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quintet-token-federated
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quintet-token-federated}
subjects:
  - {kind: ServiceAccount, namespace: quintet, name: token-refresher}
