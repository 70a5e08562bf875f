#!/usr/bin/env bash
# etcd, the API server, the controllers and the provisioner: all that a cluster without a node has.

# Prints a port that is not in use, from below the range that the kernel hands out.
free_port() {
  local port
  while port=$((20000 + SRANDOM % 12000)); do
    grep -qs ":$(printf %04X "$port") " /proc/net/tcp{,6} || break
  done
  echo "$port"
}

# Its sockets are files in the state directory, so that it needs no port and no password.
start_etcd() {
  start etcd etcd --data-dir=lib/etcd --unsafe-no-fsync --enable-grpc-gateway=false \
    --listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0 \
    --listen-peer-urls=unix://etcd-peer:0
}

start_api_server() {
  local address host options=()
  address=$(<address)
  host=$(tr -d '[]' <<<"${address%:*}")
  has_containers || options=(--endpoint-reconciler-type=none) # It would refuse loopback.
  # This etcd is too old for WatchList, which then breaks even a plain watch.
  start kube-apiserver kube-apiserver "${options[@]}" --etcd-servers=unix://etcd:0 \
    --bind-address="$host" --advertise-address="$host" --secure-port="${address##*:}" \
    --service-cluster-ip-range="$(with_commas "${SERVICE_NETWORKS[@]}")" \
    --kubelet-preferred-address-types=InternalIP \
    --authorization-mode=RBAC --client-ca-file=ca.crt \
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --tls-cert-file=server.crt --tls-private-key-file=server.key \
    --service-account-issuer=https://kubernetes.default.svc.cluster.local \
    --service-account-key-file=tokens.crt --service-account-signing-key-file=tokens.key \
    --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key \
    --kubelet-certificate-authority=ca.crt \
    --runtime-config=admissionregistration.k8s.io/v1beta1=true \
    --feature-gates=MutatingAdmissionPolicy=true,WatchList=false
}

api_server_is_ready() { kubectl get --raw=/readyz --request-timeout=5s; }

start_controllers() {
  local options=()
  # Nodes are there to be cut off, so that is noticed sooner than after the usual 50 s.
  # The rate must not be 1. A controller that first sees only unready nodes stops all evictions with
  # a limiter that reports a rate of 1, and later replaces it only if the rate that it wants differs.
  ((FURTHER_NODES == 0)) || options=(--node-monitor-grace-period=15s --node-eviction-rate=2)
  start kube-controller-manager kube-controller-manager "${options[@]}" --kubeconfig="$KUBECONFIG" \
    --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400 \
    --use-service-account-credentials --service-account-private-key-file=tokens.key \
    --root-ca-file=ca.crt --pvclaimbinder-sync-period=1s \
    --flex-volume-plugin-dir="$STATE/lib/volume-plugins"
  start provisioner env --chdir="$ROOT" "${PACELINE_PYTHON:-scripts/python}" \
    -m e2e.cluster.provisioner "$STATE"
}

controllers_are_ready() { kubectl get serviceaccount/default configmap/kube-root-ca.crt; }
