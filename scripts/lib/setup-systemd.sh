#!/usr/bin/env bash
# What the tests under a real systemd need, and the tools that build and check the package.
set -euo pipefail
# shellcheck source=scripts/lib/tools.sh
. "$(dirname "$0")/tools.sh"

apt_install systemd dbus dbus-user-session iproute2 procps dpkg-dev binutils lintian ansible-core python3-apt
