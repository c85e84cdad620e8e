apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: etcd-warden
  labels: {app.kubernetes.io/name: etcd-warden}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: etcd-warden}
  template:
    metadata:
      labels: {app.kubernetes.io/name: etcd-warden}
    spec:
      serviceAccountName: etcd-warden
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        # A master is not ready until a CNI arrives, and initialized only once a cloud controller runs.
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/unreachable, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: warden
          # scripts/image builds it. Point `images` in an overlay at your registry.
          image: localhost/etcd-warden:0.2.0
          args: [run, --kube=kube-system/kube-etcd, --runtime=static-pod]
          env:
            - name: ETCD_WARDEN_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: warden, containerPort: 2390}
          # Not /readyz, which needs quorum: a mended warden must roll out to a broken cluster too.
          readinessProbe:
            tcpSocket: {port: warden}
            periodSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 40Mi}
            limits: {cpu: 100m, memory: 100Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # To hand files to a member that is not root, and to go on reading and moving them.
              add: [CHOWN, DAC_OVERRIDE]
          # The state has the host's path, since the member's manifest and a warden on the host name it.
          volumeMounts:
            - {name: state, mountPath: /var/lib/etcd-warden}
            - {name: until-reboot, mountPath: /run/etcd-warden}
            - {name: manifests, mountPath: /etc/kubernetes/manifests}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: /var/lib/etcd-warden, type: DirectoryOrCreate}
        - name: until-reboot
          hostPath: {path: /run/etcd-warden, type: DirectoryOrCreate}
        - name: manifests
          hostPath: {path: /etc/kubernetes/manifests, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
