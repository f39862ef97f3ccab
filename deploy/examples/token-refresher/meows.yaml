# Feeds the meows RunnerPool "builders" in the same namespace. meows creates the empty Secret, and
# starts the runners once it has the annotation. Its own updater acts only in a token's last five
# minutes, so it stays idle.
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: builders
spec:
  credentialsSecret: meows-github-cred
  githubRunner:
    organization: acme
  secret:
    name: runner-token-builders
    create: false
    expiresAtAnnotation: meows.cybozu.com/expires-at
