# The gateway as a static pod. Copy it into the kubelet's staticPodPath on each master; see docs/gateway.md.
apiVersion: v1
kind: Pod
metadata:
  name: etcd-gateway
  namespace: kube-system
  labels: {app.kubernetes.io/name: etcd-gateway}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000
  enableServiceLinks: false
  securityContext:
    runAsUser: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: gateway
      image: localhost/etcd-warden:0.2.0
      args:
        - gateway
        - --listen=127.0.0.1:2378
        # Used only until this node's warden knows the cluster: the boot member, or the etcd that is to be adopted.
        - --endpoints=https://127.0.0.1:12379,https://127.0.0.1:2379
      # No CPU limit, which would throttle every request of the API server.
      resources:
        requests: {cpu: 100m, memory: 16Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: state, mountPath: /var/lib/etcd-warden}
  volumes:
    - name: state
      hostPath: {path: /var/lib/etcd-warden, type: DirectoryOrCreate}
