# shellcheck shell=bash
# Installing Consul and the sidecar in each way that the manual gives. The clients and servers have the same names in all.

if [[ -z ${CONSUL_CHART:-} ]]; then FLAVOUR=daemonset; else FLAVOUR=chart; fi
SIDECAR_IMAGE=localhost/consul-tender:lab
CHART_VALUES=("$HERE/manifests/chart-values.yaml")

deploy_stock() { "${FLAVOUR}_stock"; }
deploy_sidecar() { "${FLAVOUR}_sidecar" "$@"; } # IMAGE [SIDECAR_FLAG...]
remove_permissions() { "${FLAVOUR}_remove_permissions"; }

prepare_nodes() {
  mapfile -t NODES < <(api nodes | jq -r '.items[] | select(.spec.taints | not).metadata.name')
  ((${#NODES[@]} == 3)) || die "the scenarios need three schedulable nodes, not ${#NODES[@]}"
  kubectl create namespace "$NAMESPACE" >/dev/null
  # All on one node, so that another can die without an election.
  kubectl label node "${NODES[0]}" --overwrite consul-tender-test/servers=here >/dev/null
  kube apply --filename "$HERE/manifests/node-shell.yaml" >/dev/null
  await_rollout daemonset/node-shell
}

install_stock() {
  kube apply --filename "$HERE/manifests/web.yaml" >/dev/null
  deploy_stock
  restore_servers
  await_rollout daemonset/web
  wait_for 180 "the clients to register" on_every_node node_registered
}

lab_helm() { "${HELM:-helm}" --namespace "$NAMESPACE" "$@" >/dev/null; }

chart_stock() { # [HELM_ARGUMENT...]
  lab_helm upgrade --install consul "$CONSUL_CHART" --timeout 10m "${CHART_VALUES[@]/#/--values=}" "$@"
}

package_chart() { "$ROOT/scripts/chart" --image "$SIDECAR_IMAGE" --output "$WORK" "$CONSUL_CHART"; }

our_chart() { # [HELM_ARGUMENT...]
  CONSUL_CHART=$(package_chart) chart_stock ${UPDATE_STRATEGY:+--set-string "client.updateStrategy=type: $UPDATE_STRATEGY"} "$@"
}

# The flag --a-b=c is the value tender.aB.
chart_sidecar() {
  local flag name settings=()
  for flag in "${@:2}"; do
    [[ $flag == *=* ]] || flag+='=true'
    name=$(sed -E 's/^--//; s/=.*//; s/-(.)/\u\1/g' <<<"$flag")
    settings+=(--set "tender.$name=${flag#*=}")
  done
  our_chart --set tender.enabled=true --set "tender.image=$1" "${settings[@]}"
}

chart_remove_permissions() { :; } # they went with the sidecar

kustomize() { # RESOURCE NAMESPACE SIDECAR_IMAGE [JSON_PATCH_OPERATION...]
  local folder=$WORK/kustomize operation
  mkdir -p "$folder"
  # The agent's CPU limit goes for the same reason as in chart-values.yaml.
  cat >"$folder/kustomization.yaml" <<END
namespace: $2
resources: [$1]
images:
  - {name: hashicorp/consul, newName: localhost/consul, newTag: lab}
  - {name: consul-tender, newName: ${3%:*}, newTag: ${3##*:}}
patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: remove, path: /spec/template/spec/containers/0/resources}
END
  for operation in "${@:4}"; do echo "      - $operation"; done >>"$folder/kustomization.yaml"
  kubectl kustomize --load-restrictor LoadRestrictionsNone "$folder" >"$folder.yaml"
  # The steps of docs/install.md.
  if grep -q 'name: consul-tender$' "$folder.yaml"; then
    kubectl apply --filename "$folder.yaml" --selector app.kubernetes.io/name=consul-tender >/dev/null
    "$WORK/images/consul-tender" attach <"$folder.yaml" >"$folder.log" 2>&1 || { cat "$folder.log" >&2 && return 1; }
  fi
  kubectl apply --filename "$folder.yaml" >/dev/null
}

daemonset_stock() {
  kube apply --filename "$HERE/manifests/servers.yaml" >/dev/null
  kustomize ../../../manifests/daemonset/agent.yaml "$NAMESPACE" "$SIDECAR_IMAGE"
}

daemonset_sidecar() {
  local flag operations=()
  for flag in "${@:2}"; do
    operations+=("{op: add, path: /spec/template/spec/containers/1/args/-, value: '$flag'}")
  done
  [[ -z ${UPDATE_STRATEGY:-} ]] || operations+=("{op: add, path: /spec/updateStrategy, value: {type: $UPDATE_STRATEGY}}")
  # The edits that docs/install.md asks for.
  rm -rf "$WORK"/daemonset*
  cp -r "$ROOT"/manifests/daemonset* "$WORK"
  sed -i -e "s/namespace: consul}/namespace: $NAMESPACE}/" -e "s/consul-tender # the journal's/$NAMESPACE-tender/" \
    "$WORK"/daemonset/*.yaml
  [[ " $* " != *" --mesh "* ]] || sed -i 's/# - {apiGroups/- {apiGroups/' "$WORK/daemonset/rbac.yaml"
  kustomize "../${VARIANT:-daemonset}" "" "$1" "${operations[@]}"
}

daemonset_remove_permissions() { kubectl delete --filename "$WORK/daemonset/rbac.yaml" >/dev/null; }

sidecar_roles() { # KINDS
  kubectl get "$1" --selector app.kubernetes.io/name=consul-tender --output name
}
