# shellcheck shell=bash
# A client pod is deleted, as in every rollout.
export ONE_NODE=yes

without_sidecar() {
  local node=$1 id
  id=$(agent_id "$node")
  register_by_hand "$node" lost
  wait_for 60 "the service to reach the catalog" in_catalog "$node" lost
  delete_client "$node"
  wait_for 120 "the new client" node_registered "$node"
  check "the node's ID has changed" not is "$id" agent_id "$node"
  wait_for 30 "the service to go" is "" catalog_services "$node"
  holds_for 10 "the service stays lost" is "" catalog_services "$node"
  note "the new pod is Ready, with a new node ID and no service"
}

# Readiness is read first: if it is already true, the services must be there by now.
ready_only_with_services() { # NODE
  ! client_ready "$1" || services_match_pods "$1"
}

with_sidecar() {
  local node=$1 id start=$SECONDS
  id=$(agent_id "$node")
  delete_client "$node"
  until services_match_pods "$node" 2>/dev/null && is "$(client "$node" .status.podIP)" catalog_address "$node" 2>/dev/null; do
    check "the pod is not Ready before its services are back" ready_only_with_services "$node"
    ((SECONDS - start < 120)) || die "the services did not come back"
    sleep 0.2
  done
  note "services back $((SECONDS - start)) s after the deletion"
  wait_for 60 "the new pod to be Ready" in_step "$node"
  note "Ready after $((SECONDS - start)) s"
  check "the node keeps its ID" is "$id" catalog_id "$node"
}

catalog_address() { server "catalog/node/$1" | jq -r .Node.Address; }
