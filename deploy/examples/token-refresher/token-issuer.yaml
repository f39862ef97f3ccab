# One GitHub App for several teams, none of which can read its key. Each asks as in team-token.yaml.
#   kubectl -n CONTROLLER_NAMESPACE create secret generic github-app --from-literal=app-id=4711 --from-file=app-private-key=app.pem
apiVersion: quintet.dev/v1alpha1
kind: TokenIssuer
metadata:
  name: github
spec:
  credentialsSecret: github-app
  grants:
    - namespaceSelector:
        matchLabels: {team: widgets}
      githubApp:
        owner: acme
        repositories: [widgets, "widgets-*"]
        permissions: {contents: write}
    - namespaceSelector:
        matchLabels: {team: gadgets}
      githubApp:
        owner: acme
        repositories: [gadgets]
        permissions: {contents: read}
    - namespaceSelector:
        matchLabels: {team: gadgets}
      githubRunner:
        repository: acme/gadgets
