# shellcheck shell=bash
# The servers lose their leader under running clients. An unready client pod drops out of Consul's DNS Service.
export FLAVOURS=chart

is_unready() { ! client_ready "$1"; } # NODE

without_sidecar() {
  lose_leader
  wait_for 90 "every client pod to turn unready" on_every_node is_unready
  restore_servers
  wait_for 180 "the clients to recover" on_every_node node_registered
}

with_sidecar() {
  lose_leader
  # HashiCorp's probe gives up after 30 s.
  holds_for 60 "every client pod stays Ready" on_every_node client_ready
  restore_servers
  wait_until_in_step
}
