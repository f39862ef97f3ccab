# A registration token for self-hosted runners, under the key runnertoken of the Secret runner-token.
#   kubectl create secret generic github --from-file=token=personal-access-token.txt
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: runners
spec:
  credentialsSecret: github
  githubRunner:
    repository: acme/widgets
  secret:
    name: runner-token
