# An access token for a client that proves itself by a ServiceAccount's token. It needs consent.yaml, and
# the token URL in the chart's allowEndpoints.
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: asserted
spec:
  serviceAccountName: federated
  oauth2:
    tokenUrl: https://login.example/token
    clientAuth: ServiceAccount
    clientId: shop
    scopes: ["orders:read"]
