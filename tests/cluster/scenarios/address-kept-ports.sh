# shellcheck shell=bash
# As with-node.sh, but the agents stay on the pods' network and gossip through host ports.
export FLAVOURS=chart
# shellcheck source=tests/cluster/with-node.sh
. "$HERE/with-node.sh"

with_sidecar() { chart_keeps_sessions chart-gossip-ports.yaml "$1"; }
