# Wardens for the members that `etcd-warden adopt` has taken over from kubeadm. See docs/adopt.md.
# Each resumes from its node's state, and keeps the spec in etcd, so there is no EtcdCluster resource.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - target: {kind: DaemonSet, name: etcd-warden}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/args, value: [run, --runtime=static-pod]}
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
