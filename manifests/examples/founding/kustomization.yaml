# Wardens that may found an empty cluster. Apply cluster.yaml once the CRD is there.
# Never use this where the API server lists the masters' client ports in --etcd-servers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - target: {kind: DaemonSet, name: etcd-warden}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --allow-founding}
