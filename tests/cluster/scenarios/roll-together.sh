# shellcheck shell=bash
# Clients and servers restart together, as when one upgrade changes both. Without the
# sidecar that only sometimes reserves a name; no-leader forces the same race.

with_sidecar() {
  local ids
  ids=$(on_every_node catalog_id)
  kube rollout restart statefulset/consul-server daemonset/consul-client >/dev/null
  await_rollout statefulset/consul-server
  await_rollout daemonset/consul-client
  wait_until_in_step
  check "every node keeps its ID" is "$ids" on_every_node catalog_id
  check "no name was reserved" on_every_node never_refused
}
