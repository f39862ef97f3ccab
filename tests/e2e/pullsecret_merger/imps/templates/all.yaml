apiVersion: apps/v1
kind: Deployment
metadata:
  name: imagepullsecrets
  labels: {app.kubernetes.io/instance: {{ .Release.Name }}}
spec:
  selector:
    matchLabels: {app: imps}
  template:
    metadata:
      labels: {app: imps}
    spec:
      containers: [{name: controller, image: localhost/imps}]
---
apiVersion: v1
kind: Secret
metadata:
  name: imps-default
  labels: {app.kubernetes.io/instance: {{ .Release.Name }}}
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths":{"hub.io":{"username":"u","password":"hub"}}}'
---
apiVersion: images.banzaicloud.io/v1alpha1
kind: ImagePullSecret
metadata:
  name: imps-default
  labels: {app.kubernetes.io/instance: {{ .Release.Name }}}
spec:
  target:
    secret: {name: pull}
    namespaces:
      names: [one, two]
  registry:
    credentials:
      - {name: ecr, namespace: {{ .Release.Namespace }}}
      - {name: imps-default, namespace: {{ .Release.Namespace }}}
