# shellcheck shell=bash
# Only the sidecar's container is stopped: politely, as a failed probe does, and then not.
export ONE_NODE=yes

with_sidecar() {
  local node=$1 indexes agent_restarts count signal pid
  indexes=$(catalog_indexes "$node")
  agent_restarts=$(restarts "$node" consul)
  count=$(restarts "$node" consul-tender)
  for signal in TERM KILL; do
    pid=$(container_pids "$node" component=client consul-tender)
    node_shell "$node" "kill -$signal $pid"
    count=$((count + 1))
    wait_for 120 "the sidecar to restart after SIG$signal" is "$count" restarts "$node" consul-tender
    wait_for 60 "the pod to be Ready again" in_step "$node"
    check "the agent stays" is "$agent_restarts" restarts "$node" consul
    check "the catalog is untouched" is "$indexes" catalog_indexes "$node"
  done
}
