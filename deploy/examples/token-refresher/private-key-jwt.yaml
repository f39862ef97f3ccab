# An access token for a client that proves itself by a key. An admin has to list the token URL in allowEndpoints.
#   kubectl create secret generic orders-key --from-literal=client-id=shop --from-file=private-key=key.pem
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: orders
spec:
  credentialsSecret: orders-key
  oauth2:
    tokenUrl: https://login.example/token
    clientAuth: PrivateKeyJwt
    scopes: ["orders:read"]
    parameters:
      resource: https://orders.example
