# shellcheck shell=bash
# Clients and servers restart together under injected pods, as when one upgrade changes both.
export CONTROL_PLANE=plain
ROUNDS=${ROUNDS:-3}

roll_together() {
  kube rollout restart statefulset/consul-server daemonset/consul-client >/dev/null
  await_rollout statefulset/consul-server
  await_rollout daemonset/consul-client
}

without_sidecar() {
  local round
  for ((round = 1; round <= ROUNDS; round++)); do
    roll_together
    on_every_node never_refused || break
  done
  note "round $round"
}

with_sidecar() {
  local ids
  ids=$(on_every_node catalog_id)
  roll_together
  wait_until_in_step
  check "every node keeps its ID" is "$ids" on_every_node catalog_id
  check "no name was reserved" on_every_node never_refused
}
