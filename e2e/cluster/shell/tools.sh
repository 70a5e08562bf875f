#!/usr/bin/env bash
# Fetches the cluster's programs into the user's cache, which clones share.

CONDA_PACKAGES=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0
  cni-plugins=1.3.0 coredns=1.8.4 etcd=3.4.16)
DEBIAN_PACKAGES=(containerd runc busybox-static)

# fetch_once NAME PACKAGE...: runs fetch_NAME on an empty directory, unless it has the packages.
fetch_once() (
  local directory=$TOOLS/$1 packages=${*:2}
  mkdir -p "$TOOLS/bin"
  exec 9>"$directory.lock" >&2 </dev/null
  flock 9
  [[ -f $directory/stamp && $(<"$directory/stamp") == "$packages" ]] && return
  rm -rf "$directory"
  "fetch_$1" "$directory" "${@:2}"
  echo "$packages" >"$directory/stamp" # Last, so that an interrupted attempt is made again.
)

fetch_conda() {
  if ! command -v micromamba >/dev/null; then
    echo "Kubernetes comes from conda-forge, and micromamba is not installed"
    exit "$UNAVAILABLE"
  fi
  echo "Fetching Kubernetes into $1"
  micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
  ln -sf "$1"/bin/{kube*,etcd*,helm,coredns} "$TOOLS/bin"
}

# Unpacked, not installed, so that no service starts and nothing conflicts with a Docker.
fetch_debian() {
  local apt=(apt-get -qq -o APT::Sandbox::User=root) package
  mkdir "$1"
  cd "$1" || exit
  "${apt[@]}" download "${@:2}" || { "${apt[@]}" update && "${apt[@]}" download "${@:2}"; } || exit
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  rm ./*.deb
  ln -sf "$1"/{bin/busybox,usr/bin/containerd*,usr/bin/ctr,usr/sbin/runc} "$TOOLS/bin"
}

install_kubernetes() { fetch_once conda "${CONDA_PACKAGES[@]}"; }

install_container_runtime() {
  "$ROOT/scripts/install-packages" cluster >&2
  fetch_once debian "${DEBIAN_PACKAGES[@]}"
}
