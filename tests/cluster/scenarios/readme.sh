# shellcheck shell=bash
# A secured stock release gets the sidecar by the README's commands, read from that page. Only the image is built otherwise.
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"

# Stands where HashiCorp's repository would.
serve_chart() { # FOLDER
  helm package "$CONSUL_CHART" --destination "$1" >/dev/null
  helm repo index "$1"
  timeout 120 busybox httpd -f -p 127.0.0.1:8879 -h "$1" >/dev/null 2>&1 &
  REPOSITORY_SERVER=$!
  export CONSUL_CHART_REPOSITORY=http://127.0.0.1:8879
  wait_for 10 "the repository" curl -fsS --noproxy '*' "$CONSUL_CHART_REPOSITORY/index.yaml"
}

from_stock() {
  local folder=$WORK/readme servers install
  wait_for 180 "the stock clients to register" on_every_node node_registered
  on_every_node register own
  servers=$(server_pods)
  rm -rf "$folder" && mkdir "$folder" && cd "$folder" || return
  ln -s "$ROOT/scripts" .
  serve_chart "$folder/repository"
  export IMAGE=$SIDECAR_IMAGE PATH=$WORK/images:$PATH
  install=$(commands README.md VERSION=)

  check "values that have gone missing are refused" not bash -ec "${install/--reuse-values/}"
  note "$(bash -ec "$install" | grep 'is installed from')"
  kill "$REPOSITORY_SERVER"
  check "the services have come through" on_every_node passes own
  on_every_node deregister own
  wait_until_in_step
  check "no server is replaced" is "$servers" server_pods
  wait_for 60 "every sidecar to be ready" is "3 nodes: 3 ready." "$WORK/images/consul-tender" fleet
  returning_to_stock
}
