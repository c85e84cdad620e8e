# Wardens for the members that `etcd-warden adopt` has taken over from kubeadm. See docs/adopt.md.
# Each waits for its node's adoption. They create the EtcdCluster resource, which then is the spec's source.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - target: {kind: DaemonSet, name: etcd-warden}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --adopted}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: data, mountPath: /var/lib/etcd}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: certificates, mountPath: /etc/kubernetes/pki/etcd, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: data, hostPath: {path: /var/lib/etcd, type: Directory}}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: certificates, hostPath: {path: /etc/kubernetes/pki/etcd, type: Directory}}
  # A plain create cannot be granted for one name.
  - target: {kind: Role, name: etcd-warden}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [etcd.database.coreos.com], resources: [etcdclusters], verbs: [create]}
