apiVersion: appstudio.redhat.com/v1beta1
kind: RemoteSecret
metadata:
  name: db
  namespace: ci
spec:
  secret:
    name: db-login
    keys: [{name: username}, {name: password}]
    linkedTo:
      - serviceAccount: {managed: {name: db-client}}
  targets:
    - namespace: ci
