#!/usr/bin/env bash
# The names and helpers that the other parts share.
# shellcheck disable=SC2034

NODE=paceline-node
NODE_IP=10.244.0.1
POD_NETWORK=10.244.0.0/16
SERVICE_NETWORK=10.96.0.0/16
API_SERVICE_IP=10.96.0.1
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
