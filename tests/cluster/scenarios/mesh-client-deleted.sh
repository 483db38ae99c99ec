# shellcheck shell=bash
# A client pod is deleted under injected pods: first while the controller works, then while it cannot reach the agents.
export CONTROL_PLANE=secured

has_proxy() { in_catalog "$1" "$(pod_name app=shop "$1")-shop-sidecar-proxy"; } # NODE

replace_client() { # NODE
  DELETED_AT=$SECONDS
  delete_client "$1"
  wait_for 180 "the new client" node_registered "$1"
}

await_services() { # NODE WHEN
  wait_for 180 "the service and its proxy to pass" in_step "$1"
  note "$2: passing again $((SECONDS - DELETED_AT)) s after the deletion"
}

without_sidecar() {
  local node=$1 id
  wait_until_in_step
  id=$(catalog_id "${NODES[0]}")
  replace_client "${NODES[0]}" # the controller's own node
  check "the node's ID has changed" not is "$id" catalog_id "${NODES[0]}"
  await_services "${NODES[0]}" "controller working"

  throttle_controller 8bit
  replace_client "$node"
  wait_for 30 "the services to go" is "" catalog_services "$node"
  holds_for 20 "they stay lost" is "" catalog_services "$node"
  note "controller cut off: the new pod is Ready, with no service"
  release_controller
  await_services "$node" "controller released"
}

comes_back() { # NODE WHEN
  local id
  id=$(catalog_id "$1")
  replace_client "$1"
  check "the proxy is back by the time the pod is Ready" has_proxy "$1"
  check "the node keeps its ID" is "$id" catalog_id "$1"
  await_services "$1" "$2"
}

with_sidecar() {
  comes_back "${NODES[0]}" "controller working"
  throttle_controller 8bit
  comes_back "$1" "controller cut off"
  release_controller
}
