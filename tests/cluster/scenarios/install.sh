# shellcheck shell=bash
# The sidecar goes onto a running cluster, including the nodes that the other scenarios
# have just broken without it, and comes off again.

client_template() { kube get daemonset consul-client --output json | jq -S .spec.template.spec; }

server_pods() { pods component=server | jq -r '.[].metadata.uid'; }

adding_the_sidecar() {
  local servers
  client_template >"$WORK/stock-template.json"
  servers=$(server_pods)
  roll_out
  check "no server is replaced" is "$servers" server_pods
  check "the agents keep their node meta" on_every_node has_default_meta
}

has_default_meta() { # NODE
  is "$(client "$1" '"\(.metadata.name) \(.status.hostIP)"')" default_meta "$1"
}
default_meta() { agent "$1" agent/self | jq -r '.Meta | "\(.["pod-name"]) \(.["host-ip"])"'; }

# With the real control plane, the sidecar is part of the first install.
starting_with_the_sidecar() {
  [[ $CONTROL_PLANE == plain ]] || check "helm --wait has returned with every client pod Ready" on_every_node client_ready
  local start=$SECONDS
  wait_for 180 "the sidecars to be ready" on_every_node is_ready
  note "every sidecar was ready after $((SECONDS - start)) s"
  check "no container has restarted" on_every_node never_restarted
  await_rollout deployment/consul-connect-injector
  mesh_app shop 3
  await_rollout deployment/shop
  wait_until_in_step
}

is_ready() { [[ $(sidecar "$1" status | jq -r .state) == ready ]] && client_ready "$1"; } # NODE
never_restarted() { is 0 restarts "$1" consul && is 0 restarts "$1" consul-tender; }      # NODE

returning_to_stock() {
  deploy_stock
  await_rollout daemonset/consul-client
  remove_permissions
  check "no permission is left" is "" sidecar_roles clusterroles,clusterrolebindings
  wait_for 120 "the stock clients to register" on_every_node node_registered
}

removing_the_sidecar() {
  returning_to_stock
  check "the clients are stock again" diff "$WORK/stock-template.json" <(client_template)
  check "no ghost is left" on_every_node has_no_services
}

has_no_services() { is "" catalog_services "$1"; }
