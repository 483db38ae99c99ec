# shellcheck shell=bash
# As address-kept.sh, but the agents stay on the pods' network and gossip through host ports.
export FLAVOURS=chart
# shellcheck source=tests/cluster/address-kept.sh
. "$HERE/address-kept.sh"

with_sidecar() { chart_keeps_sessions chart-gossip-ports.yaml "$1"; }
