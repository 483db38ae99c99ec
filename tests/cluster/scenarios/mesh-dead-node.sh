# shellcheck shell=bash
# A node loses power, and new injected pods start on another. The controller has one queue, and tries the dead node's
# agent for every Service in it until Kubernetes marks that client pod unready.
export CONTROL_PLANE=secured
APPS=(cart mail search)
PATIENCE=5 # seconds in connect-init; the controller's timeout for one call to an agent

# connect-init logs this line once a second, so the count leaves out the time that the kubelet takes.
seconds_waited() { # APP
  kube logs "deployment/$1" -c consul-connect-inject-init | awk '/Unable to find registered services/ { n++ } END { print n + 0 }'
}

# Sets LONGEST to the longest that one of the new pods waited for its registration.
start_apps() { # WHEN
  local app start=$SECONDS
  for app in "${APPS[@]}"; do mesh_app "$app" 1 "${NODES[1]}"; done
  for app in "${APPS[@]}"; do await_rollout "deployment/$app"; done
  LONGEST=$(for app in "${APPS[@]}"; do seconds_waited "$app"; done | sort -n | tail -n 1)
  note "$1: ${#APPS[@]} new pods were Ready after $((SECONDS - start)) s, and waited up to $LONGEST s to be registered"
  remove_mesh_apps "${APPS[@]}"
}

start_apps_beside_a_dead_node() {
  local victim=${NODES[2]} # it has neither the servers nor the controller
  wait_until_in_step
  start_apps "all nodes alive"
  check "no pod waits while all nodes are alive" test "$LONGEST" -lt "$PATIENCE"
  wait_until_in_step
  "$CLUSTER_DRIVER" stop-node "$victim"
  start_apps "$victim dead"
  "$CLUSTER_DRIVER" start-node "$victim"
  wait_until_in_step
}

without_sidecar() {
  start_apps_beside_a_dead_node
  check "a pod on a healthy node waited for the dead one" test "$LONGEST" -ge "$PATIENCE"
}

with_sidecar() {
  start_apps_beside_a_dead_node
  check "no pod waited for the dead node" test "$LONGEST" -lt "$PATIENCE"
}
