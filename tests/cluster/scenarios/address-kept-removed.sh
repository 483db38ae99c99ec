# shellcheck shell=bash
# Agents that would stay for any successor are rolled back to stock, and then uninstalled. Helm takes the sidecar's
# roles away before the pods end.
export FLAVOURS=chart
# shellcheck source=tests/cluster/scenarios/install.sh
. "$HERE/scenarios/install.sh"

makes_the_agents_leave() { # HELM_ARGUMENT...
  local node followers=()
  for node in "${NODES[@]}"; do
    kube logs --follow "$(client_name "$node")" --all-containers >"$WORK/ending-$node.log" &
    followers+=($!)
    wait_for 30 "the log" test -s "$WORK/ending-$node.log"
  done
  lab_helm "$@"
  wait "${followers[@]}"
  for node in "${NODES[@]}"; do
    check "after helm $1 the agent of $node leaves" grep "EventMemberLeave: $node " "$WORK/ending-$node.log"
  done
  note "$1: $(grep -o 'the agent must leave.*' "$WORK/ending-$node.log")"
}

with_sidecar() {
  CHART_VALUES+=("$HERE/manifests/chart-host-network.yaml")
  roll_out --leave=with-node
  makes_the_agents_leave rollback consul 1
  await_rollout daemonset/consul-client
  wait_for 120 "the stock clients to register" on_every_node node_registered
  check "no name was reserved" on_every_node never_refused

  roll_out --leave=with-node
  makes_the_agents_leave uninstall consul
  wait_for 120 "the pods to end" is "" kube get pods --selector release=consul --output name

  unset 'CHART_VALUES[-1]'
  deploy_sidecar "$SIDECAR_IMAGE"
  restore_servers
  wait_until_in_step
}
