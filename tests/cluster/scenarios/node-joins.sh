# shellcheck shell=bash
# A node joins, and pods that register themselves are scheduled to it in the same moment as its client pod.
export FLAVOURS=chart

# A taint that nothing tolerates empties the node, and its removal stands for the join.
join_with() { # NODE [TAINT...]
  kubectl taint node "$1" consul-tender-test/absent:NoExecute "${@:2}" >/dev/null
  wait_for 120 "the node to be empty" is "" kube get pods --field-selector "spec.nodeName=$1" --output name
  start_late ".nodeSelector = {\"kubernetes.io/hostname\": \"$1\"}"
  kubectl taint node "$1" consul-tender-test/absent- >/dev/null
  wait_for 240 "three passing instances" is 3 late_passing
}

crashes() { pods app=late | jq '[.[].status.containerStatuses[].restartCount] | add'; }
consul_ready() { api "nodes/$1" | jq -r '.status.conditions[] | select(.type == "ConsulReady").status'; } # NODE

without_sidecar() {
  join_with "${NODES[2]}" # it has no server
  note "the three pods crashed $(crashes) times"
  check "a pod has crashed" not is 0 crashes
  stop_late
}

with_sidecar() {
  local node=${NODES[2]}
  roll_out --startup-taint --node-condition
  join_with "$node" consul-tender/not-ready:NoSchedule
  check "no pod has crashed" is 0 crashes
  check "every Node says that Consul is ready" on_every_node is_consul_ready
  stop_late
  roll_out
}

is_consul_ready() { is True consul_ready "$1"; } # NODE
