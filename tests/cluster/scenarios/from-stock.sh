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

from_stock() {
  local servers on=(--set tender.enabled=true --set "tender.allow=$NAMESPACE=*")
  wait_for 180 "the stock clients to register" on_every_node node_registered
  client_template >"$WORK/stock-template.json"
  servers=$(server_containers)

  lab_helm upgrade consul "$(package_chart)" --reuse-values "${on[@]}"
  rolled_out
  wait_until_in_step
  on_every_node register_and_save kept
  roll_back

  write_post_renderer "$WORK/post-renderer"
  HELM=helm3 our_chart "${on[@]}" --post-renderer "$WORK/post-renderer/run"
  rolled_out
  check "the journals have outlasted stock" on_every_node in_catalog kept
  on_every_node deregister_and_save kept
  HELM=helm3 roll_back
  check "no server has restarted" is "$servers" server_containers
}
