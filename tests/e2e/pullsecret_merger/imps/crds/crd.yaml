# The shape of imps' CRD: no checks on the spec, and no conditions in the status.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagepullsecrets.images.banzaicloud.io
spec:
  group: images.banzaicloud.io
  scope: Cluster
  names: {kind: ImagePullSecret, plural: imagepullsecrets, singular: imagepullsecret, shortNames: [imps]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                status: {type: string}
                reason: {type: string}
                lastSuccessfulReconciliation: {type: string, format: date-time}
                validitySeconds: {type: integer, format: int32}
                managedNamespaces: {type: array, items: {type: string}}
                sourceSecretStatus: {type: object, additionalProperties: {type: string}}
