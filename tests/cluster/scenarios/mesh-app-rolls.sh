# shellcheck shell=bash
# An injected application rolls again and again under ACLs, beside a slow controller. The controller reads the Endpoints
# once, and later removes each entry of its own that they did not list, with that pod's token. The sidecar registers
# new pods in between.
export CONTROL_PLANE=secured
ROLLS=${ROLLS:-20}

live_pods() { pods app=rolling | jq -r ".[] | select(${1:-true}).metadata.name" | sort; } # [CONDITION]
pods_with_tokens() {
  server "acl/tokens?authmethod=consul-k8s-auth-method" | jq -r '.[].Description | capture("/(?<pod>rolling-[^\"]*)").pod' | sort
}
pods_in_catalog() { server catalog/connect/rolling | jq -r '.[].ServiceMeta["pod-name"]' | sort; }
pods_deregistered() { controller_log | sed -n '/deregistering service/s/.*"\(rolling-.*\)-rolling.*/\1/p' | sort -u; }

# The live pods are read last, so one that has just ended is never counted.
none_is_live() { # WHAT PODS
  local live harmed
  live=$(live_pods) || return
  harmed=$(comm -12 <(echo "$2") <(echo "$live") | xargs)
  [[ -z $harmed ]] || { say "$1: $harmed"; return 1; }
}

no_live_pod_is_harmed() {
  local ready tokens listed removed
  ready=$(live_pods .ready) && tokens=$(pods_with_tokens) && listed=$(pods_in_catalog) && removed=$(pods_deregistered) &&
    none_is_live "without a token" "$(comm -23 <(echo "$ready") <(echo "$tokens"))" &&
    none_is_live "not in the catalog" "$(comm -23 <(echo "$ready") <(echo "$listed"))" &&
    none_is_live "deregistered by the controller" "$removed"
}

rolled_out() { [[ $(kube rollout status deployment/rolling --watch=false) == *"successfully rolled out"* ]]; }
managers() { server catalog/connect/rolling | jq -r '[.[].ServiceMeta["managed-by"]] | unique | join(" ")'; }

with_sidecar() {
  local roll start indexes
  mesh_app rolling 2
  await_rollout deployment/rolling
  throttle_controller 8kbit
  start=$SECONDS
  for ((roll = 1; roll <= ROLLS; roll++)); do
    kube rollout restart deployment/rolling >/dev/null
    until rolled_out; do
      check "roll $roll harms no live pod" no_live_pod_is_harmed
      ((SECONDS - start < roll * 120)) || die "roll $roll did not end"
      sleep 1
    done
  done
  note "$ROLLS rolls took $((SECONDS - start)) s"

  wait_for 180 "the controller to adopt the last pods" is consul-k8s-endpoints-controller managers
  release_controller
  wait_until_in_step
  check "no live pod is harmed in the end" no_live_pod_is_harmed
  indexes=$(on_every_node catalog_indexes)
  holds_for 15 "neither writer changes what the other wrote" is "$indexes" on_every_node catalog_indexes
  note "$(comm -23 <(pods_with_tokens) <(live_pods) | wc -l) of the $((2 * ROLLS)) pods that ended left a token behind"
  remove_mesh_apps rolling
  wait_until_in_step
}
