# shellcheck shell=bash
# On the host's network with --leave with-node, a client pod is deleted: on a node that stays, and on one that is cordoned.
# shellcheck source=tests/cluster/with-node.sh
. "$HERE/with-node.sh"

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
  keeps_sessions "$1"
  # The way back that docs/locks.md gives.
  kubectl cordon "${NODES[@]}" >/dev/null
  roll_out
  kubectl uncordon "${NODES[@]}" >/dev/null
}
