# An OAuth2 access token, under the key token of the Secret orders-api. An admin has to list the
# token URL in the chart's allowEndpoints.
#   kubectl create secret generic orders-client --from-literal=client-id=shop --from-file=client-secret=secret.txt
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: orders-api
spec:
  credentialsSecret: orders-client
  oauth2:
    tokenUrl: https://login.example/token
    scopes: ["orders:read", "orders:write"]
    parameters:
      resource: https://orders.example
