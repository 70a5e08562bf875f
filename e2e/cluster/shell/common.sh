#!/usr/bin/env bash
# The names and helpers that the other parts share.
# shellcheck disable=SC2034

NODE=paceline-node # The control plane's. Further nodes have a number after that.
UNAVAILABLE=69 # The exit status when this machine cannot have a cluster at all.

die() {
  echo "cluster: $*" >&2
  exit 1
}

# retry COMMAND...: repeats the command until it succeeds, for two minutes at most.
retry() {
  local deadline=$((SECONDS + 120)) output
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || die "gave up on '$*': $output"
    sleep 0.2
  done
}

# Sets the addresses for node $1, where 0 is the control plane's. All nodes and pods are on one link,
# and each node has a range of it. Lists have an entry for each IP family, the first family first.
address_node() {
  local family
  NODE_IPS=() POD_NETWORKS=() POD_RANGES=() SERVICE_NETWORKS=() HUB_IPS=() API_SERVICE_IPS=()
  for family in ${FAMILIES//,/ }; do
    if [[ $family == ipv4 ]]; then
      NODE_IPS+=("10.244.$1.1") POD_RANGES+=("10.244.$1.2 10.244.$1.254") HUB_IPS+=(10.244.0.1)
      POD_NETWORKS+=(10.244.0.0/16) SERVICE_NETWORKS+=(10.96.0.0/16) API_SERVICE_IPS+=(10.96.0.1)
    else
      NODE_IPS+=("fd00:244::$(($1 + 1)):1") HUB_IPS+=(fd00:244::1:1)
      POD_RANGES+=("fd00:244::$(($1 + 1)):2 fd00:244::$(($1 + 1)):ffff")
      POD_NETWORKS+=(fd00:244::/64) SERVICE_NETWORKS+=(fd00:96::/112) API_SERVICE_IPS+=(fd00:96::1)
    fi
  done
}

# Sets FAMILIES and FURTHER_NODES as the cluster was started.
read_shape() { read -r FAMILIES FURTHER_NODES <"$STATE/shape"; }

with_commas() {
  local IFS=,
  echo "$*"
}

host_and_port() { if [[ $1 == *:* ]]; then echo "[$1]:$2"; else echo "$1:$2"; fi; }

has_containers() { [[ -e $STATE/cgroups ]]; }

# identify STAT_FILE: a pid and its start time, which no later process shares.
identify() {
  local stat fields
  read -r stat <"$1" || return
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "${stat%% *} ${fields[19]}"
}

# record NAME: notes this process, by its pid as /proc has it, even from a new PID namespace.
record() { identify /proc/self/stat >"$STATE/$1.pid"; }

# living NAME: prints the pid of a recorded process, or fails if it has ended.
living() {
  local pid start
  read -r pid start <"$STATE/$1.pid" && [[ $(identify "/proc/$pid/stat") == "$pid $start" ]] &&
    echo "$pid"
} 2>/dev/null

ended() { ! living "$1"; }

init_pid() { living init || die "no cluster is up in $STATE"; }
