# shellcheck shell=bash
# As address-kept.sh, where the agent's preStop hook also has HashiCorp's logout to run.
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/address-kept.sh
. "$HERE/address-kept.sh"
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"

# Each client pod has two: the agent's and the sidecar's.
client_logins() { server acl/tokens | jq '[.[] | select(any(.Roles[]?; .Name == "consul-client-acl-role"))] | length'; }

from_stock() {
  local logins
  roll_out "--allow=$NAMESPACE=*"
  logins=$(client_logins)
  chart_keeps_sessions chart-host-network.yaml "$1" "--allow=$NAMESPACE=*"
  check "every pod that went has logged out" is "$logins" client_logins
  returning_to_stock
}
