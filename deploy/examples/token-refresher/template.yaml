# A token inside the files that tools read. The Secret github-app is as in flux.yaml.
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: tool-files
spec:
  credentialsSecret: github-app
  githubApp:
    owner: acme
    repositories: [widgets]
    permissions: {contents: read}
  secret:
    template:
      .git-credentials: |
        https://x-access-token:${token|url}@github.com
      auth.json: '{"github-oauth": {"github.com": "${token|json}"}}'
      .npmrc: |
        # Good until ${expiresAt}
        //npm.example/:_authToken=${token}
