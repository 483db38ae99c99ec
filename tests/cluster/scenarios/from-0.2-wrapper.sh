# shellcheck shell=bash
# A secured release of version 0.2's chart, which took HashiCorp's values under `consul:`, moves to this chart.
export CONTROL_PLANE=secured-stock
# shellcheck source=tests/cluster/upgrades.sh
. "$HERE/upgrades.sh"

from_stock() {
  helm get values consul --namespace "$NAMESPACE" --output json | jq '{consul: .}' >"$WORK/with-tender.json"
  lab_helm upgrade consul "$("$OLD_RELEASE/scripts/chart" --image "$OLD_IMAGE" --output "$WORK" "$CONSUL_CHART")" \
    --values "$WORK/with-tender.json" --set "tender.enabled=true,tender.allow=$NAMESPACE=*,tender.policyJob.enabled=true"
  upgrade_as_the_changelog_says 'helm get values'
}
