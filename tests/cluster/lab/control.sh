# shellcheck shell=bash
# The control host: certificates, etcd, the Kubernetes control plane and cluster DNS.

issue() { # FILE SUBJECT [SUBJECT_ALT_NAMES]: key, certificate and kubeconfig
  local base=$PKI/$1
  [[ ! -e $base.kubeconfig ]] || return 0
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -subj "$2" -keyout "$base.key" -out "$base.crt" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    ${3:+-addext "subjectAltName=$3"} 2>/dev/null
  cat >"$base.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "$API", certificate-authority-data: $(base64 -w0 "$PKI/ca.crt")}}]
users: [{name: lab, user: {client-certificate-data: $(base64 -w0 "$base.crt"), client-key-data: $(base64 -w0 "$base.key")}}]
END
  chmod 600 "$base.kubeconfig"
}

make_pki() {
  mkdir -m 700 "$PKI"
  openssl ecparam -name prime256v1 -genkey -noout -out "$PKI/service-accounts.key"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -subj "/CN=$NAME" -keyout "$PKI/ca.key" -out "$PKI/ca.crt" 2>/dev/null
  issue admin /O=system:masters/CN=admin
  issue apiserver /O=system:masters/CN=apiserver \
    "IP:$CONTROL_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local"
  issue controller-manager /CN=system:kube-controller-manager
  issue scheduler /CN=system:kube-scheduler
  issue proxy /CN=system:kube-proxy
}

start_control() {
  ip netns add "$NAME-control"
  in_net control sh -ec "
    ip link set lo up
    ip link add lan type bridge
    ip link set lan address 02:00:0a:4d:00:01 up
    ip addr add $CONTROL_IP/24 dev lan"
  boot control
}

init_control() {
  mount -t proc proc /proc
  cd "$RUN/control" || exit
  mkdir -p etcd
  mount -t tmpfs -o mode=700 tmpfs etcd # a busy disk must not stall the API server
  spawn() { "${CLEAN_ENV[@]}" "$(command -v "$1")" "${@:2}" >>"log/$1.log" 2>&1 & }

  spawn etcd --data-dir etcd \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
  wait_for 30 etcd curl -fs --noproxy '*' http://127.0.0.1:2379/health
  # No kube-proxy runs here, so the API server must call a webhook at its pod's address.
  spawn kube-apiserver --etcd-servers http://127.0.0.1:2379 --enable-aggregator-routing \
    --bind-address "$CONTROL_IP" --advertise-address "$CONTROL_IP" \
    --service-cluster-ip-range "$SERVICE_CIDR" --allow-privileged \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --client-ca-file "$PKI/ca.crt" \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --kubelet-client-certificate "$PKI/apiserver.crt" --kubelet-client-key "$PKI/apiserver.key" \
    --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$PKI/service-accounts.key" \
    --service-account-signing-key-file "$PKI/service-accounts.key"
  wait_for 120 "the API server" api_ready
  spawn kube-controller-manager --kubeconfig "$PKI/controller-manager.kubeconfig" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/service-accounts.key" \
    --kube-api-qps 100 --kube-api-burst 200 --flex-volume-plugin-dir "$PWD/flex"
  spawn kube-scheduler --kubeconfig "$PKI/scheduler.kubeconfig" --leader-elect=false --secure-port 0

  # Cluster names only: there is nothing to forward other names to.
  cat >Corefile <<END
.:53 {
  bind $CONTROL_IP
  errors
  kubernetes cluster.local {
    kubeconfig $PKI/admin.kubeconfig lab
  }
}
END
  spawn coredns -conf Corefile
  wait
}

api_ready() { in_net control curl -fs --noproxy '*' --cacert "$PKI/ca.crt" "$API/readyz"; }
