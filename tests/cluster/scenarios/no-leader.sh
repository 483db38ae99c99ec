# shellcheck shell=bash
# A client pod is replaced while the servers have no leader, so nobody acts on its leave.
# An application pod on that node is replaced meanwhile.

replace_client_and_app() { # NODE
  lose_leader
  delete_client "$1"
  kube delete pod "$(pod_name app=web "$1")" >/dev/null
  wait_for 120 "the new agent to join" agent_logged "$1" "Join cluster completed"
}

without_sidecar() {
  local node=$1 id
  register_by_hand "$node" ghost
  wait_for 60 "the service to reach the catalog" in_catalog "$node" ghost
  id=$(catalog_id "$node")
  replace_client_and_app "$node"
  restore_servers
  wait_for 120 "the catalog to refuse the agent" agent_logged "$node" "is reserved by node"
  wait_for 60 "the pod to be Ready all the same" client_ready "$node"
  check "the catalog keeps the old agent" is "$id" catalog_id "$node"
  check "the dead pod's service stays" in_catalog "$node" ghost
  check "it counts as healthy" is passing gossip_health "$node"
  note "the name is reserved and a dead pod's service is passing, in a Ready pod"
}

with_sidecar() {
  local node=$1 start
  replace_client_and_app "$node"
  holds_for 6 "the sidecar is not Ready without proof" sidecar_unready "$node"
  restore_servers
  start=$SECONDS
  wait_until_in_step
  note "in step $((SECONDS - start)) s after the servers had a leader"
  check "the name was never reserved" never_refused "$node"
}
