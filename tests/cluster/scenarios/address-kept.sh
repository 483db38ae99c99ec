# shellcheck shell=bash
# On the host's network, with no flag, a client pod is deleted under a session.
# shellcheck source=tests/cluster/address-kept.sh
. "$HERE/address-kept.sh"

without_sidecar() {
  local session
  session=$(new_session "$1")
  delete_client "$1"
  check "the leave ends the node's session" not session_lives "$session"
  wait_for 120 "the new client" node_registered "$1"
}

with_sidecar() {
  if [[ $FLAVOUR == chart ]]; then
    chart_keeps_sessions chart-host-network.yaml "$1"
    return
  fi
  VARIANT=daemonset-host-network keeps_sessions "$1"
  roll_out
}
