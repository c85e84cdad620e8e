apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata: {name: kube-etcd, namespace: kube-system}
spec:
  size: 1
  pod:
    nodeSelector: {node-role.kubernetes.io/master: ""}
    tolerations:
      - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  TLS:
    static:
      member: {peerSecret: etcd-peer-tls, serverSecret: etcd-server-tls}
      operatorSecret: etcd-client-tls
