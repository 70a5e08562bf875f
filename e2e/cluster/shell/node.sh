#!/usr/bin/env bash
# What runs containers: containerd, the kubelet, the scheduler, kube-proxy and CoreDNS.

# Root may lack CAP_SYS_RESOURCE, so nothing here lowers an OOM score or raises a limit.
write_node_configuration() {
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:local"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$TOOLS/conda/lib/cni", conf_dir = "$STATE/cni"}
END
  mkdir cni
  cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$POD_NETWORK", "gateway": "$NODE_IP"}}]}
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: ca.crt}}
tlsCertFile: server.crt
tlsPrivateKeyFile: server.key
clusterDomain: cluster.local
clusterDNS: [$NODE_IP]
resolvConf: ""
volumePluginDir: $STATE/lib/volume-plugins
maxPods: 250
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
failSwapOn: false
protectKernelDefaults: true
imageGCHighThresholdPercent: 100 # A collected image could not be pulled again.
evictionHard: {memory.available: 100Mi}
END
  cat >Corefile <<END
cluster.local in-addr.arpa {
  bind $NODE_IP
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig "$KUBECONFIG" local
    pods insecure
  }
}
. {
  bind $NODE_IP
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

# Imports the archive on standard input, from outside the cluster.
load_image() {
  local pid
  pid=$(init_pid)
  has_containers || die "this cluster runs no containers"
  nsenter --target "$pid" --mount --pid "${IMPORT_IMAGE[@]}" >/dev/null
}

start_container_runtime() {
  write_node_configuration
  start containerd containerd --config=containerd.toml
  retry test -S /run/containerd/containerd.sock
  pause_image | "${IMPORT_IMAGE[@]}"
}

start_node() {
  local client=(--kubeconfig="$KUBECONFIG")
  kubectl create --filename "$HERE/never-pull.yaml"
  start kube-scheduler kube-scheduler "${client[@]}" --leader-elect=false --secure-port=0
  start kubelet kubelet "${client[@]}" --config=kubelet.yaml --node-ip="$NODE_IP"
  start kube-proxy kube-proxy "${client[@]}" --cluster-cidr="$POD_NETWORK" \
    --conntrack-max-per-core=0 --oom-score-adj=0
  start coredns coredns -conf Corefile
}

node_is_ready() {
  kubectl wait --for=condition=Ready --timeout=0 "node/$NODE" &&
    [[ -z $(kubectl get "node/$NODE" -o 'jsonpath={.spec.taints}') ]] &&
    kubectl run probe --image=pause:local --dry-run=server -o yaml | grep 'imagePullPolicy: Never' &&
    kubectl --server=https://kubernetes.default.svc --request-timeout=1s get --raw=/readyz
}
