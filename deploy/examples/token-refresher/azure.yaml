# A pull Secret for an Azure Container Registry, with no stored key. It needs consent.yaml, and in the chart
#   allowEndpoints: [https://login.microsoftonline.com, https://acme.azurecr.io]
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: azure
spec:
  serviceAccountName: federated
  azure:
    tenantId: 11111111-1111-1111-1111-111111111111
    clientId: 22222222-2222-2222-2222-222222222222
    registry: acme.azurecr.io
  secret:
    format: DockerConfig
