# shellcheck shell=bash
# An injected pod starts with no endpoints controller, and outlives its node's client pod.

app() { pods app=meshed | jq -er "first | $1"; } # FILTER
proxy_passes() { server "health/connect/meshed?passing" | jq -e 'length == 1' >/dev/null; }

with_sidecar() {
  local node
  roll_out --mesh
  kube apply --filename "$HERE/manifests/mesh.yaml" >/dev/null
  wait_for 120 "the pod to leave init" app .ready
  wait_for 60 "its proxy to pass" proxy_passes

  node=$(app .spec.nodeName)
  delete_client "$node"
  wait_for 120 "the new client" node_registered "$node"
  check "the proxy is back by the time it is Ready" in_catalog "$node" app-meshed-sidecar-proxy

  kube delete --filename "$HERE/manifests/mesh.yaml" >/dev/null
  wait_until_in_step
}
