# shellcheck shell=bash
# The agents run as root on the host's network, with their data in a directory that the kubelet makes for root.
export FLAVOURS=chart
# shellcheck source=tests/cluster/scenarios/install.sh
. "$HERE/scenarios/install.sh"

no_conditions() { is 0 jq '.conditions | length' <<<"$(sidecar "$1" status)"; } # NODE

with_sidecar() {
  local plain=("${CHART_VALUES[@]}")
  CHART_VALUES+=("$HERE/manifests/chart-host-path.yaml")
  roll_out
  check "the node's meta has the pod's name" on_every_node has_default_meta
  register_by_hand "$1" as-root
  wait_for 60 "the sidecar to read the agent's files" is as-root journaled "$1"
  wait_for 60 "the sidecars to have nothing to report" on_every_node no_conditions
  agent "$1" agent/service/deregister/as-root --request PUT
  wait_for 60 "the journal to forget it" is "" journaled "$1"

  CHART_VALUES=("${plain[@]}")
  roll_out
}
