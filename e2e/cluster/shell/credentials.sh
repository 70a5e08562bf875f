#!/usr/bin/env bash
# The cluster's certificates and its administrator's kubeconfig, in the current directory.

# make_certificate NAME SUBJECT [OPTION]...
make_certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -keyout "$1.key" -out "$1.crt" -subj "$2" "${@:3}" 2>>log/openssl.log
}

# write_credentials HOST:PORT
write_credentials() {
  local leaf=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
  local names=DNS:$NODE,DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc
  local number
  names+=,DNS:kubernetes.default.svc.cluster.local,IP:${API_SERVICE_IPS[0]},IP:127.0.0.1
  for ((number = FURTHER_NODES; number >= 0; number--)); do
    address_node "$number"
    names+=,IP:${NODE_IPS[0]}
  done
  make_certificate ca /CN=paceline-test-ca -addext keyUsage=keyCertSign
  make_certificate tokens /CN=service-accounts
  make_certificate admin /O=system:masters/CN=admin "${leaf[@]}"
  make_certificate server "/CN=$NODE" "${leaf[@]}" -addext "subjectAltName=$names"

  echo "$1" >address
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
clusters:
- name: local
  cluster:
    server: https://$1
    certificate-authority-data: $(base64 --wrap=0 ca.crt)
users:
- name: admin
  user:
    client-certificate-data: $(base64 --wrap=0 admin.crt)
    client-key-data: $(base64 --wrap=0 admin.key)
contexts:
- name: local
  context: {cluster: local, user: admin}
current-context: local
END
  chmod 600 kubeconfig
}
