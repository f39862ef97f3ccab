# A Git login from the TokenIssuer of token-issuer.yaml, for a namespace that is labelled team=widgets.
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: git
spec:
  issuer: github
  githubApp:
    owner: acme
    repositories: [widgets]
    permissions: {contents: read}
  secret:
    format: BasicAuth
