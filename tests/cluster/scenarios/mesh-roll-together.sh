# shellcheck shell=bash
# Clients and servers roll together under injected pods, as when one upgrade changes both.
export CONTROL_PLANE=plain
ROUNDS=${ROUNDS:-4}

server_at() { pods component=server | jq -er --arg ip "$1" '.[] | select(.status.podIP == $ip).metadata.name'; } # IP

# In a large cluster, some client is being replaced whenever the leader's turn comes. Three clients would be done
# long before, so their rollout starts at that moment.
roll_together() {
  local leader
  leader=$(server status/leader | jq -er 'split(":")[0]')
  check "the leader is one of the servers" server_at "$leader"
  kube rollout restart statefulset/consul-server >/dev/null
  POLL=0.2 wait_for 300 "the leader's turn" not server_at "$leader"
  kube rollout restart daemonset/consul-client >/dev/null
  await_rollout daemonset/consul-client
  restore_servers
}

is_refused() { # NODE
  local id
  id=$(agent_id "$1") && not is "$id" catalog_id "$1" 2>/dev/null && agent_logged "$1" "is reserved by node"
}

refused_node() {
  local node
  for node in "${NODES[@]}"; do is_refused "$node" && echo "$node" && return; done
  return 1
}

# The new agent must join before the next leader is elected, which is a race; hence the rounds.
without_sidecar() {
  local round=0 node
  until node=$(refused_node); do
    ((round++ < ROUNDS)) || die "no name was reserved in $ROUNDS rounds"
    roll_together
  done
  wait_for 60 "the pod to be Ready all the same" client_ready "$node"
  mesh_app late 1 "$node"
  await_rollout deployment/late
  holds_for 40 "a new pod's service stays out of the catalog, past the agent's next sync" is '[]' server catalog/service/late
  check "the name is still reserved" is_refused "$node"
  note "round $round reserved the name $node: its client is Ready, and a new mesh pod there is not in the catalog"
}

with_sidecar() {
  local ids
  ids=$(on_every_node catalog_id)
  roll_together
  wait_until_in_step
  check "every node keeps its ID" is "$ids" on_every_node catalog_id
  check "no name was reserved" on_every_node never_refused
  mesh_app late 3
  await_rollout deployment/late
  wait_until_in_step
  remove_mesh_apps late
}
