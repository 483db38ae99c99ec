# shellcheck shell=bash
# Every server is gone for two minutes, and they all return on new addresses.

undisturbed() { is "$1" client_containers && on_every_node sidecar readyz >/dev/null; }

with_sidecar() {
  local containers start
  containers=$(client_containers)
  scale_servers 0
  wait_for 120 "the servers to stop" is "" kube get pods --selector component=server --output name
  holds_for 120 "nothing restarts and the sidecar's probe stays 200" undisturbed "$containers"
  restore_servers
  start=$SECONDS
  wait_for 180 "the clients to find the servers" on_every_node reaches_servers
  wait_until_in_step
  note "in step $((SECONDS - start)) s after the servers had a leader"
  check "nothing restarted on the way back" undisturbed "$containers"
}

reaches_servers() { agent "$1" catalog/nodes >/dev/null; }
