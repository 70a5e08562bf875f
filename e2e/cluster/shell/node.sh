#!/usr/bin/env bash
# What runs containers: containerd, the kubelet, the scheduler, kube-proxy and CoreDNS.

# Root may lack CAP_SYS_RESOURCE, so nothing here lowers an OOM score or raises a limit.
write_node_configuration() {
  local i first last ranges=()
  for i in "${!NODE_IPS[@]}"; do
    read -r first last <<<"${POD_RANGES[i]}"
    ranges+=("[{\"subnet\": \"${POD_NETWORKS[i]}\", \"gateway\": \"${NODE_IPS[i]}\",
      \"rangeStart\": \"$first\", \"rangeEnd\": \"$last\"}]")
  done
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:local"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$TOOLS/conda/lib/cni", conf_dir = "$PWD/cni"}
END
  mkdir cni
  cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [$(with_commas "${ranges[@]}")]}}]}
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $STATE/ca.crt}}
tlsCertFile: $STATE/server.crt
tlsPrivateKeyFile: $STATE/server.key
address: "${NODE_IPS[0]}"
nodeLeaseDurationSeconds: 8 # It is renewed after a quarter of that.
clusterDomain: cluster.local
clusterDNS: ["${HUB_IPS[0]}"]
resolvConf: ""
volumePluginDir: $PWD/lib/volume-plugins
maxPods: 250
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
failSwapOn: false
protectKernelDefaults: true
imageGCHighThresholdPercent: 100 # A collected image could not be pulled again.
evictionHard: {memory.available: 100Mi}
END
}

write_dns_configuration() {
  cat >Corefile <<END
cluster.local in-addr.arpa {
  bind ${HUB_IPS[0]}
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig "$KUBECONFIG" local
    pods insecure
  }
}
. {
  bind ${HUB_IPS[0]}
  template ANY ANY {
    rcode NXDOMAIN
  }
}
END
}

# Prints the archive of the image that holds a pod's namespaces open.
pause_image() {
  install -D "$TOOLS/bin/busybox" pause/root/sleep
  tar -C pause/root -cf pause/layer.tar sleep
  cat >pause/config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Entrypoint": ["/sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <pause/layer.tar | cut -c-64)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["pause:local"], "Layers": ["layer.tar"]}]' \
    >pause/manifest.json
  tar -C pause -c manifest.json config.json layer.tar
}

IMPORT_IMAGE=(ctr --namespace k8s.io images import -)

# load_image ARCHIVE: imports it on every node, from outside the cluster.
load_image() {
  local pid number node_pid inside
  pid=$(init_pid)
  has_containers || die "this cluster runs no containers"
  read_shape
  inside=(nsenter --target "$pid" --mount --pid)
  "${inside[@]}" "${IMPORT_IMAGE[@]}" <"$1" >/dev/null
  for ((number = 1; number <= FURTHER_NODES; number++)); do
    read -r node_pid _ <"$STATE/node-$number.pid"
    "${inside[@]}" nsenter --target "$node_pid" --mount --pid "${IMPORT_IMAGE[@]}" <"$1" >/dev/null
  done
}

start_container_runtime() {
  write_node_configuration
  start containerd containerd --config=containerd.toml
  retry test -S /run/containerd/containerd.sock
  pause_image | "${IMPORT_IMAGE[@]}"
}

start_cluster_services() {
  kubectl create --filename "$HERE/never-pull.yaml"
  start kube-scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
  write_dns_configuration
  start coredns coredns -conf Corefile
}

# start_node NAME
start_node() {
  local client=(--kubeconfig="$KUBECONFIG") taints=()
  # Beside others, the control plane's node takes only pods that ask for it.
  if [[ $1 == "$NODE" ]] && ((FURTHER_NODES > 0)); then
    taints=(--register-with-taints=node-role.kubernetes.io/control-plane:NoSchedule)
  fi
  start kubelet kubelet "${client[@]}" "${taints[@]}" --config=kubelet.yaml \
    --node-ip="$(with_commas "${NODE_IPS[@]}")"
  start kube-proxy kube-proxy "${client[@]}" --cluster-cidr="$(with_commas "${POD_NETWORKS[@]}")" \
    --conntrack-max-per-core=0 --oom-score-adj=0
}

nodes_are_ready() {
  (($(kubectl get nodes --no-headers | grep -cw Ready) == FURTHER_NODES + 1)) &&
    [[ $(kubectl get nodes -o 'jsonpath={..taints}') != *node.kubernetes.io/* ]] &&
    kubectl run probe --image=pause:local --dry-run=server -o yaml | grep 'imagePullPolicy: Never' &&
    kubectl --server=https://kubernetes.default.svc --request-timeout=1s get --raw=/readyz
}
