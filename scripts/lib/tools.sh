# shellcheck shell=bash
# Where the scripts keep the programs that they fetch, and how they fetch them.

export ETCD_WARDEN_TOOLS=${ETCD_WARDEN_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/etcd-warden}
mkdir -p "$ETCD_WARDEN_TOOLS/etcd"

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_install() { # PACKAGE...
  local package missing=()
  for package in "$@"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "setup: installing ${missing[*]}" >&2
  # One unreachable third-party source must not stop the install.
  as_root apt-get update -qq >/dev/null 2>&1 || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints the folder that holds the conda-forge packages, after installing them if need be.
conda_env() { # NAME PACKAGE...
  local prefix=$ETCD_WARDEN_TOOLS/conda/$1
  shift
  if [ ! -e "$prefix/.complete" ]; then
    echo "setup: installing $* from conda-forge" >&2
    rm -rf "$prefix"
    if command -v micromamba >/dev/null; then
      micromamba create -qy -p "$prefix" --override-channels -c conda-forge "$@" >&2 || return
    else
      "$(python_env)/bin/python" "$(dirname "${BASH_SOURCE[0]}")/conda_install.py" "$prefix" "$@" >&2 || return
    fi
    touch "$prefix/.complete"
  fi
  echo "$prefix"
}

# Prints the folder of the scripts' own Python. Debian and Ubuntu ship no conda client, but PyPI has rattler.
python_env() {
  local venv=$ETCD_WARDEN_TOOLS/python
  if [ ! -e "$venv/.complete" ]; then
    apt_install python3-venv ca-certificates &&
      /usr/bin/python3 -m venv --clear "$venv" &&
      "$venv/bin/pip" install -q py-rattler >&2 &&
      touch "$venv/.complete" || return
  fi
  echo "$venv"
}

etcd_from_conda() { # VERSION
  local dir=$ETCD_WARDEN_TOOLS/etcd/$1 prefix
  [ ! -d "$dir" ] || return 0
  prefix=$(conda_env "etcd-$1" "etcd=$1")
  ln -sfn "$prefix/bin" "$dir"
}

kubernetes_from_conda() { # VERSION FOLDER
  local prefix
  prefix=$(conda_env "kubernetes-$1" kubernetes-{server,node,client}="$1")
  ln -sfn "$prefix/bin" "$ETCD_WARDEN_TOOLS/$2"
}

# Prints the path of a Go that is new enough to build etcd.
go_command() {
  local minor
  minor=$(go env GOVERSION 2>/dev/null | cut -d. -f2)
  if [ "${minor:-0}" -ge 26 ]; then command -v go; else echo "$(conda_env go 'go-nocgo>=1.26')/bin/go"; fi
}

etcd_from_source() { # VERSION
  local dir=$ETCD_WARDEN_TOOLS/etcd/$1 work=$ETCD_WARDEN_TOOLS/build/etcd-$1 go
  [ ! -d "$dir" ] || return 0
  go=$(go_command)
  echo "setup: building etcd $1 from its Go modules" >&2
  rm -rf "$work"
  mkdir -p "$work"
  (
    cd "$work" || exit
    # Less garbage collection and no debug information take a third off the build.
    export CGO_ENABLED=0 GOFLAGS=-mod=mod GOGC=400
    "$go" mod init etcd-build
    "$go" get go.etcd.io/etcd/{server,etcdctl,etcdutl}/v3@"v$1"
    "$go" build -gcflags=all=-dwarf=false -ldflags=-s -o bin/ go.etcd.io/etcd/{server,etcdctl,etcdutl}/v3
  ) 2> >(grep -Ev '^go: (downloading|added|creating)' >&2)
  mv "$work/bin/server" "$work/bin/etcd"
  mv "$work/bin" "$dir"
  rm -rf "$work"
}

fake_gcs_from_source() { # VERSION
  local dir=$ETCD_WARDEN_TOOLS/fake-gcs go
  [ ! -x "$dir/fake-gcs-server" ] || return 0
  go=$(go_command)
  echo "setup: building fake-gcs-server $1 from its Go module" >&2
  # With etcd's flags, so that the two builds share the standard library.
  CGO_ENABLED=0 GOGC=400 GOBIN=$dir "$go" install -gcflags=all=-dwarf=false -ldflags=-s \
    "github.com/fsouza/fake-gcs-server@v$1" 2> >(grep -v '^go: downloading' >&2)
}

# Prints the folder of a Node.js that is new enough for Azurite, and has npm.
node_folder() {
  local major
  major=$(node -p 'parseInt(process.versions.node)' 2>/dev/null)
  if [ "${major:-0}" -ge 20 ] && command -v npm >/dev/null; then
    dirname "$(command -v node)"
  else
    echo "$(conda_env nodejs 'nodejs>=20')/bin"
  fi
}

azurite_from_npm() { # VERSION
  local dir=$ETCD_WARDEN_TOOLS/azurite bin
  [ ! -x "$dir/node" ] || return 0
  bin=$(node_folder)
  echo "setup: installing azurite $1 from npm" >&2
  rm -rf "$dir"
  mkdir -p "$dir"
  PATH=$bin:$PATH npm install --prefix "$dir" --loglevel=error --ignore-scripts --no-audit --no-fund \
    --no-update-notifier "azurite@$1" >/dev/null
  ln -s "$bin/node" "$dir/node"
}

# Unpacked and not installed, since the package would start a service. Newer releases keep promtool apart.
prometheus_from_apt() {
  local dir=$ETCD_WARDEN_TOOLS/prometheus work=$ETCD_WARDEN_TOOLS/build/prometheus package
  [ ! -d "$dir" ] || return 0
  echo "setup: unpacking prometheus" >&2
  rm -rf "$work"
  mkdir -p "$work"
  as_root apt-get update -qq >/dev/null 2>&1 || true
  for package in prometheus promtool; do
    [ ! -x "$work/usr/bin/$package" ] || continue
    (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package")
    dpkg-deb --extract "$work/$package"_*.deb "$work"
  done
  mv "$work/usr/bin" "$dir"
  rm -rf "$work"
}
