# shellcheck shell=bash
# The sidecar goes onto a running cluster, including the nodes that the other scenarios
# have just broken without it, and comes off again.

client_template() { kube get daemonset consul-client --output json | jq -S .spec.template.spec; }

adding_the_sidecar() {
  client_template >"$WORK/stock-template.json"
  roll_out
  check "the agents keep their node meta" on_every_node has_default_meta
}

has_default_meta() { # NODE
  is "$(client "$1" '"\(.metadata.name) \(.status.hostIP)"')" default_meta "$1"
}
default_meta() { agent "$1" agent/self | jq -r '.Meta | "\(.["pod-name"]) \(.["host-ip"])"'; }

removing_the_sidecar() {
  deploy_stock
  await_rollout daemonset/consul-client
  remove_permissions
  check "the clients are stock again" diff "$WORK/stock-template.json" <(client_template)
  check "no permission is left" is "" sidecar_roles clusterroles,clusterrolebindings
  wait_for 120 "the stock clients to register" on_every_node node_registered
  check "no ghost is left" on_every_node has_no_services
}

has_no_services() { is "" catalog_services "$1"; }
