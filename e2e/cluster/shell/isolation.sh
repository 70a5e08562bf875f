#!/usr/bin/env bash
# The namespaces and cgroups that keep a node from changing the machine that it runs on.

NAMESPACES=(--net --mount --pid --uts --ipc --cgroup)

# Prints why containers cannot run here, if they cannot.
container_obstacle() {
  if ((EUID != 0)); then
    echo "containers need root"
  elif [[ ! -w /sys/fs/cgroup/memory ]]; then
    echo "containers need a writable cgroup v1"
  elif ! command -v apt-get >/dev/null; then
    echo "containerd comes from Debian"
  else
    unshare "${NAMESPACES[@]}" --fork true 2>&1 || true
  fi
}

# Prints "CONTROLLERS DIRECTORY" for a new child of each of our cgroups, whose limits thus hold.
plan_cgroups() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    [[ -z $controllers ]] ||
      echo "$controllers /sys/fs/cgroup/${controllers#name=}${path%/}/paceline-cluster-$$"
  done </proc/self/cgroup
}

# join_cgroups PLAN
join_cgroups() {
  local controllers directory
  while read -r controllers directory; do
    mkdir -p "$directory"
    if [[ $controllers == *cpuset* ]]; then # A new one has no processors.
      cat "$directory/../cpuset.cpus" >"$directory/cpuset.cpus"
      cat "$directory/../cpuset.mems" >"$directory/cpuset.mems"
    fi
    echo "$BASHPID" >"$directory/cgroup.procs"
  done <"$1"
}

remove_cgroups() {
  local directory
  while read -r _ directory; do # One can be removed only when its last process has gone.
    [[ ! -d $directory ]] || retry find "$directory" -depth -type d -delete
  done <"$STATE/cgroups"
}

# mask FILE TEXT: makes the file read as the text, in this mount namespace only.
mask() {
  local copy=/run/mask${1//\//-}
  printf '%b\n' "$2" >"$copy"
  mount --bind "$copy" "$1"
}

isolate_mounts() {
  local controllers
  mount --no-mtab -t tmpfs tmpfs /run
  mount -t proc proc /proc
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers _; do
    mount --mkdir -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done <cgroups
  mount --bind lib /var/lib
  mount --bind log /var/log

  # The kubelet and kube-proxy would set sysctls of the whole machine. Only the network's stay
  # writable, and the kubelet is shown the values that it insists on.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  mask /proc/sys/vm/overcommit_memory 1
  mask /proc/sys/vm/panic_on_oom 0
  mask /proc/sys/kernel/panic 10
  mask /proc/sys/kernel/panic_on_oops 1
  mask /proc/sys/kernel/keys/root_maxkeys 1000000
  mask /proc/sys/kernel/keys/root_maxbytes 25000000
  mask /etc/hosts "127.0.0.1 localhost\n${HUB_IPS[0]} $NODE"
  printf 'nameserver %s\nsearch %s\n' "${HUB_IPS[0]}" "$(echo {default.svc.,svc.,}cluster.local)" >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
  mount --make-rshared / # unshare has already cut propagation to the outside.
}

# isolate_network NAME NUMBER
isolate_network() {
  local i
  hostname "$1"
  if [[ $FAMILIES == *ipv6* ]]; then
    echo 0 | tee /proc/sys/net/ipv6/conf/{all,default}/accept_dad >/dev/null
    echo 1 | tee /proc/sys/net/{ipv6/conf/all/forwarding,bridge/bridge-nf-call-ip6tables} >/dev/null
  fi
  echo 1 | tee /proc/sys/net/{ipv4/ip_forward,bridge/bridge-nf-call-iptables} >/dev/null
  ip link set lo up
  ip link add cni0 address "02:00:00:00:0$2:01" up type bridge mcast_snooping 0
  for i in "${!NODE_IPS[@]}"; do
    ip address add "${NODE_IPS[i]}/${POD_NETWORKS[i]#*/}" dev cni0
    ip route add "${SERVICE_NETWORKS[i]}" dev cni0 # There is no default route to carry these.
  done
}

# set_cable NUMBER (up | down): a node that is cut off goes on running, and keeps its volumes.
set_cable() { enter ip link set "node-$1" "$2"; }

# enter PROGRAM...: becomes the program, with the cluster's network and resolver. It keeps its pid
# and the host's files, so that the caller can signal it and read about it in /proc.
enter() {
  local pid
  pid=$(init_pid)
  has_containers || exec "$@"
  # shellcheck disable=SC2016
  exec nsenter --target "$pid" --net unshare --mount \
    sh -c 'mount --no-mtab --bind "$0" /etc/resolv.conf && exec "$@"' "$STATE/resolv.conf" "$@"
}
