# shellcheck shell=bash
# With --bridge, a client pod is deleted: on a node that stays, and on one that is cordoned.

replace_and_log() { # NODE: what the sidecar that goes has logged
  local pod
  pod=$(client_name "$1")
  delete_client "$1" --wait=false
  kube logs --follow "$pod" -c consul-tender
  wait_for 120 "the new client" in_step "$1"
}

says() { [[ $1 == *"$2"* ]] || { say "$1"; return 1; }; } # LOG TEXT

with_sidecar() {
  local node=$1 log
  roll_out --bridge
  log=$(replace_and_log "$node")
  check "the pod that goes writes its services back" says "$log" "bridged 2 services"

  kubectl cordon "$node" >/dev/null
  log=$(replace_and_log "$node")
  kubectl uncordon "$node" >/dev/null
  check "the next agent started with them" says "$log" "handed the agent 2 services"
  check "a cordoned node gets no bridge" says "$log" "no bridge: the node is cordoned"
}
