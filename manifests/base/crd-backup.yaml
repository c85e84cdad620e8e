# Generated from the Rust types by `UPDATE_CRD=1 cargo test --lib crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdbackups.etcd.database.coreos.com
spec:
  group: etcd.database.coreos.com
  names:
    kind: EtcdBackup
    plural: etcdbackups
    singular: etcdbackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.Reason
      name: Reason
      priority: 1
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A backup of an EtcdCluster to a bucket, once or periodically.
        properties:
          spec:
            description: Which cluster to back up, where to, and how often.
            properties:
              abs:
                properties:
                  absSecret:
                    description: The secret with the credentials.
                    type: string
                  path:
                    description: CONTAINER/KEY.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              backupPolicy:
                properties:
                  backupIntervalInSecond:
                    description: The seconds between two backups. With 0 there is only one.
                    type: integer
                  maxBackups:
                    description: How many periodic backups are kept. With 0 all are kept.
                    type: integer
                  timeoutInSecond:
                    description: How long one backup may take, by default 3600.
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
              etcdEndpoints:
                description: They say which cluster is meant, and are never dialled.
                items:
                  type: string
                type: array
              gcs:
                properties:
                  gcpSecret:
                    description: The secret with the credentials.
                    type: string
                  path:
                    description: BUCKET/KEY.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              s3:
                properties:
                  awsSecret:
                    description: The secret with the credentials.
                    type: string
                  endpoint:
                    description: The URL of a server other than Amazon's.
                    type: string
                  forcePathStyle:
                    description: "It has no effect: buckets are always addressed by path."
                    type: boolean
                  path:
                    description: BUCKET/KEY.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              storageType:
                description: S3, GCS or ABS.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            properties:
              Reason:
                description: Why it was not.
                type: string
              clusterID:
                description: The ID of the cluster in which this status was written.
                type: string
              etcdCluster:
                description: The EtcdCluster that the endpoints belong to.
                type: string
              etcdRevision:
                description: The revision at which the last saved backup began.
                type: integer
              etcdVersion:
                type: string
              lastAttemptDate:
                description: When the last attempt ended, or began if it has not.
                type: string
              lastSuccessDate:
                type: string
              observedGeneration:
                type: integer
              path:
                description: The path of the last saved backup, as an EtcdRestore takes it.
                type: string
              phase:
                description: Invalid, Pending, Running, Succeeded, Failed or Outdated.
                type: string
              succeeded:
                description: Whether the last backup was saved.
                type: boolean
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
