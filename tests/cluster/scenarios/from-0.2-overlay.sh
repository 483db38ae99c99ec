# shellcheck shell=bash
# A secured release of HashiCorp's chart with version 0.2's overlay, and the second release beside it, move to this chart.
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"

from_stock() {
  helm get values consul --namespace "$NAMESPACE" --output yaml >"$WORK/my-values.yaml"
  "$WORK/images/consul-tender-old" values --values "$WORK/my-values.yaml" --image "$OLD_IMAGE" -- "--allow=$NAMESPACE=*" \
    >"$WORK/overlay.yaml" 2>/dev/null
  lab_helm upgrade --install consul-tender "$OLD_RELEASE/manifests/chart" --values "$WORK/overlay.yaml"
  grant_policy consul-k8s-component-auth-method
  chart_stock --values "$WORK/overlay.yaml"
  echo "tender: {enabled: true, allow: ['$NAMESPACE=*']}" >>"$WORK/my-values.yaml"
  upgrade_as_the_changelog_says 'helm upgrade consul .* -f my-values.yaml'
}
