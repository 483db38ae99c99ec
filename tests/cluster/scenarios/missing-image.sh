# shellcheck shell=bash
# A rollout names a sidecar image that cannot be pulled.

broken_node() { pods component=client | jq -er '.[] | select(.spec.containers[1].image | test("absent")).spec.nodeName'; }
agent_registered() { local id && id=$(agent_id "$1") && is "$id" catalog_id "$1"; }

with_sidecar() {
  local node output
  CHART_VALUES+=("$HERE/manifests/chart-liveness.yaml")
  deploy_sidecar localhost/absent:lab
  unset 'CHART_VALUES[-1]'
  wait_for 120 "the rollout to begin" broken_node
  node=$(broken_node)
  wait_for 120 "the agent to start without the sidecar" agent_registered "$node"
  check "the gate says so" is passed kube exec "$(client_name "$node")" -c consul -- cat /consul/data/tender-gate
  check "no probe has killed the agent in the gate" is 0 restarts "$node" consul
  check "the pod is unready" not client_ready "$node"
  check "the rollout has stopped at one node" is "$node" broken_node

  kube patch daemonset consul-client --patch '{"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}}' >/dev/null
  output=$(tender fleet --wait 10m 2>&1) && die "fleet has passed a rollout that has stopped"
  check "with maxUnavailable 2 it stops at two nodes" says "$output" "has stopped: 2 of 3 client pods updated, 1 available, 2 stuck"
  check "fleet names the cause" says "$output" "the container consul-tender does not start"

  deploy_sidecar "$SIDECAR_IMAGE"
  check "fleet follows the mended rollout" says "$(tender fleet --wait 5m 2>&1)" "The rollout is done"
  kube patch daemonset consul-client --patch '{"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 1}}}}' >/dev/null
  await_rollout daemonset/consul-client
  wait_until_in_step
}
