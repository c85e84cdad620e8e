#!/usr/bin/env bash
# kubeadm's one folder, untouched, as the CA and as all three secrets. Usage: kubeadm.sh HOST
set -euo pipefail
# With the version and the socket given, kubeadm looks for neither.
cat >config.yaml <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.11}
nodeRegistration: {name: master-1, criSocket: "unix://$PWD/unused.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short | grep -oE '^v[0-9.]+')
certificatesDir: "$PWD"
etcd: {local: {serverCertSANs: [$1], peerCertSANs: [$1]}}
YAML
for phase in ca peer server healthcheck-client; do
  kubeadm init phase certs etcd-$phase --config config.yaml
done
for secret in etcd-ca etcd-{peer,server,client}-tls; do ln -s etcd "$secret"; done
