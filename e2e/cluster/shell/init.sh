#!/usr/bin/env bash
# The parent of every component, which all end with it. With containers it is process 1 of their
# namespaces. It ends if a component does, and replaces the API server on SIGUSR1.

declare -A COMPONENTS=()

# start NAME PROGRAM...
start() {
  setpriv --pdeathsig KILL "${@:2}" >>"log/$1.log" 2>&1 &
  COMPONENTS[$1]=$!
}

check_components() {
  local name
  for name in "${!COMPONENTS[@]}"; do
    kill -0 "${COMPONENTS[$name]}" 2>/dev/null ||
      die "$name has ended:"$'\n'"$(tail -n 10 "log/$name.log")"
  done
}

# await COMMAND...: like retry, but gives up as soon as a component has ended.
await() {
  local deadline=$((SECONDS + 120)) output
  until output=$("$@" 2>&1); do
    check_components
    ((SECONDS < deadline)) || die "gave up on '$*': $output"
    sleep 0.3
  done
}

# SIGKILL, because a graceful end waits for the watches.
replace_api_server() {
  kill -KILL "${COMPONENTS[kube-apiserver]}"
  wait "${COMPONENTS[kube-apiserver]}" || true
  start_api_server
  await api_server_is_ready
}

request_restart() {
  local pid
  pid=$(init_pid)
  exec 9>"$STATE/restart.lock"
  flock 9
  rm -f "$STATE/ready"
  kill -USR1 "$pid"
  await_init
}

await_init() {
  until [[ -e $STATE/ready ]]; do
    living init >/dev/null || die "the cluster has ended"
    sleep 0.05
  done
}

init() {
  cd "$STATE" || exit
  record init
  read_shape
  address_node 0
  if has_containers; then
    (($$ == 1)) || die "_init is internal"
    isolate_mounts
    isolate_network "$NODE" 0
  fi
  start_etcd
  start_api_server
  if has_containers; then start_container_runtime; fi
  await api_server_is_ready
  start_controllers
  if has_containers; then
    start_cluster_services
    start_node "$NODE"
    start_further_nodes
  fi
  await controllers_are_ready
  if has_containers; then await nodes_are_ready; fi

  local restart=false
  trap restart=true USR1
  touch ready
  while true; do
    $restart || wait -n || true
    check_components
    if $restart; then
      restart=false
      replace_api_server
      touch ready
    fi
  done
}

start_further_nodes() {
  local number
  for ((number = 1; number <= FURTHER_NODES; number++)); do
    mkdir -p "nodes/$number"/{lib,log}
    start "node-$number" "$SELF" --state "$STATE" _enclose_node "$number"
  done
}

# enclose_node NUMBER: becomes that node, in namespaces and cgroups inside the cluster's own.
enclose_node() {
  cd "$STATE/nodes/$1" || exit
  plan_cgroups >cgroups
  join_cgroups cgroups
  exec unshare "${NAMESPACES[@]}" --kill-child "$SELF" --state "$STATE" _node "$1"
}

# init_node NUMBER: process 1 of a further node.
init_node() {
  (($$ == 1)) || die "_node is internal"
  read_shape
  address_node "$1"
  record "node-$1"
  # Process 1 of this /proc is still the cluster's, whose bridge gets the cable's other end.
  ip link add uplink type veth peer name "node-$1" netns /proc/1/ns/net
  nsenter --net=/proc/1/ns/net ip link set "node-$1" master cni0 up
  isolate_mounts
  isolate_network "$NODE-$1" "$1"
  ip link set uplink master cni0 up
  start_container_runtime
  start_node "$NODE-$1"
  while true; do
    wait -n || true
    check_components
  done
}
