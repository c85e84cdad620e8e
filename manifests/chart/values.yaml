image:
  repository: localhost/etcd-warden
  # The chart's appVersion if empty.
  tag: ""

# The EtcdCluster resource that the wardens follow, in the release's namespace. The chart does not create it.
clusterName: kube-etcd

# The Secrets that the resource, an EtcdBackup or an EtcdRestore names. The wardens may read no others.
secretNames:
  [etcd-peer-tls, etcd-server-tls, etcd-client-tls, etcd-ca, etcd-auth,
   etcd-backup-s3, etcd-backup-gcs, etcd-backup-abs, etcd-backup-identity]

# For members that `etcd-warden adopt` has taken over from kubeadm. The wardens then create the resource.
adopted:
  enabled: false
  dataDir: /var/lib/etcd
  certificatesDir: /etc/kubernetes/pki/etcd

# A directory on each master for the member's write-ahead log, if that has a disk of its own.
walDir: ""

# Further flags of `etcd-warden run`.
extraArgs: []

# The kubelet's staticPodPath and podLogsDir.
manifestDir: /etc/kubernetes/manifests
podLogsDir: /var/log/pods

# Beside those for the taints of a control-plane node.
extraTolerations: []

resources:
  requests: {cpu: 20m, memory: 40Mi}
  limits: {cpu: 100m, memory: 100Mi}
