apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: etcd-warden
  namespace: {{ .Release.Namespace | quote }}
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
        {{- range .Values.extraTolerations }}
        - {{ toJson . }}
        {{- end }}
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: warden
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - run
            - --kube={{ .Release.Namespace }}/{{ .Values.clusterName }}
            - --runtime=static-pod
            {{- if .Values.adopted.enabled }}
            {{- if ne .Release.Namespace "kube-system" }}
            {{- fail "kubeadm looks for etcd's pods in kube-system, so adopted.enabled takes --namespace kube-system" }}
            {{- end }}
            - --adopted
            {{- end }}
            {{- if ne .Values.manifestDir "/etc/kubernetes/manifests" }}
            - {{ printf "--manifest-dir=%s" .Values.manifestDir | replace "$" "$$" | quote }}
            {{- end }}
            {{- with .Values.walDir }}
            - {{ printf "--wal-dir=%s" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
          resources: {{ toJson .Values.resources }}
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
            - {name: manifests, mountPath: {{ quote .Values.manifestDir }} }
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            {{- if .Values.adopted.enabled }}
            - {name: data, mountPath: {{ quote .Values.adopted.dataDir }} }
            - {name: certificates, mountPath: {{ quote .Values.adopted.certificatesDir }}, readOnly: true}
            {{- end }}
            {{- with .Values.walDir }}
            - {name: wal, mountPath: {{ quote . }} }
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: /var/lib/etcd-warden, type: DirectoryOrCreate}
        - name: until-reboot
          hostPath: {path: /run/etcd-warden, type: DirectoryOrCreate}
        - name: manifests
          hostPath: {path: {{ quote .Values.manifestDir }}, type: Directory}
        - name: pod-logs
          hostPath: {path: {{ quote .Values.podLogsDir }}, type: Directory}
        {{- if .Values.adopted.enabled }}
        - name: data
          hostPath: {path: {{ quote .Values.adopted.dataDir }}, type: Directory}
        - name: certificates
          hostPath: {path: {{ quote .Values.adopted.certificatesDir }}, type: Directory}
        {{- end }}
        {{- with .Values.walDir }}
        - name: wal
          hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}
        {{- end }}
