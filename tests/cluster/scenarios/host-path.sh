# shellcheck shell=bash
# The agents run as root on the host's network, with their data in a directory that the kubelet makes for root.
# Then the registrations move to the journal, and from there to the chart's own directory.
export FLAVOURS=chart
# shellcheck source=tests/cluster/scenarios/install.sh
. "$HERE/scenarios/install.sh"

no_conditions() { is 0 jq '.conditions | length' <<<"$(sidecar "$1" status)"; } # NODE

roll_out_with() { # NODE ID [SIDECAR_FLAG...]
  deploy_sidecar "$SIDECAR_IMAGE" "${@:3}"
  await_rollout daemonset/consul-client
  check "$1 still has $2" in_catalog "$1" "$2"
}

with_sidecar() {
  local plain=("${CHART_VALUES[@]}")
  CHART_VALUES+=("$HERE/manifests/chart-host-path.yaml")
  roll_out
  check "the node's meta has the pod's name" on_every_node has_default_meta
  register_by_hand "$1" as-root
  replace_client "$1"
  check "the data directory has kept the service" in_catalog "$1" as-root
  check "no journal was needed" has_no_journal "$1"
  wait_for 60 "the sidecars to have nothing to report" on_every_node no_conditions

  # To no host path, and then to the chart's own: each time the journal carries the service.
  CHART_VALUES=("${plain[@]}")
  roll_out_with "$1" as-root --host-path=
  wait_for 60 "the journal to have it" is as-root journaled "$1"
  roll_out_with "$1" as-root
  check "the disk has it" on_disk "$1" as-root
  wait_for 60 "the journals to go" on_every_node has_no_journal
  deregister "$1" as-root
  wait_until_in_step
}
