# Two registry logins, merged into the Secret "pull" of every namespace labelled pull-secrets=true.
apiVersion: v1
kind: Namespace
metadata:
  name: registries
---
apiVersion: v1
kind: Secret
metadata: {name: ghcr, namespace: registries}
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths":{"ghcr.io":{"username":"acme","password":"replace-me"}}}'
---
apiVersion: v1
kind: Secret
metadata: {name: quay, namespace: registries}
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths":{"quay.io":{"username":"acme+pull","password":"replace-me"}}}'
---
apiVersion: images.banzaicloud.io/v1alpha1
kind: ImagePullSecret
metadata:
  name: registries
spec:
  registry:
    credentials:
      - {namespace: registries, name: ghcr}
      - {namespace: registries, name: quay}
  target:
    secret: {name: pull}
    namespaces:
      labels:
        - matchLabels: {pull-secrets: "true"}
    serviceAccounts: [default]
