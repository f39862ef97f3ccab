# An access token in exchange for one of a ServiceAccount. It needs consent.yaml, and the token URL in the
# chart's allowEndpoints.
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: exchanged
spec:
  serviceAccountName: federated
  oauth2:
    tokenUrl: https://login.example/token
    grant: TokenExchange
    scopes: ["orders:read"]
