# shellcheck shell=bash
# An operator looks at a cluster with a bad pod and a dead node, and then with no leader.

fleet() { "$WORK/images/consul-tender" fleet "$@"; }
in_sidecar() { kube exec "$(client_name "$1")" -c consul-tender -- consul-tender "${@:2}"; } # NODE ARGUMENT...

prints() { # TEXT COMMAND...: whatever its exit code
  local output
  output=$("${@:2}" 2>&1) || true
  echo "$output"
  [[ $output == *"$1"* ]]
}

# What the operator saw stays in target/cluster/commands.txt.
sees() { # TEXT COMMAND...
  wait_for 120 "'$1' from ${*:2}" prints "$@"
  { echo "\$ ${*:2}" && prints "" "${@:2}"; } >>"$WORK/commands.txt"
}

with_sidecar() {
  local other=${NODES[1]} victim=${NODES[2]} # neither has the servers
  : >"$WORK/commands.txt"
  sees "3 nodes: 3 ready." fleet
  sees "0 failed, 0 skipped" in_sidecar "$other" doctor

  kube run typo --image localhost/consul:lab --port 8080 --command \
    --annotations consul-tender/service=cart --annotations consul-tender/port=htp \
    --overrides "{\"spec\": {\"nodeName\": \"$other\", \"terminationGracePeriodSeconds\": 0}}" \
    -- httpd -f -p 8080 >/dev/null
  sees InvalidPod in_sidecar "$other" status typo
  sees "has no annotation" in_sidecar "$other" status "$(pod_name app=node-shell "$other")"
  sees "Correct the pod's annotations" kube describe pod typo
  "$CLUSTER_DRIVER" stop-node "$victim"
  sees "1 ready, 1 degraded, 1 unreachable. Not a shared outage." fleet
  "$CLUSTER_DRIVER" start-node "$victim"
  kube delete pod typo >/dev/null

  lose_leader
  sees NoLeader in_sidecar "$other" doctor
  sees "A shared outage: " fleet
  sees "is degraded: " in_sidecar "$other" status
  restore_servers
  wait_until_in_step
}
