#!/usr/bin/env bash
# Installs Kubernetes, Helm, containerd, runc and buildah. Run by `scripts/setup kube`.
set -euo pipefail
# shellcheck source=scripts/lib/tools.sh
. "$(dirname "$0")/tools.sh"

apt_install containerd runc buildah iproute2 build-essential
kubernetes_from_conda 1.34.3 kubernetes
prefix=$(conda_env helm kubernetes-helm=4.2.0)
ln -sfn "$prefix/bin" "$ETCD_WARDEN_TOOLS/helm"
