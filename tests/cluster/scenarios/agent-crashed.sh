# shellcheck shell=bash
# The agent is killed and its pod returns at once on a new IP. Gossip still has the old
# address alive, so the new agent loses a vote on its name and shuts its own gossip down.

# "At once" means before any member has missed a ping, which is about a second. So that this
# race is always won, all other members are frozen while the kubelet starts the new pod.
crash_and_replace() { # NODE
  local node victim pid
  local -A others
  victim=$(container_pids "$1" component=client consul)
  for node in "${NODES[@]}"; do
    others[$node]=
    for pid in $(container_pids "$node" app=consul consul); do
      [[ $node == "$1" && $pid == "$victim" ]] || others[$node]+=" $pid"
    done
  done
  signal_others() {
    for node in "${NODES[@]}"; do
      [[ -z ${others[$node]} ]] || node_shell "$node" "kill -$1 ${others[$node]}"
    done
  }

  signal_others STOP
  # Frozen until its pod is gone: the kubelet would restart a dead agent in time to leave.
  node_shell "$1" "kill -STOP $victim"
  KILLED_AT=$SECONDS
  delete_client "$1" --force --grace-period 0 2>/dev/null
  node_shell "$1" "kill -KILL $victim 2>/dev/null || [ ! -e /proc/$victim ]"
  POLL=0.1 wait_for 60 "the new agent to call the servers" agent_logged "$1" "(LAN) joining"
  signal_others CONT
}

lost_the_vote() { agent_logged "$1" "minority in name conflict resolution"; }
ready_but_critical() { client_ready "$1" && is critical gossip_health "$1"; }

without_sidecar() {
  local node=$1
  crash_and_replace "$node"
  wait_for 60 "the agent to shut down its gossip" lost_the_vote "$node"
  wait_for 120 "a Ready pod on a critical node" ready_but_critical "$node"
  holds_for 40 "it outlasts the 30 s for which gossip keeps an address" ready_but_critical "$node"
  note "the node stays critical, in a Ready pod"
  # Later scenarios need every node.
  replace_client "$node"
}

with_sidecar() {
  local node=$1 id
  id=$(agent_id "$node")
  crash_and_replace "$node"
  wait_for 60 "the sidecar to report it" reports "$node" GossipDown
  check "the sidecar is unready" sidecar_unready "$node"
  check "the agent shut down its gossip" lost_the_vote "$node"
  wait_for 120 "gossip to miss the old agent" is critical gossip_health "$node"
  note "critical $((SECONDS - KILLED_AT)) s after the kill"
  wait_for 180 "the node to be healthy" is passing gossip_health "$node"
  note "healthy $((SECONDS - KILLED_AT)) s after the kill"
  wait_for 60 "the pod to be Ready" in_step "$node"
  note "Ready $((SECONDS - KILLED_AT)) s after the kill"
  check "the agent restarted once" is 1 restarts "$node" consul
  check "the sidecar did not" is 0 restarts "$node" consul-tender
  check "the node keeps its ID" is "$id" catalog_id "$node"
}
