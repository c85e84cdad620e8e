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
                            description: The secret for traffic between members.
                            type: string
                          serverSecret:
                            description: The secret with which members serve clients.
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      operatorSecret:
                        description: The secret with which wardens connect to members.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              authSecret:
                description: The secret with the `username` and `password` of the wardens' user in etcd.
                type: string
              backup:
                description: Backups on a schedule.
                properties:
                  abs:
                    description: How Azure Blob Storage is reached.
                    properties:
                      absSecret:
                        description: >-
                          The secret with `storage-account` and `storage-key`. Without one, the warden's
                          `AZURE_*` variables.
                        type: string
                      endpoint:
                        description: The URL of the storage account, by default the one in Azure's public cloud.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  backupIntervalInSecond:
                    description: The seconds between two backups, by default 3600.
                    type: integer
                  compression:
                    description: "`zstd`, or by default none."
                    type: string
                  continuous:
                    description: Also saves every change between the snapshots.
                    type: boolean
                  destination:
                    description: >-
                      An absolute path on the coordinator's node, or a bucket's URL. One that ends in
                      `.db` is one file.
                    type: string
                  drillIntervalInSecond:
                    description: The seconds between two drills, by default 86400. With 0 there are none.
                    type: integer
                  encryption:
                    description: Encryption with age.
                    properties:
                      identitySecret:
                        description: >-
                          A secret whose key `identity` holds a private key, with which drills restore
                          the backups.
                        type: string
                      recipients:
                        description: The public keys. The private key of any one of them reads the backups.
                        items:
                          type: string
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  gcs:
                    description: How Google Cloud Storage is reached.
                    properties:
                      endpoint:
                        description: The URL of a server other than Google's public one.
                        type: string
                      gcpSecret:
                        description: >-
                          The secret with `credentials.json` or `access-token`. Without one, the warden's
                          `GOOGLE_*` variables.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  maxBackups:
                    description: How many backups are kept, by default 5. With 0 all are kept.
                    type: integer
                  retention:
                    description: The older backups that are kept beside the newest `maxBackups`.
                    properties:
                      days:
                        description: Keeps the last backup of each of this many days.
                        type: integer
                      hours:
                        description: Keeps the last backup of each of this many hours.
                        type: integer
                      weeks:
                        description: Keeps the last backup of each of this many weeks.
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  s3:
                    properties:
                      awsSecret:
                        description: The secret with the credentials. Without one, the warden's `AWS_*` variables.
                        type: string
                      endpoint:
                        description: The URL of a server other than Amazon's.
                        type: string
                      region:
                        description: The bucket's region.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  workloadIdentity:
                    description: Without keys, uses the identity that the cloud gives to the pod or the machine.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              defrag:
                description: >-
                  A member is defragmented when the unused part of its database passes both
                  thresholds.
                properties:
                  thresholdMB:
                    description: The megabytes that a member must have unused to be defragmented, by default 100.
                    type: integer
                  thresholdPercent:
                    description: >-
                      The share of its file that a member must have unused to be defragmented, by
                      default 50.
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
              healing:
                properties:
                  replaceAfter:
                    description: How long a member may be unreachable before it is replaced, by default `5m`.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              imageTag:
                description: The image's tag, by default `v{version}`.
                type: string
              localBackups:
                description: With `false`, the members' nodes keep no snapshots of their own.
                type: boolean
              paused:
                description: "`true` acts as `pause`, and `false` as `resume`."
                type: boolean
              pod:
                description: Where members run, and with what.
                properties:
                  affinity:
                    description: The node affinity that an eligible node must match.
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
                    description: The annotations of a static pod.
                    type: object
                  etcdEnv:
                    description: Variables for etcd.
                    items:
                      description: One variable of `pod.etcdEnv`.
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
                    description: The labels of a static pod.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: The labels that a node must have to be eligible for a member.
                    type: object
                  resources:
                    description: The member's resources, for static pods and systemd.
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
                    description: The `PodSecurityContext` of a static pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tolerations:
                    description: The taints that an eligible node may have.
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
                description: The image repository for static pods, formerly called `baseImage`.
                type: string
              selfHosted:
                description: The running etcd whose data the cluster takes over.
                properties:
                  bootMemberClientEndpoint:
                    description: The URL at which the boot members are found.
                    type: string
                  skipBootMemberRemoval:
                    description: Keeps the boot members in the cluster.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              size:
                description: The number of voting members, from 1 to 9.
                maximum: 9
                minimum: 1
                type: integer
              transport:
                description: >-
                  The security of each port. Both default to `mutualTLS` with `TLS`, and to
                  `http` without.
                properties:
                  clients:
                    description: "From clients: `http`, `autoTLS`, `serverTLS` or `mutualTLS`."
                    type: string
                  peers:
                    description: "Between members: `http`, `autoTLS`, `serverTLS` or `mutualTLS`."
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              upgrade:
                properties:
                  ignorePatchFloors:
                    description: Leave a minor version from a lower patch than etcd's makers ask for.
                    type: boolean
                  sha256:
                    additionalProperties:
                      type: string
                    description: |-
                      The SHA-256 of each release archive, by its file name. It counts only on a node whose `--etcd-source`
                      is an https URL or a folder.
                    type: object
                  source:
                    description: |-
                      Where nodes fetch etcd from: a URL or a folder with its release archives. It counts only for the
                      archives that a node's `--etcd-sha256sums` pins.
                    type: string
                  through:
                    description: The exact versions to use for the minor versions on the way.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              version:
                description: The version of etcd from 3.1 to 3.7, such as `3.5.16`, or `3.5` for any patch.
                x-kubernetes-preserve-unknown-fields: true
            required:
            - size
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: an https bootMemberClientEndpoint takes TLS.static or TLS.caSecret
              rule: >-
                has(self.TLS) || has(self.transport) || !has(self.selfHosted) ||
                !has(self.selfHosted.bootMemberClientEndpoint) ||
                !self.selfHosted.bootMemberClientEndpoint.startsWith('https:')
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
        - message: TLS cannot be switched off in a running cluster
          rule: >-
            has(self.spec.TLS) || !has(oldSelf.spec.TLS) || !has(oldSelf.status) ||
            !has(oldSelf.status.clusterID)
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.size
        statusReplicasPath: .status.size
      status: {}
