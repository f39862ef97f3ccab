# A pull Secret for Quay, with no stored key. It needs consent.yaml, and in the chart
#   allowEndpoints: [https://quay.io]
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: quay
spec:
  serviceAccountName: federated
  quay:
    url: https://quay.io
    robot: acme+puller
  secret:
    format: DockerConfig
