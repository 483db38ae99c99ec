# shellcheck shell=bash
# What the scenarios do to the cluster.

delete_client() { kube delete pod "$(client_name "$1")" "${@:2}" >/dev/null; } # NODE [KUBECTL_ARGUMENT...]

replace_client() { # NODE
  delete_client "$1"
  wait_for 120 "the new client" node_registered "$1"
}

replace_and_log() { # NODE [CONTAINER]: what the sidecar that goes, or that container, has logged
  local pod
  pod=$(client_name "$1")
  delete_client "$1" --wait=false
  kube logs --follow "$pod" -c "${2:-consul-tender}"
  wait_for 120 "the new client" in_step "$1"
}

node_shell() { kube exec "$(pod_name app=node-shell "$1")" -- sh -ec "$2"; } # NODE SCRIPT

container_pids() { # NODE SELECTOR CONTAINER: each such container's program, without the shells around it, as the node sees it
  local ids
  ids=$(pods "$2" "$1" | jq -r --arg name "$3" \
    '[.[].status.containerStatuses[] | select(.name == $name).containerID | sub(".*//"; "")] | join("|")')
  [[ -n $ids ]] || die "$1 has no container $3 in a pod with $2"
  node_shell "$1" "for file in \$(grep -Els '$ids' /proc/[0-9]*/cgroup); do
    awk '\$2 ~ /^.consul/ { print \$1 }' \${file%/*}/stat 2>/dev/null || true
  done" | xargs | grep .
}

# As an application that uses a Consul client library does, once, when it starts.
register_by_hand() { # NODE ID
  # shellcheck disable=SC2016 # expanded in the pod
  kube exec "$(pod_name app=web "$1")" -- sh -c 'curl -fsS -X PUT "http://$HOST_IP:8500/v1/agent/service/register" \
    -d "{\"Name\": \"by-hand\", \"ID\": \"$0\", \"Address\": \"$POD_IP\", \"Port\": 8080}"' "$2"
}

deregister() { agent "$1" "agent/service/deregister/$2" --request PUT; } # NODE ID

start_late() { # JQ_FILTER: manifests/late.yaml, with that change to its pods' spec
  kube create --filename "$HERE/manifests/late.yaml" --dry-run=client --output json |
    jq ".spec.template.spec |= ($1)" | kube apply --filename - >/dev/null
}

late_passing() { server 'health/service/late?passing' | jq length; }

stop_late() {
  kube delete deployment late --cascade=foreground >/dev/null
  wait_for 60 "its instances to go" is '[]' server catalog/service/late
}

new_session() { agent "$1" session/create --request PUT | jq -er .ID; } # NODE

in_catalog() { server "catalog/node/$1" | jq -e --arg id "$2" '.Services[$id]' >/dev/null; } # NODE ID

on_server() { kube exec --stdin consul-server-0 -- env "CONSUL_HTTP_TOKEN=$ROOT_TOKEN" sh -ec "$1"; } # SCRIPT

grant_policy() { policy_in_a_pod --grant "$1" --namespace "$NAMESPACE" --service-account consul-client "${@:2}"; } # AUTH_METHOD [FLAG...]

policy_in_a_pod() { # POLICY_FLAG...
  local address
  address=$(api "namespaces/$NAMESPACE/pods/consul-server-0" | jq -r .status.podIP)
  kube run grant --image "$SIDECAR_IMAGE" --restart Never --annotations consul.hashicorp.com/connect-inject=false \
    --env "CONSUL_HTTP_ADDR=$CONSUL_SCHEME://$address:$CONSUL_PORT" --env CONSUL_HTTP_SSL_VERIFY=false \
    --env "CONSUL_HTTP_TOKEN=$ROOT_TOKEN" \
    -- policy "$@" >/dev/null
  kube wait pod/grant --for 'jsonpath={.status.phase}=Succeeded' --timeout 120s >/dev/null || die "$(kube logs grant)"
  kube delete pod grant >/dev/null
}

scale_servers() { kube scale statefulset consul-server --replicas "$1" >/dev/null; }

# One server stays, so that a new agent can join the gossip pool before there is a leader.
lose_leader() {
  scale_servers 1
  wait_for 120 "two servers to stop" not api "namespaces/$NAMESPACE/pods/consul-server-1"
  wait_for 120 "two servers to stop" not api "namespaces/$NAMESPACE/pods/consul-server-2"
  wait_for 60 "the last server to lose its leader" has_no_leader
}

restore_servers() {
  scale_servers 3
  await_rollout statefulset/consul-server
  wait_for 120 "every server to reach a leader" servers_reach_leader
}

await_rollout() { kube rollout status "$1" --timeout 300s >/dev/null; } # KIND/NAME

roll_out() { # [SIDECAR_FLAG...]
  deploy_sidecar "$SIDECAR_IMAGE" "$@"
  await_rollout daemonset/consul-client
  wait_until_in_step
}

commands() { # FILE FIRST_WORDS: the rest of that block of commands, for the tests' namespace
  sed -n "/^ *$2/,/^ *\`\`\`/p" "$ROOT/$1" | sed -e '$d' -e "s/-n consul/-n $NAMESPACE/g" -e "s|consul-tender/consul/|consul-tender/$NAMESPACE/|"
}
