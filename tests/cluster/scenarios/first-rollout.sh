# shellcheck shell=bash
# Stock clients get the sidecar, and lose nothing. client-deleted.sh shows the loss, and there-and-back.sh has TLS and ACLs.
# shellcheck source=tests/cluster/scenarios/install.sh
. "$HERE/scenarios/install.sh"

with_sidecar() {
  local node output clients
  returning_to_stock
  on_every_node register_by_hand carried
  clients=$(client_containers)

  output=$(deploy_sidecar "$SIDECAR_IMAGE" "--allow=$NAMESPACE=web*" 2>&1) && die "a rollout that would lose a service has begun"
  check "it says why" says "$output" "carried would not come back"
  check "no pod is replaced" is "$clients" client_containers

  deploy_sidecar "$SIDECAR_IMAGE"
  check "fleet follows the rollout" says "$(tender fleet --wait 5m 2>&1)" "The rollout is done"
  for node in "${NODES[@]}"; do
    check "the service is there on $node" in_catalog "$node" carried
    deregister "$node" carried
  done
  wait_until_in_step
}
