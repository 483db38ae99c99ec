# shellcheck shell=bash
# The steps of docs/services.md, from the real catalog sync to the sidecars and back, while a caller watches.
export CONTROL_PLANE=plain
export FLAVOURS=chart

SYNCED=site-$NAMESPACE

instances() { server "health/service/$SYNCED?passing&tag=k8s" | jq -r "[.[] | $1] | unique | length"; } # FILTER
addresses() { instances .Service.Address; }
on_sync_node() { instances 'select(.Node.Node == "k8s-sync").Service.ID'; }
on_own_nodes() { instances 'select(.Node.Node != "k8s-sync").Service.ID'; }

watch_addresses() {
  while [[ -e $WORK/watching ]]; do addresses || true; sleep 0.1; done >"$WORK/addresses"
}

upgrade() { # SYNC SERVICES [HELM_ARGUMENT...]
  our_chart --set tender.enabled=true --set "tender.allow=$NAMESPACE=*" --set "tender.services=$2" \
    --set "syncCatalog.enabled=$1,syncCatalog.default=false,syncCatalog.toK8S=false" "${@:3}"
  await_rollout daemonset/consul-client
}

with_sidecar() {
  local watcher
  kube apply --filename "$HERE/manifests/web.yaml" >/dev/null
  kube create service clusterip site --tcp 80:8080 --dry-run=client --output json |
    jq '.spec.selector.app = "web" | .metadata.annotations["consul.hashicorp.com/service-sync"] = "true"' |
    kube apply --filename - >/dev/null
  upgrade true false
  wait_for 180 "catalog sync to register the pods" is 3 on_sync_node
  touch "$WORK/watching"
  watch_addresses &
  watcher=$!

  kube exec "$(client_name "$1")" -c consul-tender -- consul-tender doctor --services >"$WORK/doctor" || true
  check "doctor finds nothing that would be lost" grep -qE '^ok +catalog-sync .* 3 instances' "$WORK/doctor"
  upgrade true true
  check "the sidecars have every pod" is 3 on_own_nodes
  upgrade false true
  wait_for 120 "catalog sync to stop" is "" kube get pods --selector component=sync-catalog --output name
  consul_http consul-server-0 catalog/deregister --request PUT --data '{"Node": "k8s-sync"}' >/dev/null
  holds_for 5 "only the sidecars list the pods" is 0 on_sync_node

  upgrade true true
  wait_for 180 "catalog sync to register the pods again" is 3 on_sync_node
  upgrade true false --set tender.acceptLoss=true
  check "the sidecars list none" is 0 on_own_nodes

  rm "$WORK/watching"
  wait "$watcher"
  note "$(wc -l <"$WORK/addresses") looks at ?passing"
  check "the caller always had all three addresses" is 3 sort -u "$WORK/addresses"
  kube delete service/site daemonset/web >/dev/null
  upgrade false false
  wait_until_in_step
}
