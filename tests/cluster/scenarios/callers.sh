# shellcheck shell=bash
# A benchmark: the calls that fail, and the locks that are lost, while the client pods are replaced in turn.
# docs/performance.md has the method.
#
#   COMPARE    the cases in their order, each as NAME:REPLACEMENTS
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"
COMPARE=${COMPARE:-stock:12 new-address:60 address-kept:60}
HOLDER_NODES=("${NODES[@]:1}")
CHART_VALUES+=("$HERE/manifests/chart-callers.yaml")

# The nodes call each other in a ring.
neighbour() { # NODE STEPS
  local at
  for at in "${!NODES[@]}"; do [[ ${NODES[at]} != "$1" ]] || echo "${NODES[(at + $2) % ${#NODES[@]}]}"; done
}

apply_for() { # NODE MANIFEST
  sed -e "s/\$NODE/$1/g; s/\$NEXT/$(neighbour "$1" 1)/g; s/\$NAMESPACE/$NAMESPACE/g" \
    -e "s/\$CONSUL_DNS/$(api "namespaces/$NAMESPACE/services/consul-dns" | jq -r .spec.clusterIP)/" \
    "$HERE/manifests/$2" | kube apply --filename - >/dev/null
}

put() { consul_http consul-server-0 "$1" --request PUT --data "$2"; } # PATH BODY

grant_callers() {
  local rules='service_prefix "" { policy = "write" } node_prefix "" { policy = "read" } agent_prefix "" { policy = "read" }
    key_prefix "" { policy = "write" } session_prefix "" { policy = "write" }'
  put acl/policy "$(jq -n --arg rules "$rules" '{Name: "callers", Rules: $rules}')" >/dev/null
  put config '{"Kind": "service-intentions", "Name": "*", "Sources": [{"Name": "*", "Action": "allow"}]}' >/dev/null
  kube create secret generic callers >/dev/null \
    --from-literal "TOKEN=$(put acl/token '{"Policies": [{"Name": "callers"}]}' | jq -er .SecretID)" \
    --from-literal "AGENT_CA=$(server connect/ca/roots | jq -er '.Roots[0].RootCert')" \
    --from-literal "SERVER_CA=$(api "namespaces/$NAMESPACE/secrets/consul-ca-cert" | jq -er '.data["tls.crt"] | @base64d')"
}

vault() { pod_http "holders-$1:$2" "v1/sys/$3" "${@:4}"; } # NODE PORT PATH [CURL_ARGUMENT...]

unseal() { # PORT
  local node key
  for node in "${HOLDER_NODES[@]}"; do wait_for 180 "Vault to answer" vault "$node" "$1" seal-status; done
  key=$(vault "$node" "$1" init --max-time 120 --request PUT --data '{"secret_shares": 1, "secret_threshold": 1}' | jq -ec '{key: .keys[0]}')
  for node in "${HOLDER_NODES[@]}"; do vault "$node" "$1" unseal --request PUT --data "$key" >/dev/null; done
}

has_a_holder() { server "kv/$1" | jq -e '.[0].Session' >/dev/null; } # KEY

locks_are_held() {
  local key
  for key in vault{,-tuned}/core/lock service/patroni{,-tuned}/leader; do has_a_holder "$key" || { say "$key" && return 1; }; done
}

# A line for each cluster, with how often a member has given up the lead.
step_downs() {
  local cluster node
  for cluster in vault{,-tuned} patroni{,-tuned}; do
    for node in "${HOLDER_NODES[@]}"; do kube logs "holders-$node" -c "$cluster"; done |
      awk -v cluster="$cluster" '/leadership lost|Demoting self/ { n++ } END { print cluster, n + 0 }'
  done
}

calls() { pod_http "caller-$1:8080" calls --max-time 60; } # NODE
calls_work() { calls "$1" | jq -e --arg route "${2:-}" 'with_entries(select(.key | startswith($route))) | all(.works)'; } # NODE [ROUTE]
all_calls() { { calls "$1" && calls "$(neighbour "$1" 1)" && calls "$(neighbour "$1" 2)"; } | jq -sc '{from: .[0], beside: .[1], to: .[2]}'; } # NODE

