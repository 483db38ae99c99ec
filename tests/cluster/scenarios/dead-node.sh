# shellcheck shell=bash
# A node loses power. Pods elsewhere must not wait for it, and it must heal when it returns.

# Sets TOOK to the milliseconds from creating a pod until its service is passing.
time_new_pod() { # NODE NAME
  local start=${EPOCHREALTIME/[.,]/}
  kube run "$2" --image localhost/consul:lab --port 8080 --annotations consul-tender/service=new \
    --overrides "{\"spec\": {\"nodeName\": \"$1\", \"terminationGracePeriodSeconds\": 0}}" \
    --command -- httpd -f -p 8080 >/dev/null
  kube wait "pod/$2" --for condition=Ready --timeout 120s >/dev/null # the kubelet's share of the time
  POLL=0.1 wait_for 30 "$2 to be registered" services_match_pods "$1"
  TOOK=$(((${EPOCHREALTIME/[.,]/} - start) / 1000))
}

with_sidecar() {
  local other=${NODES[1]} victim=${NODES[2]} id before # neither has the servers
  id=$(catalog_id "$victim")
  time_new_pod "$other" before
  before=$TOOK
  "$CLUSTER_DRIVER" stop-node "$victim"
  time_new_pod "$other" during
  note "a new pod was passing after $before ms before, and $TOOK ms with $victim dead"
  check "Kubernetes still took the dead client for Ready" client_ready "$victim"
  wait_for 120 "gossip to miss the node" is critical gossip_health "$victim"
  check "no sidecar has removed the dead node" is "$id" catalog_id "$victim"
  kube delete pod before during >/dev/null

  "$CLUSTER_DRIVER" start-node "$victim"
  wait_until_in_step
  check "the node keeps its ID" is "$id" catalog_id "$victim"
}
