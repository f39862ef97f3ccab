# Read access to one repository for Flux. Give the GitRepository `secretRef: {name: widgets-git}`.
#   kubectl create secret generic github-app --from-literal=app-id=4711 --from-file=app-private-key=app.pem
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: widgets-git
spec:
  credentialsSecret: github-app
  githubApp:
    owner: acme
    repositories: [widgets]
    permissions: {contents: read}
  secret:
    format: BasicAuth
