apiVersion: v1
kind: Secret
metadata:
  name: db-upload
  namespace: ci
  labels:
    appstudio.redhat.com/upload-secret: remotesecret
  annotations:
    appstudio.redhat.com/remotesecret-name: db
stringData:
  username: app
  password: example-password
