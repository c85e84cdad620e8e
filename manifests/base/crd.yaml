# Generated from the Rust types by `UPDATE_CRD=1 cargo test --lib crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdclusters.etcd.database.coreos.com
spec:
  group: etcd.database.coreos.com
  names:
    kind: EtcdCluster
    plural: etcdclusters
    shortNames:
    - etcd
    singular: etcdcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.size
      name: Size
      type: integer
    - jsonPath: .status.size
      name: Voters
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Available')].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.currentVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.reason
      name: Reason
      priority: 1
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: An etcd cluster that etcd-warden supervises, a member to a node.
        properties:
          spec:
            description: The desired state of the cluster.
            properties:
              TLS:
                description: Either static or caSecret.
                properties:
                  caSecret:
                    description: A CA with its key, from which each node issues its own certificates.
                    type: string
                  static:
                    properties:
                      member:
                        properties:
                          peerSecret:
                            type: string
                          serverSecret:
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      operatorSecret:
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              backup:
                description: Backups on a schedule.
                properties:
                  backupIntervalInSecond:
                    description: Default 3600.
                    type: integer
                  destination:
                    description: >-
                      An absolute path on the coordinator's node, or `s3://BUCKET/PREFIX`. One that
                      ends in `.db` is one file.
                    type: string
                  maxBackups:
                    description: Default 5. With 0 all are kept.
                    type: integer
                  s3:
                    properties:
                      awsSecret:
                        description: The secret with the credentials. Without one, the warden's `AWS_*` variables.
                        type: string
                      endpoint:
                        description: The URL of a server other than Amazon's.
                        type: string
                      region:
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              defrag:
                description: >-
                  A member is defragmented when the unused part of its database passes both
                  thresholds.
                properties:
                  thresholdMB:
                    description: Default 100.
                    type: integer
                  thresholdPercent:
                    description: Default 50.
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
              healing:
                properties:
                  replaceAfter:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              imageTag:
                description: May contain `{version}`.
                type: string
              paused:
                type: boolean
              pod:
                description: Where members run, and with what.
                properties:
                  affinity:
                    properties:
                      nodeAffinity:
                        properties:
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: Matches a node that any one of its terms matches.
                            properties:
                              nodeSelectorTerms:
                                items:
                                  description: Matches a node that meets all of its requirements. An empty term matches none.
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  etcdEnv:
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    type: object
                  resources:
                    description: Kubernetes quantities, by resource name.
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  securityContext:
                    description: A Kubernetes `PodSecurityContext`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    items:
                      properties:
                        effect:
                          description: None matches every effect.
                          type: string
                        key:
                          description: Empty matches every key.
                          type: string
                        operator:
                          type: string
                        value:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              repository:
                type: string
              selfHosted:
                description: The running etcd whose data the cluster takes over.
                properties:
                  bootMemberClientEndpoint:
                    type: string
                  skipBootMemberRemoval:
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              size:
                description: The number of voting members.
                maximum: 9
                minimum: 1
                type: integer
              upgrade:
                properties:
                  ignorePatchFloors:
                    description: Leave a minor version from a lower patch than etcd's makers ask for.
                    type: boolean
                  through:
                    description: The exact versions to use for the minor versions on the way.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              version:
                description: Without one, the version installed when the cluster was founded or pivoted.
                x-kubernetes-preserve-unknown-fields: true
            required:
            - size
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: an https bootMemberClientEndpoint takes TLS.static or TLS.caSecret
              rule: >-
                has(self.TLS) || !has(self.selfHosted) ||
                !has(self.selfHosted.bootMemberClientEndpoint) || !self.selfHosted.bootMemberClientEndpoint.startsWith('https:')
          status:
            properties:
              clientPort:
                type: integer
              clientURLs:
                description: Where a new master finds the cluster.
                items:
                  type: string
                type: array
              clusterID:
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      description: Valid, Available, Ready or Pivoted.
                      type: string
                  type: object
                type: array
              controlPaused:
                type: boolean
              currentVersion:
                description: The oldest version that a member runs.
                type: string
              epoch:
                description: Counts the restores and recoveries.
                type: integer
              members:
                properties:
                  boot:
                    description: The members from before the pivot that have yet to leave.
                    items:
                      type: string
                    type: array
                  ready:
                    items:
                      type: string
                    type: array
                  unready:
                    items:
                      type: string
                    type: array
                type: object
              observedGeneration:
                type: integer
              phase:
                description: >-
                  Creating, Running from when a member of the wardens' first serves, or Failed
                  while the first spec is invalid.
                type: string
              reason:
                description: Why the cluster is not as the spec asks.
                type: string
              reporter:
                description: The warden that writes this status.
                properties:
                  address:
                    type: string
                  node:
                    type: string
                type: object
              serviceName:
                type: string
              size:
                description: The number of voters, without the boot members.
                type: integer
              targetVersion:
                description: The spec's version, while a member runs another.
                type: string
              warnings:
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name may have up to 56 characters and no dot, as it names a Service
          rule: self.metadata.name.size() <= 56 && !self.metadata.name.contains('.')
        - message: TLS cannot be switched on or off in a running cluster
          rule: >-
            has(self.spec.TLS) == has(oldSelf.spec.TLS) || !has(oldSelf.status) ||
            !has(oldSelf.status.clusterID)
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.size
        statusReplicasPath: .status.size
      status: {}
