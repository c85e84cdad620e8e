apiVersion: v1
kind: ServiceAccount
metadata: {name: etcd-warden}
---
# Each warden watches its own Node, whose name no rule can know.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: etcd-warden}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: etcd-warden}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: etcd-warden}
subjects:
  - {kind: ServiceAccount, name: etcd-warden}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: etcd-warden}
rules:
  - apiGroups: [etcd.database.coreos.com]
    resources: [etcdclusters]
    resourceNames: [kube-etcd]
    verbs: [list, watch]
  - apiGroups: [etcd.database.coreos.com]
    resources: [etcdclusters/status]
    resourceNames: [kube-etcd]
    verbs: [patch]
  # Without these three rules the wardens ignore EtcdBackup and EtcdRestore resources.
  - apiGroups: [etcd.database.coreos.com]
    resources: [etcdbackups, etcdrestores]
    verbs: [get, list, watch, patch]
  - apiGroups: [etcd.database.coreos.com]
    resources: [etcdbackups/status, etcdrestores/status]
    verbs: [patch]
  # A restore takes its own resource out of etcd, and the warden puts it back.
  - apiGroups: [etcd.database.coreos.com]
    resources: [etcdrestores]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      [etcd-peer-tls, etcd-server-tls, etcd-client-tls, etcd-ca, etcd-auth,
       etcd-backup-s3, etcd-backup-gcs, etcd-backup-abs, etcd-backup-identity]
    verbs: [list, watch]
  # A server-side apply is authorized by name, even when it creates.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-etcd-client]
    verbs: [list, watch, create, patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kube-etcd-client]
    verbs: [list, watch, create, patch]
  # The marker of --allow-founding.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-etcd-founding]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: etcd-warden}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcd-warden}
subjects:
  - {kind: ServiceAccount, name: etcd-warden}