# Adds a line of JSON to the case's file: the calls to the node's services, from the node, and between the other two nodes.
measure() { # CASE NODE
  local before since
  wait_for 120 "every call to work" on_every_node calls_work
  before=$(all_calls "$2") since=$(date --utc +%FT%TZ)
  follow_client "$2" "$since"
  delete_client "$2"
  POLL=1 wait_for 180 "the new client" client_ready "$2"
  if [[ $1 == stock ]]; then
    # The controller restores the mesh. The self-registered service would be lost for good.
    POLL=1 wait_for 180 "the mesh to work" on_every_node calls_work envoy
    pod_http "caller-$2:8080" registration --request PUT
  fi
  # The callers must also see the real checks come back. The random part keeps the runs out of step with the leader's round.
  sleep "$((2 + RANDOM % 2)).$((RANDOM % 10))"
  POLL=1 wait_for 120 "every call to work again" on_every_node calls_work
  all_calls "$2" | jq -c --argjson before "$before" 'reduce (paths(numbers)) as $path (.; getpath($path) as $now
    | setpath($path; $now - ($before | getpath($path)))) | del(..|.works?)' >>"$WORK/calls-$1"
  if [[ $1 != stock ]] && tail -n 1 "$WORK/calls-$1" | jq -e 'any(.to[], .beside[]; .failed > 0)' >/dev/null; then
    caller_logs "$since" >"$WORK/replacement-$2-caller.log"
    keep_evidence "$WORK/calls-$1-$2-$since.log" "$2" "$since"
  fi
  rm -f "$WORK/replacement-$2"-*.log
}

caller_logs() { # SINCE
  local node
  for node in "${NODES[@]}"; do pod_log "caller-$node" caller "sinceTime=$1"; done
}

summarize() { # CASE
  local line
  jq -rs '. as $runs | ("to", "from", "beside") as $side
    | "calls \($side) the node: \(map(select(any(.[$side][]; .failed > 0))) | length) of \(length) replacements had a failure",
      (("envoy", "dns", "spring") as $route | map(.[$side][$route])
        | "  \($route): \(map(.failed) | add) of \(map(.calls) | add) calls failed, in \(map(select(.failed > 0)) | length) replacements")
    ' "$WORK/calls-$1" | while IFS= read -r line; do note "$1: $line"; done
}

set_up() { # CASE
  local settings=(--set "tender.enabled=true,tender.allow=$NAMESPACE=*")
  case $1 in
    stock) return ;;
    new-address) our_chart "${settings[@]}" ;;
    address-kept) our_chart "${settings[@]}" --values "$HERE/manifests/chart-host-network.yaml" ;;
    *) die "no case is called '$1'" ;;
  esac
  rolled_out
}

run_case() { # NAME:REPLACEMENTS
  local name=${1%:*} run before
  set_up "$name"
  wait_for 180 "every lock to be held" locks_are_held
  before=$(step_downs)
  for ((run = 0; run < ${1#*:}; run++)); do measure "$name" "${NODES[run % ${#NODES[@]}]}"; done
  wait_for 180 "every lock to be held again" locks_are_held
  summarize "$name"
  note "$name: failovers: $(join <(echo "$before") <(step_downs) --nocheck-order | awk '{ print $1, $3 - $2 }' | tee "$WORK/failovers-$name" | xargs)"
}

start_callers() {
  local node
  kube delete daemonset web --ignore-not-found >/dev/null
  deploy_stock
  await_rollout daemonset/consul-client
  await_rollout deployment/consul-connect-injector
  wait_for 180 "the clients to register" on_every_node node_registered
  grant_callers
  on_every_node apply_for spring-caller.yaml
  for node in "${HOLDER_NODES[@]}"; do apply_for "$node" lock-holders.yaml; done
  unseal 8200
  unseal 8300
  wait_for 300 "the first calls to work" on_every_node calls_work
}

from_stock() {
  local case
  rm -f "$WORK"/{calls,failovers}-*
  start_callers
  for case in $COMPARE; do run_case "$case"; done
  kube delete pod,service,serviceaccount --selector part-of=callers >/dev/null
  kube apply --filename "$HERE/manifests/web.yaml" >/dev/null
  returning_to_stock
}
