# `cargo xtask generate` writes this from the Rust types.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: managedtokens.quintet.dev
spec:
  group: quintet.dev
  names:
    categories:
    - quintet
    kind: ManagedToken
    plural: managedtokens
    singular: managedtoken
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.secretName
      name: Secret
      type: string
    - jsonPath: .status.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.nextRefreshAt
      name: Refresh
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A short-lived token that is kept fresh in a Secret.
        properties:
          spec:
            description: Where the token comes from and where it goes.
            properties:
              credentialsSecret:
                description: The Secret, in this namespace, that holds the long-lived credentials.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              githubApp:
                description: Issues installation tokens of a GitHub App.
                nullable: true
                properties:
                  apiUrl:
                    description: 'The REST API: https://api.github.com (the default), https://HOST/api/v3 or https://api.NAME.ghe.com.'
                    maxLength: 2048
                    nullable: true
                    pattern: ^https?://[^/@?#]+([/?][^#]*)?$
                    type: string
                  owner:
                    description: The organization or user on whose account the App is installed.
                    maxLength: 100
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*$
                    type: string
                  permissions:
                    additionalProperties:
                      enum:
                      - read
                      - write
                      - admin
                      type: string
                    description: 'The token''s permissions, such as contents: read. The default is all of the installation''s.'
                    maxProperties: 100
                    nullable: true
                    type: object
                    x-kubernetes-validations:
                    - message: an empty map would mean all permissions; name some, or leave the field out
                      rule: size(self) > 0
                  repositories:
                    description: The repositories that the token reaches, without their owner. The default is all of the installation's.
                    items:
                      maxLength: 100
                      pattern: ^[A-Za-z0-9_.-]+$
                      type: string
                    maxItems: 500
                    nullable: true
                    type: array
                    x-kubernetes-validations:
                    - message: an empty list would mean all repositories; name some, or leave the field out
                      rule: size(self) > 0
                required:
                - owner
                type: object
              githubRunner:
                description: Issues registration tokens for self-hosted GitHub Actions runners.
                nullable: true
                properties:
                  apiUrl:
                    description: 'The REST API: https://api.github.com (the default), https://HOST/api/v3 or https://api.NAME.ghe.com.'
                    maxLength: 2048
                    nullable: true
                    pattern: ^https?://[^/@?#]+([/?][^#]*)?$
                    type: string
                  enterprise:
                    description: The slug of the enterprise that runners join. It needs a personal access token.
                    maxLength: 100
                    nullable: true
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*$
                    type: string
                  organization:
                    description: The organization that runners join.
                    maxLength: 100
                    nullable: true
                    pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*$
                    type: string
                  repository:
                    description: The repository that runners join, as owner/name.
                    maxLength: 201
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: write the repository as owner/name
                      rule: self.matches('^[A-Za-z0-9_][A-Za-z0-9_.-]*/[A-Za-z0-9_.-]+$')
                type: object
                x-kubernetes-validations:
                - message: set exactly one of repository, organization and enterprise
                  rule: '[has(self.repository), has(self.organization), has(self.enterprise)].exists_one(set, set)'
              oauth2:
                description: Issues access tokens by the OAuth2 client credentials grant.
                nullable: true
                properties:
                  assumedLifetime:
                    description: The life of a token whose reply has no expires_in. The default is 10m.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: give a duration above zero, such as 90s, 30m or 1h30m
                      rule: self.matches('^([0-9]{1,6}[smhd])+$') && self.matches('[1-9]')
                  clientAuth:
                    description: 'How the client''s id and secret are sent: as HTTP Basic (the default) or in the Body.'
                    enum:
                    - Basic
                    - Body
                    - null
                    nullable: true
                    type: string
                  parameters:
                    additionalProperties:
                      type: string
                    description: More form fields, such as audience or resource. They are not secret.
                    maxProperties: 32
                    nullable: true
                    type: object
                    x-kubernetes-validations:
                    - message: the controller sends grant_type, scope, client_id and client_secret itself; remove them here
                      rule: self.all(name, !(name in ['grant_type', 'scope', 'client_id', 'client_secret']))
                    - message: a value may have 4096 characters at most
                      rule: self.all(name, size(self[name]) <= 4096)
                  scopes:
                    description: The scopes to ask for, one in each item.
                    items:
                      maxLength: 512
                      pattern: ^[!#-\[\]-~]+$
                      type: string
                    maxItems: 100
                    nullable: true
                    type: array
                  tokenUrl:
                    description: The authorization server's token endpoint.
                    maxLength: 2048
                    pattern: ^https?://[^/@?#]+([/?][^#]*)?$
                    type: string
                required:
                - tokenUrl
                type: object
              refreshBefore:
                description: How long before its expiry a token is replaced, such as 30m. The default is half its life.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: give a duration above zero, such as 90s, 30m or 1h30m
                  rule: self.matches('^([0-9]{1,6}[smhd])+$') && self.matches('[1-9]')
              secret:
                description: The Secret, in this namespace, that receives the token.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to put on the Secret.
                    maxProperties: 64
                    nullable: true
                    type: object
                    x-kubernetes-validations:
                    - message: names under quintet.dev/ are the controller's; choose another
                      rule: self.all(name, !name.startsWith('quintet.dev/'))
                    - message: a value may have 4096 characters at most
                      rule: self.all(name, size(self[name]) <= 4096)
                  create:
                    description: If false, wait for someone else to create the Secret, and never delete it.
                    nullable: true
                    type: boolean
                  expiresAtAnnotation:
                    description: An annotation that gets the expiry, besides quintet.dev/expires-at.
                    maxLength: 317
                    nullable: true
                    pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$
                    type: string
                    x-kubernetes-validations:
                    - message: names under quintet.dev/ are the controller's; choose another
                      rule: '!self.startsWith(''quintet.dev/'')'
                  extraData:
                    additionalProperties:
                      type: string
                    description: Fixed keys to write beside the token, such as url. They are not secret.
                    maxProperties: 32
                    nullable: true
                    type: object
                    x-kubernetes-validations:
                    - message: a key may hold only letters, digits, '-', '_' and '.'
                      rule: self.all(name, name.matches('^[A-Za-z0-9_.-]{1,253}$'))
                    - message: a value may have 16384 characters at most
                      rule: self.all(name, size(self[name]) <= 16384)
                  format:
                    description: Token (the default) writes one key. BasicAuth writes username (x-access-token) and password.
                    enum:
                    - Token
                    - BasicAuth
                    - null
                    nullable: true
                    type: string
                  key:
                    description: The key of the token. The default is runnertoken for githubRunner, else token.
                    maxLength: 253
                    nullable: true
                    pattern: ^[A-Za-z0-9_.-]+$
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to put on the Secret.
                    maxProperties: 64
                    nullable: true
                    type: object
                    x-kubernetes-validations:
                    - message: names under quintet.dev/ are the controller's; choose another
                      rule: self.all(name, !name.startsWith('quintet.dev/'))
                    - message: a value may have 63 characters at most
                      rule: self.all(name, size(self[name]) <= 63)
                  name:
                    description: The Secret's name. The default is the ManagedToken's.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: BasicAuth writes the keys username and password; remove key
                  rule: '!has(self.key) || !has(self.format) || self.format != ''BasicAuth'''
            required:
            - credentialsSecret
            type: object
            x-kubernetes-validations:
            - message: set exactly one of githubRunner, githubApp and oauth2
              rule: '[has(self.githubRunner), has(self.githubApp), has(self.oauth2)].exists_one(set, set)'
            - message: secret.extraData names the key that holds the token; remove it there
              rule: '!has(self.secret) || !has(self.secret.extraData) || !((has(self.secret.key) ? self.secret.key : has(self.secret.format) && self.secret.format == ''BasicAuth'' ? ''password'' : has(self.githubRunner) ? ''runnertoken'' : ''token'') in self.secret.extraData)'
          status:
            description: What the controller last saw and did.
            nullable: true
            properties:
              conditions:
                description: Ready is true while the Secret holds a token as specified and no refresh is failing.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expiresAt:
                description: When the token that is in the Secret expires.
                format: date-time
                nullable: true
                type: string
              nextRefreshAt:
                description: When it will be replaced. Absent while Ready is false.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              secretName:
                description: The Secret that receives the token.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: ManagedToken
        type: object
        x-kubernetes-validations:
        - message: the token would overwrite its own credentials; set spec.secret.name to another Secret
          rule: 'self.spec.credentialsSecret != (has(self.spec.secret) && has(self.spec.secret.name) ? self.spec.secret.name : self.metadata.name)'
    served: true
    storage: true
    subresources:
      status: {}
