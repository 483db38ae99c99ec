# shellcheck shell=bash
# A benchmark: what callers and lock holders lose when a node's client pod is replaced. docs/performance.md has the method.
#
#   COMPARE    the cases, each as NAME or NAME:RUNS
#   RUNS       for a case with no count of its own
#   AT_ONCE    1 or 2: how many nodes share the runs, side by side
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"
COMPARE=${COMPARE:-stock new-address crash address-kept journal slow-staying slow-leaving proxies}
# The first node has the servers, and the caller's agent.
MEASURED=("${NODES[@]:1:${AT_ONCE:-1}}")
PODS=8 PROXIES=6

# Each pod will be three instances of the service on-NODE: by its annotation, by a Service, and by its own registration.
add_pods() { # NODE
  kube apply --filename - >/dev/null <<END
apiVersion: apps/v1
kind: Deployment
metadata: {name: on-$1, labels: {app: on-$1}}
spec:
  replicas: $PODS
  selector: {matchLabels: {app: on-$1}}
  template:
    metadata:
      labels: {app: on-$1}
      annotations: {consul-tender/service: on-$1}
    spec:
      nodeName: $1
      terminationGracePeriodSeconds: 0
      containers: [{name: app, image: "localhost/consul:lab", command: [httpd, -f, -p, "8080"], ports: [{containerPort: 8080}]}]
---
apiVersion: v1
kind: Service
metadata:
  name: on-$1
  labels: {app: on-$1}
  annotations: {consul.hashicorp.com/service-sync: "true", consul.hashicorp.com/service-name: on-$1}
spec: {selector: {app: on-$1}, ports: [{port: 8080}]}
END
}

register_pods() { # NODE
  local body
  pods "app=on-$1" | jq -c '.[] | .status.podIP as $ip | {ID: "self-\(.metadata.name)", Name: .metadata.labels.app,
    Address: $ip, Port: 8080, Check: {TCP: "\($ip):8080", Interval: "10s"}}' |
    while read -r body; do agent "$1" agent/service/register --request PUT --data "$body"; done
}

passing() { server "health/$1?passing" | jq length; } # LOOKUP

# The looks are few, since they take from the cores that the cluster runs on.
replace() { # NODE
  delete_client "$1"
  POLL=2 wait_for 180 "the new client" client_ready "$1"
  # The caller must also see the real checks come back.
  sleep 2
}

crash_agent() { # NODE
  node_shell "$1" "kill -KILL $(container_pids "$1" component=client consul)"
  POLL=1 wait_for 60 "the agent to restart" is 1 restarts "$1" consul
  # Its first sync comes within 3 s.
  sleep 5
  POLL=1 wait_for 60 "the pod to be Ready" client_ready "$1"
}

lookup() { # CASE NODE: what the caller asks for, and how many instances there are
  case $1 in
    stock) echo service/none 0 ;;
    proxies) echo "connect/mesh-$2 $PROXIES" ;;
    *) echo "service/on-$2 $((3 * PODS))" ;;
  esac
}

# Adds a line to the case's file: the seconds with any instance missing, the seconds with the agent's port down,
# 1 if the node's session has survived, and the load average.
measure() { # CASE ACTION NODE
  local session times since service instances logs=$WORK/replacement-$3
  read -r service instances < <(lookup "$1" "$3")
  wait_for 120 "every instance to pass" is "$instances" passing "$service"
  session=$(new_session "$3") since=$(date --utc +%FT%TZ)
  follow_client "$3" "$since"
  times=$({ sleep 0.5 && "$2" "$3" && wait_for 120 "every instance to pass" is "$instances" passing "$service"; } |
    CONSUL_HTTP_TOKEN=$ROOT_TOKEN "$WATCHER" gaps "$CONSUL_SCHEME://$(client "${NODES[0]}" .status.hostIP):$CONSUL_PORT" "$service" "$instances" \
      "$(client "$3" .status.hostIP):$CONSUL_PORT" 2>"$logs-caller.log") || die "$(cat "$logs-caller.log")"
  echo "$times $(server "session/info/$session" | jq length) $(cut -d' ' -f1 /proc/loadavg)" >>"$WORK/gaps-$1"
  if awk '{ exit $1 <= 0.5 }' <<<"$times"; then keep_evidence "$WORK/gaps-$1-$3-$since.log" "$3" "$since"; fi
}

