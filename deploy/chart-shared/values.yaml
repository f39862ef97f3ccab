image:
  # Set this to where you pushed the image. The default names no registry that others could write to.
  repository: localhost/quintet/CONTROLLER
  # Defaults to the chart's appVersion.
  tag: ""
  # "sha256:..."; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
replicaCount: 1

# error, warn, info, debug or trace. No level logs a secret value.
logLevel: info
# json or text
logFormat: json

serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true

resources:
  requests:
    cpu: 10m
    memory: 32Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Helm passes this to every subchart. The chart reads nothing from it.
global: {}
