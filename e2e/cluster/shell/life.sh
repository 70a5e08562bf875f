#!/usr/bin/env bash
# The supervisor, which stays outside the cluster so that it can clear up however the cluster ends.

# An existing directory is refused, since all of it will be deleted.
make_state() {
  ended supervisor >/dev/null || die "a cluster is already up in $STATE"
  remove_state
  mkdir --mode=700 "$STATE" || die "name a state directory that does not exist yet"
  record supervisor
  cd "$STATE" || exit
  mkdir lib log volumes
}

remove_state() {
  local pid
  [[ -O $STATE && -f $STATE/supervisor.pid ]] || return 0
  if pid=$(living init); then kill -KILL "$pid"; fi
  retry ended init
  if has_containers; then remove_cgroups; fi
  retry rm -rf --one-file-system "$STATE" # A dying component may still add a file.
}

launch_init() {
  local wrapper=()
  if has_containers; then
    join_cgroups "$STATE/cgroups"
    wrapper=(unshare "${NAMESPACES[@]}" --kill-child)
  fi
  exec setpriv --pdeathsig KILL "${wrapper[@]}" "$SELF" --state "$STATE" _init
}

clear_up() {
  local job
  trap '' HUP INT PIPE TERM
  for job in $(jobs -pr); do kill -KILL "$job" || true; done
  wait
  remove_state
} 2>/dev/null

# supervise (attached | detached) [OPTION]...
# Prints one line when the cluster is usable: "up", and then why it has no containers, if it has none.
supervise() {
  local obstacle="" option init_job
  FAMILIES=ipv4 FURTHER_NODES=0
  for option in "${@:2}"; do
    case $option in
      --no-containers) obstacle="containers were not asked for" ;;
      --nodes=[1-9]) FURTHER_NODES=${option#*=} ;;
      --ip=ipv[46] | --ip=ipv4,ipv6 | --ip=ipv6,ipv4) FAMILIES=${option#*=} ;;
      *) die "there is no option $option" ;;
    esac
  done
  [[ -n $obstacle ]] || obstacle=$(container_obstacle)
  [[ -z $obstacle ]] || FAMILIES=ipv4 FURTHER_NODES=0
  install_kubernetes
  [[ -n $obstacle ]] || install_container_runtime

  make_state
  trap clear_up EXIT
  trap exit HUP INT PIPE TERM
  echo "$FAMILIES $FURTHER_NODES" >shape
  address_node 0
  if [[ -z $obstacle ]]; then
    plan_cgroups >cgroups
    write_credentials "$(host_and_port "${HUB_IPS[0]}" 6443)"
  else
    write_credentials "127.0.0.1:$(free_port)"
  fi
  launch_init </dev/null &>log/init.log &
  init_job=$!
  # The kernel closes the owner's end of the pipe, even when the owner is killed.
  if [[ $1 == attached ]]; then cat <&0 &>/dev/null & fi

  local jobs_at_start
  jobs_at_start=$(jobs -p)
  while [[ $(jobs -pr) == "$jobs_at_start" && ! -e ready ]]; do sleep 0.1; done
  if [[ $(jobs -pr) == "$jobs_at_start" ]]; then
    echo "up${obstacle:+ without containers: $obstacle}"
    [[ $1 == attached ]] || exec &>/dev/null
    wait -n || true
  fi
  kill -0 "$init_job" 2>/dev/null || die "the cluster has failed:"$'\n'"$(tail -n 15 log/init.log)"
}

up() {
  local line
  read -r line < <(exec setsid "$SELF" --state "$STATE" _detached "$@" </dev/null) || exit
  echo "The cluster is $line. Its logs are in $STATE/log."
}

down() {
  local pid
  if pid=$(living supervisor); then
    kill -TERM "$pid"
    retry test ! -e "$STATE"
  fi
  remove_state # What a killed supervisor has left.
}
