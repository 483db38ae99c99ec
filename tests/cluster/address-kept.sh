# shellcheck shell=bash
# What the scenarios share in which the agents keep their address.

session_lives() { server "session/info/$1" | jq -e 'length == 1' >/dev/null; } # ID

# Deletes the client pod of a node that stays, several times; then with a sidecar that hangs; then on a cordoned node.
keeps_sessions() { # NODE [SIDECAR_FLAG...]
  local node=$1 session log round
  roll_out "${@:2}"
  session=$(new_session "$node")
  for round in $(seq "${ROUNDS:-3}"); do
    log=$(replace_and_log "$node")
    check "the agent stops without a leave" says "$log" "stops without a leave"
    check "the session survives replacement $round" session_lives "$session"
  done
  # Gossip that does not reach the new agent takes a while to fail it.
  holds_for 20 "the session lasts" session_lives "$session"

  node_shell "$node" "kill -STOP $(container_pids "$node" component=client consul-tender)"
  log=$(replace_and_log "$node" consul)
  check "with no word from the sidecar, the hook makes the agent leave" says "$log" "Graceful exit completed"

  session=$(new_session "$node")
  kubectl cordon "$node" >/dev/null
  log=$(replace_and_log "$node")
  kubectl uncordon "$node" >/dev/null
  check "the agent of a cordoned node leaves" says "$log" "the node is cordoned"
  check "which ends the session" not session_lives "$session"
}

# The same with the chart, and then straight back to pods with addresses of their own.
chart_keeps_sessions() { # VALUES_FILE NODE [SIDECAR_FLAG...]
  CHART_VALUES+=("$HERE/manifests/$1")
  keeps_sessions "${@:2}"
  unset 'CHART_VALUES[-1]'
  roll_out "${@:3}"
}
