# shellcheck shell=bash
# What the scenarios share that move a secured release from one chart to another.
# shellcheck source=tests/cluster/scenarios/install.sh
. "$HERE/scenarios/install.sh"

export OLD_IMAGE=localhost/consul-tender-old:lab

server_containers() { pods component=server | jq -r '.[] | "\(.metadata.uid) \([.status.containerStatuses[].restartCount])"'; }
node_ids() { server catalog/nodes | jq -r '.[] | "\(.Node) \(.ID)"'; }
journal_ids() { api "namespaces/$NAMESPACE-tender/secrets" | jq -r '.items[].metadata.uid'; }

rolled_out() {
  await_rollout daemonset/consul-client
  wait_for 180 "the sidecars to be ready" on_every_node is_ready
}

# As the node's application would, so that only the journal can bring the service back.
register_and_save() { # NODE ID
  agent "$1" agent/service/register --request PUT --data "$(pods app=web "$1" |
    jq --arg id "$2" '{Name: $id, Address: first.status.podIP, Port: 8080}')"
  wait_for 60 "the service to be saved" is "$2" journaled "$1"
}

deregister_and_save() { # NODE ID
  agent "$1" "agent/service/deregister/$2" --request PUT
  wait_for 60 "the journal to forget it" is "" journaled "$1"
}

runs_image() { is "$2" client "$1" '.spec.containers[1].image'; } # NODE IMAGE

# Once version 0.2 runs: takes the changelog's steps, read from that page, and then returns to stock.
upgrade_as_the_changelog_says() { # FIRST_WORDS
  local servers ids journals
  rolled_out
  check "version 0.2 runs" is "consul-tender 0.2.0" kube exec daemonset/consul-client -c consul-tender -- consul-tender --version
  on_every_node register_and_save kept
  servers=$(server_containers) ids=$(node_ids) journals=$(journal_ids)
  export CHART
  CHART=$(package_chart)

  check "the old values are refused with the step" \
    says "$(lab_helm upgrade consul "$CHART" --reuse-values --set tender.enabled=true 2>&1)" "consul-tender 0.2"
  check "values that have gone missing are refused" \
    says "$(lab_helm upgrade consul "$CHART" --set tender.enabled=true,client.enabled=true 2>&1)" "Give Helm all your values"
  (cd "$WORK" && bash -ec "$(commands CHANGELOG.md "$1")" >/dev/null)
  rolled_out
  check "this version runs" on_every_node runs_image "$SIDECAR_IMAGE"
  check "no server has restarted" is "$servers" server_containers
  check "the nodes keep their IDs" is "$ids" node_ids
  check "the journals are the same Secrets" is "$journals" journal_ids
  check "each node has its self-registered service" on_every_node in_catalog kept
  check "one release is left" is consul helm list --namespace "$NAMESPACE" --short

  on_every_node deregister_and_save kept
  wait_until_in_step
  returning_to_stock
}
