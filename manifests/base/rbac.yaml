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
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [etcd-peer-tls, etcd-server-tls, etcd-client-tls, etcd-ca, etcd-backup-s3]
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
