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
  check "the disk keeps the service" on_disk "$1" kept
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
  register_by_hand "$1" kept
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

move_the_folder() { # NODE
  our_chart --set tender.enabled=true --set tender.hostPath=/srv/moved
  rolled_out_with_the_service "$1"
  KEPT_FOLDER='/proc/1/root/srv/moved/*/*/uid-100' check "the new folder has the service" on_disk "$1" kept
  our_chart --set tender.enabled=true
  rolled_out_with_the_service "$1"
}

uninstall_and_install() { # NODE
  lab_helm uninstall consul --wait
  wait_for 120 "the pods to end" is "" kube get pods --selector release=consul --output name
  check "the disk keeps the service" on_disk "$1" kept
  our_chart --set tender.enabled=true --wait
  rolled_out_with_the_service "$1"
}

with_sidecar() {
  local node=$1 servers
  servers=$(server_pods)
  register_by_hand "$node" kept

  turn_off_and_roll_back "$node"
  canary "$node"
  wait_for 60 "the agent Service to lead each pod to its own node" on_every_node reaches_own_agent
  holds_for 5 "it leads nowhere else" on_every_node reaches_own_agent
  move_the_folder "$node"
  check "no server was replaced" is "$servers" server_pods
  uninstall_and_install "$node"

  agent "$node" agent/service/deregister/kept --request PUT
  restore_servers
  wait_until_in_step
}
