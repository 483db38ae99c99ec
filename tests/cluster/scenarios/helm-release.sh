# shellcheck shell=bash
# The life of a release of the chart, task by task as in docs/install.md. One self-registered service is kept throughout.
export FLAVOURS=chart
# shellcheck source=tests/cluster/scenarios/install.sh
. "$HERE/scenarios/install.sh"

revision() { helm --namespace "$NAMESPACE" history consul --max 1 --output json | jq '.[0].revision'; }
with_sidecars() { pods component=client | jq '[.[].spec.containers[] | select(.name == "consul-tender")] | length'; }

rolled_out_with_the_service() { # NODE
  await_rollout daemonset/consul-client
  wait_for 120 "the self-registered service" in_catalog "$1" kept
}

rolled_out_as_stock() { # NODE
  await_rollout daemonset/consul-client
  check "the clients are stock" diff "$WORK/stock-template.json" <(client_template)
  check "no permission is left" is "" sidecar_roles clusterroles,clusterrolebindings
  check "the journal is kept" is kept journaled "$1"
}

turn_off_and_roll_back() { # NODE
  local enabled
  enabled=$(revision)
  our_chart --set tender.enabled=false
  rolled_out_as_stock "$1"
  lab_helm rollback consul "$enabled"
  rolled_out_with_the_service "$1"
  lab_helm rollback consul 1 # HashiCorp's chart itself
  rolled_out_as_stock "$1"
}

canary() { # NODE
  UPDATE_STRATEGY=OnDelete our_chart --set tender.enabled=true
  delete_client "$1"
  wait_for 120 "the canary" is_ready "$1"
  check "the other nodes stay stock" is 1 with_sidecars
  check "the canary has the service" in_catalog "$1" kept
  our_chart --set tender.enabled=true --set tender.agentService=true
  rolled_out_with_the_service "$1"
}

reaches_own_agent() { # NODE
  local name
  name=$(kube exec "$(pod_name app=web "$1")" -- curl -fsS -m 5 http://consul-agent:8500/v1/agent/self | jq -r .Config.NodeName)
  [[ $name == "$1" ]]
}

move_the_journals() { # NODE
  local moved=(--set tender.enabled=true --set "tender.journalNamespace=$NAMESPACE-moved")
  UPDATE_STRATEGY=OnDelete our_chart "${moved[@]}"
  import_and_replace "$NAMESPACE-moved" >/dev/null
  our_chart "${moved[@]}"
  rolled_out_with_the_service "$1"
  check "the new journal has only that service" is kept journaled "$1" "$NAMESPACE-moved"
  check "the old journal is kept" is kept journaled "$1"
}

uninstall_and_install() { # NODE
  lab_helm uninstall consul --wait
  wait_for 120 "the pods to end" is "" kube get pods --selector release=consul --output name
  check "the journal is kept" is kept journaled "$1"
  our_chart --set tender.enabled=true --wait
  rolled_out_with_the_service "$1"
}

with_sidecar() {
  local node=$1 servers
  servers=$(server_pods)
  register_by_hand "$node" kept
  wait_for 60 "the service to be saved" is kept journaled "$node"

  turn_off_and_roll_back "$node"
  canary "$node"
  wait_for 60 "the agent Service to lead each pod to its own node" on_every_node reaches_own_agent
  holds_for 5 "it leads nowhere else" on_every_node reaches_own_agent
  move_the_journals "$node"
  check "no server was replaced" is "$servers" server_pods
  uninstall_and_install "$node"

  agent "$node" agent/service/deregister/kept --request PUT
  restore_servers
  wait_until_in_step
}