spread() { # CASE COLUMN
  cut -d' ' -f"$2" "$WORK/gaps-$1" | sort -n | awk '{ all[NR] = $1 }
    END { print "median " all[int(NR / 2) + 1] ", p90 " all[int((NR * 9 + 9) / 10)] ", worst " all[NR] }'
}

summarize() { # CASE
  note "$1: $(awk '{ some += $1 > 0; long += $1 > 0.5; sessions += $3 }
    END { print NR " runs, " some " with a gap, " long " over 0.5 s, " sessions " sessions survived" }' "$WORK/gaps-$1")"
  note "$1: the gap: $(spread "$1" 1); the port: $(spread "$1" 2); the load: $(spread "$1" 4)"
}

run_on_node() { # CASE RUNS NODE
  local run
  for ((run = 0; run < $2; run++)); do
    # Or the runs could keep step with the leader's round, and meet it always or never.
    sleep "$((RANDOM % 2)).$((RANDOM % 10))"
    if [[ $1 == crash ]]; then
      # In a new pod each time, since the kubelet delays a second restart.
      measure crash crash_agent "$3"
      measure new-address replace "$3"
    else
      measure "$1" replace "$3"
    fi
  done
}

on_measured_nodes() { # COMMAND...: side by side, with the node as the last argument
  local node job jobs=()
  for node in "${MEASURED[@]}"; do
    "$@" "$node" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

set_init_containers() { kube patch daemonset consul-client --patch "spec: {template: {spec: {initContainers: [$1]}}}" >/dev/null; }

# Only the measured nodes get new pods.
set_up() { # CASE
  local node settings=() kept=(--values "$HERE/manifests/chart-host-network.yaml")
  case $1 in
    stock) return ;;
    new-address | crash | proxies) ;;
    journal) settings=(--set tender.hostPath=) ;;
    address-kept) settings=("${kept[@]}") ;;
    slow-staying) settings=("${kept[@]}" --set tender.leave=with-node) ;;
    slow-leaving) settings=("${kept[@]}" --set tender.leave=always) ;;
    *) die "no case is called '$1'" ;;
  esac
  UPDATE_STRATEGY=OnDelete our_chart --wait-for-jobs --set "tender.enabled=true,tender.allow=$NAMESPACE=*" \
    --set tender.services=true,tender.servicesDefault=false "${settings[@]}"
  # In place of an image that takes 20 s to pull.
  [[ $1 != slow-* ]] || set_init_containers '{name: pull, image: "localhost/consul:lab", command: [sleep, "20"]}'
  on_measured_nodes replace
  for node in "${MEASURED[@]}"; do
    agent "$node" agent/services | jq -e 'keys | any(startswith("self-"))' >/dev/null || register_pods "$node"
    [[ $1 != proxies ]] || { mesh_app "mesh-$node" "$PROXIES" "$node" && await_rollout "deployment/mesh-$node"; }
  done
}

tear_down() { # CASE
  # shellcheck disable=SC2016 # a word of the patch
  [[ $1 != slow-* ]] || set_init_containers '{name: pull, $patch: delete}'
  [[ $1 != proxies ]] || remove_mesh_apps "${MEASURED[@]/#/mesh-}"
}

run_case() { # NAME[:RUNS]
  local name=${1%:*} runs=${RUNS:-60}
  [[ $1 != *:* ]] || runs=${1#*:}
  set_up "$name"
  on_measured_nodes run_on_node "$name" $((runs / ${#MEASURED[@]}))
  summarize "$name"
  [[ $name != crash ]] || summarize new-address
  tear_down "$name"
}

prepare_benchmark() {
  local node
  WATCHER=$(cd "$ROOT" && cargo build --quiet --locked --bench figures --message-format json-render-diagnostics |
    jq -r 'select(.target.name == "figures").executable')
  kube delete daemonset web --ignore-not-found >/dev/null
  on_measured_nodes add_pods
  for node in "${MEASURED[@]}"; do await_rollout "deployment/on-$node"; done
  wait_for 180 "the clients to register" on_every_node node_registered
}

from_stock() {
  local case
  rm -f "$WORK"/gaps-*
  prepare_benchmark
  for case in $COMPARE; do run_case "$case"; done
  remove_mesh_apps "${MEASURED[@]/#/on-}"
  kube apply --filename "$HERE/manifests/web.yaml" >/dev/null
  returning_to_stock
}
