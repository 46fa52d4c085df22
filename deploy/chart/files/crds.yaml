# Written by `tollkeep kubernetes crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: egressgrants.tollkeep.io
spec:
  group: tollkeep.io
  names:
    categories:
    - tollkeep
    kind: EgressGrant
    plural: egressgrants
    shortNames:
    - eg
    singular: egressgrant
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="InForce")].status
      name: In-Force
      type: string
    - jsonPath: .status.conditions[?(@.type=="InForce")].reason
      name: Reason
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .spec.ttl
      name: TTL
      type: string
    - jsonPath: .status.expires
      name: Expires
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What some pods of a namespace may reach, and with which secrets.
        properties:
          spec:
            description: >-
              What some pods of this namespace may reach. All the grants that select a pod
              apply together.
            properties:
              allow:
                description: A request needs one of these rules, or one of another grant.
                items:
                  properties:
                    after:
                      description: Holds only after another rule's request succeeded.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    approval:
                      description: Each request waits until a person approves it.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    aws:
                      description: AWS calls, by service, region, action, bucket and key.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    body:
                      description: Conditions on a JSON or form body, by JSON path. Other values pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    capture:
                      description: Replace the credentials in the reply with placeholders.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    foreign_credentials:
                      description: Let the sandbox send credentials of its own to a brokered host.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    git:
                      description: Fetches and pushes, by repository and ref.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    graphql:
                      description: GraphQL root fields and their arguments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    grpc:
                      description: gRPC calls, by service and method.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    headers:
                      description: Conditions on headers. Other headers pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    host:
                      description: A name, an address or a CIDR range. * is one label, and ** one or more.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      description: Names the rule in denials, audit records and other rules.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    jsonrpc:
                      description: JSON-RPC methods and their parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    limit:
                      description: How much may be done under this rule, which needs an id.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    mcp:
                      description: MCP tools, resources, prompts and methods.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    methods:
                      description: By default any. GET covers HEAD.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    path:
                      description: By default any. * stays in a segment, and ** spans segments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    port:
                      description: By default the scheme's in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    preset:
                      description: A built-in preset, or the path of a preset's file.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    query:
                      description: Conditions on query parameters. Other parameters pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    ranges:
                      description: Keep Range on a request that carries a secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    scheme:
                      description: By default https in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    secret:
                      description: The secret that matching requests may use.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tunnel:
                      description: Relay the connection unread, with no secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: Holds only until another rule has been used.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    websocket:
                      description: Also allow an upgrade to WebSocket.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    with:
                      description: The preset's arguments. `tollkeep presets` lists its parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              deny:
                description: Any one of these rules refuses a request, whichever grant allows it.
                items:
                  properties:
                    after:
                      description: Holds only after another rule's request succeeded.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    approval:
                      description: Each request waits until a person approves it.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    aws:
                      description: AWS calls, by service, region, action, bucket and key.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    body:
                      description: Conditions on a JSON or form body, by JSON path. Other values pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    capture:
                      description: Replace the credentials in the reply with placeholders.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    foreign_credentials:
                      description: Let the sandbox send credentials of its own to a brokered host.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    git:
                      description: Fetches and pushes, by repository and ref.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    graphql:
                      description: GraphQL root fields and their arguments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    grpc:
                      description: gRPC calls, by service and method.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    headers:
                      description: Conditions on headers. Other headers pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    host:
                      description: A name, an address or a CIDR range. * is one label, and ** one or more.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      description: Names the rule in denials, audit records and other rules.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    jsonrpc:
                      description: JSON-RPC methods and their parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    limit:
                      description: How much may be done under this rule, which needs an id.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    mcp:
                      description: MCP tools, resources, prompts and methods.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    methods:
                      description: By default any. GET covers HEAD.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    path:
                      description: By default any. * stays in a segment, and ** spans segments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    port:
                      description: By default the scheme's in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    preset:
                      description: A built-in preset, or the path of a preset's file.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    query:
                      description: Conditions on query parameters. Other parameters pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    ranges:
                      description: Keep Range on a request that carries a secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    scheme:
                      description: By default https in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    secret:
                      description: The secret that matching requests may use.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tunnel:
                      description: Relay the connection unread, with no secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: Holds only until another rule has been used.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    websocket:
                      description: Also allow an upgrade to WebSocket.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    with:
                      description: The preset's arguments. `tollkeep presets` lists its parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              name:
                description: Names the grant in audit records. By default the resource's name.
                nullable: true
                type: string
              podSelector:
                description: >-
                  Selects enrolled pods by their labels. {} is all of them. Give this or
                  sandboxSelector.
                nullable: true
                properties:
                  matchExpressions:
                    description: Conditions that must all hold.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: At least one for In and NotIn, and none for the others.
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be there, with these values.
                    nullable: true
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sandboxSelector:
                description: >-
                  Selects the pods of agent-sandbox's Sandboxes, by the Sandbox's labels or its
                  claim.
                nullable: true
                properties:
                  claimNames:
                    description: The Sandbox must belong to a SandboxClaim with one of these names.
                    items:
                      type: string
                    nullable: true
                    type: array
                  matchExpressions:
                    description: Conditions on the Sandbox's labels that must all hold.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: At least one for In and NotIn, and none for the others.
                          items:
                            type: string
                          nullable: true
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be on the Sandbox, with these values.
                    nullable: true
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ttl:
                description: >-
                  How long the allow rules hold for each pod, from the moment they take effect on
                  it, such as 2h.
                nullable: true
                type: string
              version:
                description: The grant language's version, which is 1.
                format: int32
                nullable: true
                type: integer
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What the controller has found.
            nullable: true
            properties:
              conditions:
                description: Valid and InForce.
                items:
                  description: One finding.
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the remedy.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, in one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Valid or InForce.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expires:
                description: About when it runs out for the last of its pods.
                format: date-time
                nullable: true
                type: string
              lastStarted:
                description: When it last took effect on a pod, if it has a ttl.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                nullable: true
                type: integer
              pods:
                description: The running pods on which it is in force.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: EgressGrant
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: egressceilings.tollkeep.io
spec:
  group: tollkeep.io
  names:
    categories:
    - tollkeep
    kind: EgressCeiling
    plural: egressceilings
    singular: egressceiling
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="InForce")].status
      name: In-Force
      type: string
    - jsonPath: .status.conditions[?(@.type=="InForce")].reason
      name: Reason
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .spec.ttl
      name: TTL
      type: string
    - jsonPath: .spec.namespaces
      name: Namespaces
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The most that the grants of some namespaces can allow.
        properties:
          spec:
            description: >-
              A bound on every grant of some namespaces. A request must pass each ceiling
              over its pod, as well as its grants.
            properties:
              allow:
                description: >-
                  A request needs one of these rules, and gets a secret only if the rule names it
                  too.
                items:
                  properties:
                    after:
                      description: Holds only after another rule's request succeeded.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    approval:
                      description: Each request waits until a person approves it.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    aws:
                      description: AWS calls, by service, region, action, bucket and key.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    body:
                      description: Conditions on a JSON or form body, by JSON path. Other values pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    capture:
                      description: Replace the credentials in the reply with placeholders.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    foreign_credentials:
                      description: Let the sandbox send credentials of its own to a brokered host.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    git:
                      description: Fetches and pushes, by repository and ref.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    graphql:
                      description: GraphQL root fields and their arguments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    grpc:
                      description: gRPC calls, by service and method.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    headers:
                      description: Conditions on headers. Other headers pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    host:
                      description: A name, an address or a CIDR range. * is one label, and ** one or more.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      description: Names the rule in denials, audit records and other rules.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    jsonrpc:
                      description: JSON-RPC methods and their parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    limit:
                      description: How much may be done under this rule, which needs an id.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    mcp:
                      description: MCP tools, resources, prompts and methods.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    methods:
                      description: By default any. GET covers HEAD.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    path:
                      description: By default any. * stays in a segment, and ** spans segments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    port:
                      description: By default the scheme's in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    preset:
                      description: A built-in preset, or the path of a preset's file.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    query:
                      description: Conditions on query parameters. Other parameters pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    ranges:
                      description: Keep Range on a request that carries a secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    scheme:
                      description: By default https in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    secret:
                      description: The secret that matching requests may use.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tunnel:
                      description: Relay the connection unread, with no secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: Holds only until another rule has been used.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    websocket:
                      description: Also allow an upgrade to WebSocket.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    with:
                      description: The preset's arguments. `tollkeep presets` lists its parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              deny:
                description: Any one of these rules refuses a request.
                items:
                  properties:
                    after:
                      description: Holds only after another rule's request succeeded.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    approval:
                      description: Each request waits until a person approves it.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    aws:
                      description: AWS calls, by service, region, action, bucket and key.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    body:
                      description: Conditions on a JSON or form body, by JSON path. Other values pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    capture:
                      description: Replace the credentials in the reply with placeholders.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    foreign_credentials:
                      description: Let the sandbox send credentials of its own to a brokered host.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    git:
                      description: Fetches and pushes, by repository and ref.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    graphql:
                      description: GraphQL root fields and their arguments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    grpc:
                      description: gRPC calls, by service and method.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    headers:
                      description: Conditions on headers. Other headers pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    host:
                      description: A name, an address or a CIDR range. * is one label, and ** one or more.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    id:
                      description: Names the rule in denials, audit records and other rules.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    jsonrpc:
                      description: JSON-RPC methods and their parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    limit:
                      description: How much may be done under this rule, which needs an id.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    mcp:
                      description: MCP tools, resources, prompts and methods.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    methods:
                      description: By default any. GET covers HEAD.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    path:
                      description: By default any. * stays in a segment, and ** spans segments.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    port:
                      description: By default the scheme's in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    preset:
                      description: A built-in preset, or the path of a preset's file.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    query:
                      description: Conditions on query parameters. Other parameters pass.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    ranges:
                      description: Keep Range on a request that carries a secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    scheme:
                      description: By default https in an allow rule, and any in a deny rule.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    secret:
                      description: The secret that matching requests may use.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tunnel:
                      description: Relay the connection unread, with no secret.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    until:
                      description: Holds only until another rule has been used.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    websocket:
                      description: Also allow an upgrade to WebSocket.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    with:
                      description: The preset's arguments. `tollkeep presets` lists its parameters.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              name:
                description: Names the ceiling's counters. By default the resource's name.
                nullable: true
                type: string
              namespaces:
                description: >-
                  The namespaces under it, by name. A final * stands for any ending. By default
                  all of them.
                items:
                  type: string
                nullable: true
                type: array
              ttl:
                description: The longest that any grant under it holds for a pod.
                nullable: true
                type: string
              version:
                description: The grant language's version, which is 1.
                format: int32
                nullable: true
                type: integer
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What the controller has found.
            nullable: true
            properties:
              conditions:
                description: Valid and InForce.
                items:
                  description: One finding.
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and the remedy.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, in one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Valid or InForce.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              expires:
                description: About when it runs out for the last of its pods.
                format: date-time
                nullable: true
                type: string
              lastStarted:
                description: When it last took effect on a pod, if it has a ttl.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                nullable: true
                type: integer
              pods:
                description: The running pods on which it is in force.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: EgressCeiling
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
