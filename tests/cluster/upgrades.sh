# shellcheck shell=bash
# What the scenarios share that move a secured release from one chart to another.
# shellcheck source=tests/cluster/scenarios/install.sh
. "$HERE/scenarios/install.sh"

export OLD_IMAGE=localhost/consul-tender-old:lab

server_containers() { pods component=server | jq -r '.[] | "\(.metadata.uid) \([.status.containerStatuses[].restartCount])"'; }
node_ids() { server catalog/nodes | jq -r '.[] | "\(.Node) \(.ID)"'; }

rolled_out() {
  await_rollout daemonset/consul-client
  wait_for 180 "the sidecars to be ready" on_every_node is_ready
}

# As the node's application would.
register() { # NODE ID
  agent "$1" agent/service/register --request PUT --data "$(pods app=web "$1" | jq --arg id "$2" 'first.status.podIP as $ip
    | {Name: $id, Address: $ip, Port: 8080, Tags: ["a"], Meta: {b: "c"}, Check: {TCP: "\($ip):8080", Interval: "5s"}}')"
  wait_for 60 "the service to pass" passes "$1" "$2"
}

passes() { catalog_services "$1" | grep -E "^$2 .* passing$"; } # NODE ID
has_journaled() { is "$2" journaled "$1"; }                     # NODE ID
definitions() { server catalog/service/kept | jq -c '.[] | [.Node, .ServiceAddress, .ServicePort, .ServiceTags, .ServiceMeta.b]'; }

runs_image() { is "$2" client "$1" '.spec.containers[1].image'; } # NODE IMAGE

# Once version 0.2 runs: takes the changelog's steps, read from that page, and then returns to stock.
upgrade_as_the_changelog_says() { # FIRST_WORDS
  local servers ids services
  rolled_out
  check "version 0.2 runs" is "consul-tender 0.2.0" kube exec daemonset/consul-client -c consul-tender -- consul-tender --version
  on_every_node register kept
  wait_for 60 "version 0.2 to save the services" on_every_node has_journaled kept
  servers=$(server_containers) ids=$(node_ids) services=$(definitions)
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
  check "the self-registered services are as they were" is "$services" definitions
  wait_for 10 "their checks to pass" on_every_node passes kept
  check "the nodes' disks have them" on_every_node on_disk kept
  wait_for 60 "the journals to go" on_every_node has_no_journal
  check "one release is left" is consul helm list --namespace "$NAMESPACE" --short

  on_every_node deregister kept
  wait_until_in_step
  returning_to_stock
}
