# Generated from the Rust types by `UPDATE_CRD=1 cargo test --lib crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdrestores.etcd.database.coreos.com
spec:
  group: etcd.database.coreos.com
  names:
    kind: EtcdRestore
    plural: etcdrestores
    singular: etcdrestore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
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
        description: >-
          A restore of an EtcdCluster from a bucket. It waits for the confirmation that
          its status names.
        properties:
          spec:
            description: Which cluster to restore, and from where.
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
              backupStorageType:
                description: S3, GCS or ABS.
                type: string
              etcdCluster:
                properties:
                  name:
                    description: An EtcdCluster in this namespace.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            properties:
              clusterID:
                description: The ID of the cluster in which this status was written.
                type: string
              node:
                description: The node whose warden carries it out.
                type: string
              phase:
                description: Invalid, Pending, Running, Succeeded, Failed or Outdated.
                type: string
              reason:
                description: Why it has failed, or how to confirm it.
                type: string
              succeeded:
                description: Whether the restored cluster has served.
                type: boolean
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
