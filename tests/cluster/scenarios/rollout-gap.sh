# shellcheck shell=bash
# A benchmark, run only by name: what callers and lock holders lose when a node's client pod is replaced.
export BY_NAME_ONLY=yes
RUNS=${RUNS:-60}
COMPARE=${COMPARE:-stock sidecar crash bridge with-node}
PODS=11
SERVICES_PER_POD=${SERVICES_PER_POD:-2}
LOOKUP=service/s$SERVICES_PER_POD

# Each pod's last service is watched, so one instance is always in the last transaction.
add_pods() { # NODE
  kube apply --filename - >/dev/null <<END
apiVersion: apps/v1
kind: Deployment
metadata: {name: many}
spec:
  replicas: $PODS
  selector: {matchLabels: {app: many}}
  template:
    metadata:
      labels: {app: many}
      annotations: {consul-tender/service: "$(seq --format s%g --separator , "$SERVICES_PER_POD")"}
    spec:
      nodeName: $1
      terminationGracePeriodSeconds: 0
      containers: [{name: app, image: "localhost/consul:lab", command: [sleep, "86400"], ports: [{containerPort: 80}]}]
END
  await_rollout deployment/many
}

# The looks are few, since they take from the cores that the cluster runs on.
replace_client() { # NODE
  delete_client "$1"
  POLL=2 wait_for 120 "the new client" client_ready "$1"
  sleep 2
}

crash_agent() { # NODE
  node_shell "$1" "kill -KILL $(container_pids "$1" component=client consul)"
  POLL=1 wait_for 60 "the agent to restart" is 1 restarts "$1" consul
  # Its first sync comes within 3 s.
  sleep 5
}

pod_log() { # POD CONTAINER [QUERY]
  api "namespaces/$NAMESPACE/pods/$1/log?container=$2&timestamps=true&${3:-}" --max-time 120 | sed "s/ / $1 $2: /"
}

# The logs of both client pods and of the servers, in the order of time, with what the caller saw.
keep_evidence() { # FILE NODE SINCE
  local n
  {
    cat "$WORK"/replacement-*.log
    for n in consul consul-tender; do pod_log "$(client_name "$2")" "$n"; done
    for n in 0 1 2; do pod_log "consul-server-$n" consul "sinceTime=$3"; done
  } | sort >"$1"
}

# Adds a line to the mode's file: the seconds with any instance missing from ?passing and from DNS, the seconds
# with the agent's port down, and 1 if the node's session has survived.
measure() { # MODE ACTION NODE [INSTANCES]
  local session times since container
  session=$(new_session "$3") since=$(date --utc +%FT%TZ)
  for container in consul consul-tender; do
    pod_log "$(client_name "$3")" "$container" "follow=true&sinceTime=$since" >"$WORK/replacement-$container.log" 2>&1 &
  done
  times=$({ sleep 0.5 && "$2" "$3"; } | CONSUL_HTTP_TOKEN=$ROOT_TOKEN "$WATCHER" gaps \
    "$CONSUL_SCHEME://$(client "${NODES[1]}" .status.podIP):$CONSUL_PORT" "$LOOKUP" "${4:-$PODS}" \
    "$(client "$3" .status.hostIP):$CONSUL_PORT" 2>"$WORK/replacement-caller.log") || die "$(cat "$WORK/replacement-caller.log")"
  echo "$times $(server "session/info/$session" | jq length)" >>"$WORK/gaps-$1"
  if [[ $1 != sidecar && $1 != controller ]] && awk '{ exit $1 <= 0.5 }' <<<"$times"; then
    keep_evidence "$WORK/gaps-$1-$(wc -l <"$WORK/gaps-$1").log" "$3" "$since"
  fi
}

summarize() { # MODE
  local column labels=('' '?passing' DNS "the agent's port")
  for column in 1 2 3; do
    [[ $1 != stock || $column == 3 ]] || continue
    note "$1, ${labels[column]}: $(cut -d' ' -f"$column" "$WORK/gaps-$1" | sort -n | awk '
      { gap[NR] = $1; some += $1 > 0; long += $1 > 0.5 }
      END { print "median " gap[int(NR / 2) + 1] " s, p90 " gap[int((NR * 9 + 9) / 10)] " s, worst " gap[NR] " s; " \
        some " with a gap, " long " over 0.5 s, of " NR }')"
  done
  note "$1: $(grep -c ' 1$' "$WORK/gaps-$1") sessions survived"
}

run_mode() { # MODE NODE
  local run
  rm -f "$WORK/gaps-$1" "$WORK/gaps-$1"-[0-9]*.log
  for ((run = 0; run < RUNS; run++)); do
    # Or the runs could keep step with the leader's round, and meet it always or never.
    sleep "$((RANDOM % 2)).$((RANDOM % 10))"
    case $1 in
      # A stock client has none of the annotated pods' services.
      stock) measure stock replace_client "$2" 0 ;;
      # In a new pod each time, since the kubelet delays a second restart.
      crash) replace_client "$2" && measure crash crash_agent "$2" ;;
      *) measure "$1" replace_client "$2" ;;
    esac
  done
  summarize "$1"
}

build_watcher() {
  WATCHER=$(cd "$ROOT" && cargo build --quiet --locked --bench figures --message-format json-render-diagnostics |
    jq -r 'select(.target.name == "figures").executable')
}

without_sidecar() {
  build_watcher
  [[ $COMPARE != *stock* ]] || run_mode stock "${NODES[2]}"
}

measure_modes() {
  local mode
  build_watcher
  add_pods "${NODES[2]}"
  for mode in ${COMPARE/stock/}; do
    case $mode in
      bridge) roll_out --bridge ;;
      host-path) CHART_VALUES+=("$HERE/manifests/chart-host-path.yaml") && roll_out --bridge ;;
      with-node) CHART_VALUES+=("$HERE/manifests/chart-host-network.yaml") && roll_out --leave=with-node ;;
      *) roll_out ;;
    esac
    run_mode "$mode" "${NODES[2]}"
  done
}

with_sidecar() {
  measure_modes
  kube delete deployment many >/dev/null
  wait_until_in_step
}
