# shellcheck shell=bash
# A second Consul beside the first, with TLS, gossip encryption and default deny. The sidecar logs in
# with its pod's own token, and its client pod is replaced.
export ONE_NODE=yes

logins() { server "acl/tokens?authmethod=kubernetes" | jq -r '.[].AccessorID'; }
has_services() { client_ready "$1" && is "$2" catalog_services "$1"; } # NODE EXPECTED

create_secrets() { # FOLDER
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1)
  openssl req -x509 "${key[@]}" -subj /CN=ca -keyout "$1.key" -out "$1/ca.crt" 2>/dev/null
  openssl req -x509 "${key[@]}" -subj /CN=consul -CA "$1/ca.crt" -CAkey "$1.key" -keyout "$1/tls.key" -out "$1/tls.crt" \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:server.dc1.consul,DNS:consul-server,IP:127.0.0.1 2>/dev/null
  jq -n --arg key "$(openssl rand -base64 32)" --arg token "$ROOT_TOKEN" '{
    encrypt: $key, ports: {https: 8501}, verify_outgoing: true, verify_incoming_rpc: true, verify_server_hostname: true,
    ca_file: "/secrets/ca.crt", cert_file: "/secrets/tls.crt", key_file: "/secrets/tls.key", primary_datacenter: "dc1",
    acl: {enabled: true, default_policy: "deny", tokens: {master: $token, agent: $token}}}' >"$1/config.json"
  kube create secret generic consul --from-file "$1" >/dev/null
}

# shellcheck disable=SC2016 # expanded in the pod
create_login() {
  on_server 'cd /var/run/secrets/kubernetes.io/serviceaccount
    consul acl auth-method create -name kubernetes -type kubernetes -kubernetes-host https://kubernetes.default.svc \
      -kubernetes-ca-cert @ca.crt -kubernetes-service-account-jwt "$(cat token)"' </dev/null >/dev/null
  grant_policy kubernetes --service-prefix web
}

deploy_client() { # FOLDER
  cat >"$1/kustomization.yaml" <<END
namespace: $NAMESPACE
resources: [$ROOT/manifests/daemonset/agent.yaml]
images:
  - {name: hashicorp/consul, newName: localhost/consul, newTag: lab}
  - {name: consul-tender, newName: ${SIDECAR_IMAGE%:*}, newTag: ${SIDECAR_IMAGE##*:}}
patches:
  - path: $ROOT/manifests/daemonset/sidecar.yaml
  - path: $HERE/manifests/secured-client.yaml
  - target: {kind: DaemonSet}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: -config-file=/secrets/config.json}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: -http-port=-1}
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: consul-client}
      spec: {template: {spec: {volumes: [{name: tender-registrations, hostPath: {path: /srv/secured}}]}}}
END
  kubectl create namespace "$NAMESPACE-tender" >/dev/null
  "$WORK/images/consul-tender" policy --kubernetes --namespace "$NAMESPACE" --journal-namespace "$NAMESPACE-tender" \
    --registrations-dir /consul/registrations | kubectl apply --filename - >/dev/null
  kubectl kustomize --load-restrictor LoadRestrictionsNone "$1" | kubectl apply --filename - >/dev/null
}

with_sidecar() {
  local node=$1 folder=$WORK/secured services id login
  services=$(wanted_services "$node")
  NAMESPACE=consul-tender-secured ROOT_TOKEN=$(cat /proc/sys/kernel/random/uuid)
  rm -rf "$folder"
  mkdir -p "$folder/secrets"
  kubectl create namespace "$NAMESPACE" >/dev/null
  kubectl label node "$node" consul-tender-test/secured=here >/dev/null
  create_secrets "$folder/secrets"
  kube apply --filename "$HERE/manifests/secured-server.yaml" >/dev/null
  wait_for 120 "the server's ACLs" server acl/policies
  create_login
  deploy_client "$folder"

  wait_for 180 "the services" has_services "$node" "$services"
  id=$(catalog_id "$node") login=$(logins)
  check "the agent is verified" is verified jq -r .tls <<<"$(sidecar "$node" status)"
  check "there is one login" is 1 grep -c . <<<"$login"

  delete_client "$node"
  wait_for 180 "the services to return" has_services "$node" "$services"
  check "the node keeps its ID" is "$id" catalog_id "$node"
  check "the old pod logged out" not grep -qF "$login" <<<"$(logins)"

  kube delete daemonset consul-client --cascade=foreground >/dev/null
  check "the node has left the catalog" is null server "catalog/node/$node"
  check "no login is left" is "" logins
  kubectl delete namespace "$NAMESPACE" "$NAMESPACE-tender" --wait=false >/dev/null
}
