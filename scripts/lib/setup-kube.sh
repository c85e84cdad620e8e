#!/usr/bin/env bash
# Installs Kubernetes, containerd and runc. Run by `scripts/setup kube`.
set -euo pipefail
# shellcheck source=scripts/lib/tools.sh
. "$(dirname "$0")/tools.sh"

version=1.34.3
apt_install containerd runc iproute2 build-essential
prefix=$(conda_env "kubernetes-$version" kubernetes-{server,node,client}="$version")
ln -sfn "$prefix/bin" "$ETCD_WARDEN_TOOLS/kubernetes"
