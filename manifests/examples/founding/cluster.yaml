apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata: {name: kube-etcd, namespace: kube-system}
spec:
  size: 1
  version: 3.6.17
  pod:
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
    securityContext: {runAsNonRoot: true, runAsUser: 9000, runAsGroup: 9000}
  TLS:
    static:
      member: {peerSecret: etcd-peer-tls, serverSecret: etcd-server-tls}
      operatorSecret: etcd-client-tls
