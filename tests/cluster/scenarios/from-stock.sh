# shellcheck shell=bash
# A secured stock release gets the sidecar and is rolled back: with Helm 4 and --reuse-values, and then with Helm 3,
# the same values files and Kustomize as the post-renderer, as in Flux.
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"

roll_back() {
  lab_helm rollback consul
  await_rollout daemonset/consul-client
  check "the clients are stock again" diff "$WORK/stock-template.json" <(client_template)
  check "no permission is left" is "" sidecar_roles clusterroles,clusterrolebindings
  wait_for 120 "the stock clients to register" on_every_node node_registered
}

write_post_renderer() { # FOLDER
  mkdir -p "$1"
  echo 'resources: [release.yaml]' >"$1/kustomization.yaml"
  printf '#!/bin/sh\ncat >%s/release.yaml && kubectl kustomize %s\n' "$1" "$1" >"$1/run"
  chmod +x "$1/run"
}

# Another pod calls the health port: with no credentials, and then as the chart's PodMonitor tells Prometheus to.
names_need_the_health_token() { # NODE
  local web url path secret key token
  web=$(pod_name app=web "$1") url=http://$(client "$1" .status.podIP):8590
  kube exec "$web" -- curl -fsS "$url/readyz" >/dev/null
  for path in status metrics; do
    kube exec "$web" -- curl -fsS "$url/$path" >"$WORK/public-$path"
    check "/$path names no service or pod to a stranger" not grep -E "web-admin|$web" "$WORK/public-$path"
  done
  read -r secret key < <(helm template consul "$(package_chart)" --namespace "$NAMESPACE" --show-only templates/tender/monitoring.yaml \
    --values <(helm get values consul --namespace "$NAMESPACE" --output yaml) --set tender.monitoring.podMonitor=true |
    sed -n 's/.*credentials: {name: "\(.*\)", key: \(.*\)}/\1 \2/p')
  token=$(api "namespaces/$NAMESPACE/secrets/$secret" | jq -er --arg key "$key" '.data[$key] | @base64d')
  check "the PodMonitor's token gets the names" \
    says "$(kube exec "$web" -- curl -fsS --header "Authorization: Bearer $token" "$url/metrics")" web-admin
  check "status in the sidecar's container finds a service" \
    says "$(kube exec "$(client_name "$1")" -c consul-tender -- consul-tender status web-admin)" "$web"
  wait_for 60 "fleet to reach every sidecar" is "3 nodes: 3 ready." "$WORK/images/consul-tender" fleet
  check "fleet finds a service" says "$("$WORK/images/consul-tender" fleet web-admin)" "$web"
}

from_stock() {
  local servers on=(--set tender.enabled=true --set "tender.allow=$NAMESPACE=*")
  wait_for 180 "the stock clients to register" on_every_node node_registered
  await_rollout deployment/consul-connect-injector
  mesh_app shop 1
  await_rollout deployment/shop
  client_template >"$WORK/stock-template.json"
  servers=$(server_containers)

  lab_helm upgrade consul "$(package_chart)" --reuse-values "${on[@]}"
  rolled_out
  wait_until_in_step
  names_need_the_health_token "$1"
  remove_mesh_apps shop
  roll_back
  on_every_node register carried

  write_post_renderer "$WORK/post-renderer"
  HELM=helm3 our_chart "${on[@]}" --post-renderer "$WORK/post-renderer/run"
  rolled_out
  check "what the stock agents held has come through" on_every_node in_catalog carried
  on_every_node deregister carried
  HELM=helm3 roll_back
  check "no server has restarted" is "$servers" server_containers
}
