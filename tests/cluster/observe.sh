# shellcheck shell=bash
# Reading Kubernetes, the agents and the catalog, all through the API server's proxy.

NAMESPACE=consul-tender-test
CONSUL_SCHEME=http CONSUL_PORT=8500 ROOT_TOKEN='' # until TLS or ACLs are turned on
kube() { kubectl --namespace "$NAMESPACE" "$@"; }

# One `kubectl proxy` makes each look a cheap curl, and passes on HTTP status codes.
start_observing() {
  SOCKET=$(mktemp -d)/api
  kubectl proxy --unix-socket "$SOCKET" >/dev/null 2>&1 &
  PROXY=$!
  wait_for 60 "the API server" api ""
}

stop_observing() {
  kill "$PROXY"
  rm -rf "${SOCKET%/*}"
}

api() { # PATH [CURL_ARGUMENT...]
  curl --silent --show-error --fail-with-body --max-time 10 --noproxy '*' --unix-socket "$SOCKET" \
    "${@:2}" "http://localhost/api/v1/$1"
}

pods() { # SELECTOR [NODE]: a JSON list, without the pods that are being deleted
  api "namespaces/$NAMESPACE/pods?labelSelector=$1${2:+&fieldSelector=spec.nodeName=$2}" |
    jq -c '[.items[] | select(.metadata.deletionTimestamp | not)
      | .ready = any(.status.conditions[]?; .type == "Ready" and .status == "True")]'
}

client() { pods component=client "$1" | jq -er "first // empty | $2"; } # NODE FILTER
pod_name() { pods "$1" "$2" | jq -er 'first.metadata.name'; }           # SELECTOR NODE
client_name() { pod_name component=client "$1"; }                       # NODE
client_ready() { client "$1" .ready >/dev/null; }                       # NODE

has_sidecar() { client "$1" 'any(.spec.containers[]; .name == "consul-tender")' >/dev/null; } # NODE

restarts() { # NODE CONTAINER
  client "$1" ".status.containerStatuses[] | select(.name == \"$2\").restartCount"
}

# Changes when any client pod is replaced or any of its containers restarts.
client_containers() {
  pods component=client | jq -r '.[] | "\(.metadata.name) \([.status.containerStatuses[]?.restartCount])"'
}

pod_http() { api "namespaces/$NAMESPACE/pods/$1/proxy/$2" "${@:3}"; } # POD:PORT PATH
agent() { consul_http "$(client_name "$1")" "${@:2}"; }               # NODE PATH
sidecar() { pod_http "$(client_name "$1"):8590" "$2"; }               # NODE PATH
server() { consul_http consul-server-0 "$1"; }                        # PATH

consul_http() { # POD PATH [CURL_ARGUMENT...]
  pod_http "$CONSUL_SCHEME:$1:$CONSUL_PORT" "v1/$2" --header "X-Consul-Token: $ROOT_TOKEN" "${@:3}"
}

agent_id() { agent "$1" agent/self | jq -er .Config.NodeID; } # NODE
catalog_id() { server "catalog/node/$1" | jq -er .Node.ID; }  # NODE
agent_log() { kube logs "$(client_name "$1")" -c consul; }    # NODE
agent_logged() { [[ $(agent_log "$1") == *"$2"* ]]; }         # NODE TEXT
never_refused() { agent_logged "$1" "agent running" && ! agent_logged "$1" "is reserved by node"; }
has_no_leader() { [[ $(server status/leader) == '""' ]]; }

# A server can name the leader and still not reach it: gossip accepts a new address only 30 s after the old one failed.
servers_reach_leader() {
  local n
  for n in 0 1 2; do consul_http "consul-server-$n" 'catalog/nodes?consistent' >/dev/null || return; done
}

gossip_health() { # NODE
  server "health/node/$1" | jq -r '.[] | select(.CheckID == "serfHealth").Status'
}

reports() { # NODE REASON [TEXT]: the sidecar has this condition
  sidecar "$1" status | jq -e --arg reason "$2" --arg text "${3:-}" \
    'any(.conditions[]; .reason == $reason and (.message // "" | contains($text)))' >/dev/null
}

journal_secret() { api "namespaces/${3:-$NAMESPACE-tender}/secrets/$1" | jq -er "$2"; } # NODE FILTER [NAMESPACE]

journaled() { # NODE [NAMESPACE]
  journal_secret "$1" '[.data["journal.json"] | @base64d | fromjson | .entries[] | select(.owner or .pod).id] | join(" ")' "${@:2}"
}

has_no_journal() { is "" kubectl get secret "$1" --namespace "$NAMESPACE-tender" --ignore-not-found --output name; } # NODE

# The agent's folder, as node_shell sees it.
KEPT_FOLDER='/proc/1/root/var/lib/consul-tender/*/*/uid-100'
on_disk() { node_shell "$1" "grep -qs '\"ID\":\"$2\"' $KEPT_FOLDER/services/*"; } # NODE ID

