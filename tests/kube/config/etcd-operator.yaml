# As people wrote them for etcd-operator: numbers for text, older names, and fields that mean nothing here.
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata:
  name: tuned
  annotations: {etcd.database.coreos.com/scope: clusterwide}
spec:
  size: 5
  version: 3.5
  baseImage: registry.example:5000/mirror/etcd
  TLS:
    static:
      member: {peerSecret: peer, clientSecret: server}
      operatorSecret: operator
  pod:
    busyboxImage: registry.example:5000/mirror/busybox:1.28
    etcdEnv:
      - {name: ETCD_ELECTION_TIMEOUT, value: 5000}
    resources:
      requests: {cpu: 0.5, memory: 300Mi}
    tolerations:
      - {operator: Exists, effect: "", tolerationSeconds: 60}
    securityContext: {runAsNonRoot: true, runAsUser: 9000, fsGroup: 9000}
    persistentVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
