# A pull Secret for Artifact Registry, with no stored key. It needs consent.yaml, and in the chart
#   allowEndpoints: [https://sts.googleapis.com, https://iamcredentials.googleapis.com]
apiVersion: quintet.dev/v1alpha1
kind: ManagedToken
metadata:
  name: google
spec:
  serviceAccountName: federated
  google:
    workloadIdentityProvider: projects/123456/locations/global/workloadIdentityPools/clusters/providers/prod
    serviceAccount: puller@acme.iam.gserviceaccount.com
  secret:
    format: DockerConfig
    registry: europe-docker.pkg.dev
