# shellcheck shell=bash
# A secured stock release is surveyed, gets the sidecar and a new team, and goes back to stock, under a caller that counts
# its failures. The commands are read from the manual.
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"

as_documented() { PATH=$WORK/images:$PATH bash -ec "$(commands "$@")" 2>&1; } # FILE FIRST_WORDS

register_app() { register "$1" "app-$1"; } # NODE
app_passes() { passes "$1" "app-$1"; }     # NODE

has_called() { says "$(kube logs caller)" "ok app-"; }

under_a_caller() { # WHAT COMMAND...
  kube apply --filename "$HERE/manifests/caller.yaml" >/dev/null
  wait_for 60 "a call to work" has_called
  "${@:2}"
  note "$1: $(kube logs caller | awk '{ failed += $1 == "failed" } END { print failed " of " NR " calls failed" }')"
  kube delete pod caller >/dev/null
}

restart_stock() {
  local node
  for node in "${NODES[@]}"; do replace_client "$node"; done
}

survey() { # NODE
  local report session
  session=$(agent "$1" session/create --request PUT --data '{"Name": "Vault Lock"}' | jq -er .ID)
  report=$(as_documented docs/install.md 'consul-tender survey')
  check "the survey finds the lock" says "$report" "$1  Vault Lock"
  RULES=$(tender survey --json | jq -r '.allow | join(",")')
  check "it has the mesh's, the annotated and the self-registered names" \
    is "$(printf "$NAMESPACE=%s," "${NODES[@]/#/app-}" shop web web-admin)" echo "$RULES,"
  agent "$1" "session/destroy/$session" --request PUT >/dev/null

  report=$(POD=$(client_name "$1") CONSUL_HTTP_TOKEN=$ROOT_TOKEN as_documented docs/reference/commands.md 'kubectl port-forward')
  check "doctor reaches a stock agent" says "$report" "the catalog agrees with the agent"
}

fleet_is_ready() { says "$(tender fleet)" "3 nodes: 3 ready."; }

try_it() { # NODE
  local clients
  clients=$(client_containers)
  grant_policy consul-k8s-component-auth-method --observe
  check "the sidecar is tried" says "$(as_documented docs/install.md 'consul-tender policy --kubernetes')" "3 of 3 stock nodes observed"
  wait_for 60 "fleet to find it ready" fleet_is_ready
  check "no pod is replaced" is "$clients" client_containers
  kubectl delete clusterrole,clusterrolebinding "consul-tender-$NAMESPACE" >/dev/null
  policy_in_a_pod --revoke
}

upgrade() { lab_helm upgrade consul "$CHART" --reuse-values --set tender.enabled=true "$@"; } # [HELM_ARGUMENT...]

a_loss_stops_the_upgrade() {
  local clients output
  clients=$(client_containers)
  output=$(upgrade --set "tender.allow=$NAMESPACE=web" 2>&1) && die "an upgrade that would lose a service has gone on"
  check "Helm says why" says "$output" "would not come back after a rollout: --allow does not let"
  check "no pod is replaced" is "$clients" client_containers
  check "the hook has left no right" is "" kubectl get clusterrolebindings,rolebindings --all-namespaces \
    --selector app.kubernetes.io/name=consul-tender --output name
}

stock_node() { pods component=client | jq -er '[.[] | select(.spec.containers | length == 1)] | select(length == 1)[0].spec.nodeName'; }

first_rollout() {
  local last
  upgrade --set "tender.allow={$RULES,$NAMESPACE=late}"
  POLL=0.2 wait_for 180 "one stock pod to be left" stock_node
  last=$(stock_node)
  register "$last" late
  check "fleet follows the rollout" says "$(as_documented docs/install.md 'consul-tender fleet')" "The rollout is done"
  check "what came during the rollout is there" passes "$last" late
  deregister "$last" late
}

roles_of() { server acl/tokens | jq -c --arg of "$1" '[.[] | select(.Description | contains($of)) | [.Roles[].Name, (.ExpirationTime != null)]] | unique'; } # COMPONENT

a_new_team() { # NODE
  local clients
  clients=$(client_containers)
  kube annotate pod "$(pod_name app=web "$1")" --overwrite consul-tender/service=web,new-team >/dev/null
  wait_for 30 "the name to be refused" reports "$1" InvalidPod
  upgrade --set "tender.allow={$RULES,$NAMESPACE=new-*}"
  # The kubelet updates a pod's volumes at once when the pod changes, and otherwise within a minute or two.
  kube annotate pod "$(client_name "$1")" sync=now >/dev/null
  wait_for 150 "the new team" passes "$1" ".*_new-team"
  check "no pod is replaced" is "$clients" client_containers
  kube annotate pod "$(pod_name app=web "$1")" --overwrite consul-tender/service=web,web-admin >/dev/null
}

way_out() {
  # The manual's `consul` is the one in a server's pod.
  # shellcheck disable=SC2317 # the manual's commands call it
  consul() { kubectl -n "$NAMESPACE" exec --stdin consul-server-0 -- env "CONSUL_HTTP_TOKEN=$ROOT_TOKEN" consul "$@"; }
  export -f consul
  export NAMESPACE
  as_documented docs/uninstall.md 'consul-tender policy | consul' >/dev/null
  as_documented docs/uninstall.md 'KEPT=' >/dev/null
}

from_stock() {
  local servers clients
  export CHART RULES
  CHART=$(package_chart)
  wait_for 180 "the stock clients to register" on_every_node node_registered
  await_rollout deployment/consul-connect-injector
  mesh_app shop 1
  await_rollout deployment/shop
  servers=$(server_containers)

  on_every_node register_app
  under_a_caller "a stock rollout" restart_stock
  check "it has lost the services" not app_passes "$1"
  on_every_node register_app
  wait_for 60 "the controller to register the mesh again" has_the_mesh
  survey "$1"
  try_it "$1"
  a_loss_stops_the_upgrade

  under_a_caller "the first rollout" first_rollout
  check "it has lost nothing" on_every_node app_passes
  check "the agents' tokens have only their own role" is '[["consul-client-acl-role",false]]' roles_of '"client"'
  check "the sidecars' logins expire" says "$(roles_of '"consul-tender"')" '["consul-tender-dc1",true]'
  a_new_team "$1"

  under_a_caller "the way out" way_out
  clients=$(client_containers)
  lab_helm upgrade consul "$CONSUL_CHART" --reuse-values
  policy_in_a_pod --revoke --name consul-tender-dc1
  check "HashiCorp's chart replaces no pod" is "$clients" client_containers
  check "no pod has the sidecar" not has_sidecar "$1"
  check "no permission is left" is "" sidecar_roles clusterroles,clusterrolebindings
  check "no login is left" is "[]" roles_of '"consul-tender"'
  wait_for 30 "the self-registered services to pass" on_every_node app_passes
  check "the annotated pods are still listed" on_every_node passes ".*_web-admin"
  kube delete daemonset web >/dev/null
  wait_for 60 "the catalog to see the pods go" not app_passes "$1"
  wait_for 60 "the annotated pods to fail too" not passes "$1" ".*_web-admin"
  check "no server has restarted" is "$servers" server_containers

  remove_mesh_apps shop
  kube apply --filename "$HERE/manifests/web.yaml" >/dev/null
  returning_to_stock
}

has_the_mesh() { server catalog/services | jq -e .shop >/dev/null; }
