# Takes over the boot etcd of masters that are labelled and tainted "master".
apiVersion: etcd.database.coreos.com/v1beta2
kind: EtcdCluster
metadata: {name: kube-etcd, namespace: kube-system}
spec:
  size: 1
  # The minor version must be the boot member's.
  version: 3.6.17
  selfHosted:
    bootMemberClientEndpoint: https://127.0.0.1:12379
  pod:
    nodeSelector: {node-role.kubernetes.io/master: ""}
    tolerations:
      - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  TLS:
    static:
      member: {peerSecret: etcd-peer-tls, serverSecret: etcd-server-tls}
      operatorSecret: etcd-client-tls
