# A repository for Argo CD. Apply it in Argo CD's namespace, where it finds the Secret by its label.
#   kubectl create secret generic github-app --from-literal=app-id=4711 --from-file=app-private-key=app.pem
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: gadgets-repository
spec:
  credentialsSecret: github-app
  githubApp:
    owner: acme
    repositories: [gadgets]
    permissions: {contents: read}
  secret:
    format: BasicAuth
    labels:
      argocd.argoproj.io/secret-type: repository
    extraData:
      type: git
      url: https://github.com/acme/gadgets.git