sidecar_unready() { # NODE
  [[ $(pod_http "$(client_name "$1"):8590" readyz --output /dev/null --write-out '%{http_code}' 2>/dev/null) == 503 ]] &&
    sidecar "$1" livez >/dev/null # so the 503 was the sidecar's, not the proxy's
}

tender() { "$WORK/images/consul-tender" "$1" --namespace "$NAMESPACE" "${@:2}"; } # COMMAND [ARGUMENT...]

is() { # EXPECTED COMMAND...
  local actual
  actual=$("${@:2}") || return
  [[ $actual == "$1" ]] || { say "${*:2} gave '$actual', not '$1'"; return 1; }
}

not() { ! "$@"; }

says() { [[ $1 == *"$2"* ]] || { say "$1"; return 1; }; } # LOG TEXT

on_every_node() { # FUNCTION [ARGUMENT...]
  local node
  for node in "${NODES[@]}"; do "$1" "$node" "${@:2}" || { say "on $node"; return 1; }; done
}

catalog_services() { # NODE: a line for each instance, with its address and health
  { server "catalog/node/$1" && server "health/node/$1"; } | jq -rs '.[1] as $checks
    | [.[0].Services[]? | .ID as $id | "\($id) \(.Address) \([$checks[] | select(.ServiceID == $id).Status] | join(","))"]
    | sort[]'
}

# The tests name an injected pod's Service after its label `app`.
wanted_services() { # NODE: the same lines, worked out from the annotated and the injected pods
  pods "" "$1" | jq -r '[.[] | .status.podIP as $ip | .metadata as $pod | $pod.annotations
    | (.["consul-tender/service"] // empty | split(",")[] | "\($pod.namespace)_\($pod.name)_\(.) \($ip) passing"),
      (select(.["consul.hashicorp.com/connect-inject-status"]) | "\($pod.name)-\($pod.labels.app)"
        | "\(.) \($ip) passing", "\(.)-sidecar-proxy \($ip) passing,passing")] | sort[]'
}

# Any write to the node or its services, even a removal that was undone, changes an index.
catalog_indexes() { server "catalog/node/$1" | jq -ec '[.Node, .Services[] | .CreateIndex, .ModifyIndex]'; } # NODE

# None missing, and no ghost.
services_match_pods() { # NODE
  local wanted
  wanted=$(wanted_services "$1") && [[ -n $wanted ]] && is "$wanted" catalog_services "$1"
}

node_registered() { # NODE: the client is Ready, and the catalog has this very agent, alive
  local id address
  client_ready "$1" || { say "the client pod is not Ready"; return 1; }
  id=$(agent_id "$1") && address=$(advertised_address "$1") &&
    is "$id $address" catalog_identity "$1" && is passing gossip_health "$1"
}
advertised_address() { # NODE: the node's if the gossip port is a host port, and else the pod's
  client "$1" 'if any(.spec.containers[0].ports[]; .hostPort == 8301) then .status.hostIP else .status.podIP end'
}
catalog_identity() { server "catalog/node/$1" | jq -r '"\(.Node.ID) \(.Node.Address)"'; }

in_step() { node_registered "$1" && services_match_pods "$1"; } # NODE
wait_until_in_step() { wait_for 240 "pods, agents and catalog to agree" on_every_node in_step; }

save_evidence() {
  local folder=$WORK/evidence pod
  rm -rf "$folder"
  mkdir -p "$folder"
  kube get pods --output wide >&2
  kube get events --sort-by .lastTimestamp >"$folder/events"
  for pod in $(pods 'app!=node-shell' | jq -r '.[].metadata.name'); do
    kube logs "$pod" --all-containers --prefix --timestamps --request-timeout 5s >"$folder/$pod.log" 2>&1 || true
  done
  grep -r '/consul-tender\]' "$folder" --no-filename | sort -k2 | tail -n 40 >&2
  say "events and logs are in $folder"
}

pod_log() { # POD CONTAINER [QUERY]
  api "namespaces/$NAMESPACE/pods/$1/log?container=$2&timestamps=true&${3:-}" --max-time 120 | sed "s/ / $1 $2: /"
}

follow_client() { # NODE SINCE: for keep_evidence, since a pod's logs go with it
  local container
  for container in consul consul-tender; do
    pod_log "$(client_name "$1")" "$container" "follow=true&sinceTime=$2" >"$WORK/replacement-$1-$container.log" 2>&1 &
  done
}

# The logs of both client pods and of the servers, in the order of time, with what the caller saw.
keep_evidence() { # FILE NODE SINCE
  local n
  {
    cat "$WORK/replacement-$2"-*.log
    for n in consul consul-tender; do pod_log "$(client_name "$2")" "$n"; done
    for n in 0 1 2; do pod_log "consul-server-$n" consul "sinceTime=$3"; done
  } | sort >"$1"
}
