# shellcheck shell=bash
# A client pod whose successor gets a new address is deleted: on a node that stays, and on one that is cordoned.

with_sidecar() {
  local node=$1 log
  log=$(replace_and_log "$node")
  check "the pod that goes writes its services back" says "$log" "bridged 2 services"

  kubectl cordon "$node" >/dev/null
  log=$(replace_and_log "$node")
  kubectl uncordon "$node" >/dev/null
  check "a cordoned node gets no bridge" says "$log" "no bridge: the node is cordoned"
}
