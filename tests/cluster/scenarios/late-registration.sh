# shellcheck shell=bash
# A Deployment that allows no unavailable pod rolls to a version that registers itself 15 s after it is ready.
export FLAVOURS=chart

watch_passing() {
  while [[ -e $WORK/watching ]]; do late_passing || true; sleep 0.1; done >"$WORK/passing"
}

# Sets FEWEST to the fewest passing instances that a caller saw.
roll_late() { # JQ_FILTER
  local watcher began
  start_late "$1"
  await_rollout deployment/late
  wait_for 60 "three passing instances" is 3 late_passing
  touch "$WORK/watching"
  watch_passing &
  watcher=$! began=$SECONDS
  kube set env deployment/late DELAY=15 >/dev/null
  await_rollout deployment/late
  note "the rollout was complete after $((SECONDS - began)) s"
  wait_for 60 "the old pods to go" is 3 count_late
  wait_for 60 "three passing instances again" is 3 late_passing
  rm "$WORK/watching"
  wait "$watcher"
  FEWEST=$(sort -n "$WORK/passing" | sed -n 1p)
  note "the fewest passing instances in $(wc -l <"$WORK/passing") looks: $FEWEST"
}

count_late() { kube get pods --selector app=late --output name | wc -l; }

without_sidecar() {
  roll_late .
  check "callers lost instances" test "$FEWEST" -lt 3
  stop_late
}

with_sidecar() {
  roll_out --readiness-gate
  roll_late '.readinessGates = [{conditionType: "consul-tender/registered"}]'
  check "callers always had three instances" test "$FEWEST" -ge 3
  check "a pod that waited has an Event" says "$(kube get events --field-selector reason=AwaitingRegistration)" pod/late-
  stop_late
  roll_out
}
