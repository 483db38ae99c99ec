# shellcheck shell=bash
# A benchmark, run only by name: how long a node's services are missing when its client pod is replaced.
export BY_NAME_ONLY=yes
RUNS=${RUNS:-20}
PODS=11
SERVICES_PER_POD=${SERVICES_PER_POD:-2}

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

gaps() { # ACTION NODE: seconds with any instance missing from ?passing, and from DNS
  { sleep 0.5 && "$1" "$2"; } | "$WATCHER" gaps "$(client "${NODES[1]}" .status.podIP)" "s$SERVICES_PER_POD" "$PODS"
}

summarize() { # LABEL FILE
  local column=0 reader
  for reader in '?passing' DNS; do
    note "$1, $reader: $(cut -d' ' -f$((column + 1)) "$2" | sort -n |
      awk '{ gap[NR] = $1 } END { print "median " gap[int(NR / 2) + 1] " s, worst " gap[NR] " s, " NR " runs" }')"
    column=$((column + 1))
  done
}

with_sidecar() {
  local node=${NODES[2]} run
  WATCHER=$(cd "$ROOT" && cargo build --quiet --locked --bench figures --message-format json-render-diagnostics |
    jq -r 'select(.target.name == "figures").executable')
  add_pods "$node"
  rm -f "$WORK"/gaps-*

  roll_out --bridge
  for ((run = 0; run < RUNS; run++)); do gaps replace_client "$node" >>"$WORK/gaps-bridged"; done
  summarize "replaced, with the bridge" "$WORK/gaps-bridged"

  roll_out
  for ((run = 0; run < RUNS; run++)); do
    gaps replace_client "$node" >>"$WORK/gaps-replaced"
    # In a new pod each time, since the kubelet delays a second restart.
    ((run % 2)) || gaps crash_agent "$node" >>"$WORK/gaps-crashed"
  done
  summarize "replaced, without the bridge" "$WORK/gaps-replaced"
  summarize "crashed, without the bridge" "$WORK/gaps-crashed"
  kube delete deployment many >/dev/null
  wait_until_in_step
}
