# shellcheck shell=bash
# Most of the official chart's TLS and ACL settings need programs that the lab lacks. So each combination is
# rendered with the sidecar, and the API server judges the client DaemonSet, mounts included, in a dry run.
export ONE_NODE=yes
export FLAVOURS=chart

TLS='tls: {enabled: true}'
AUTO_ENCRYPT='tls: {enabled: true, enableAutoEncrypt: true}'
ACLS='acls: {manageSystemACLs: true}'
VAULT='tls: {enabled: true, enableAutoEncrypt: true, caCert: {secretName: ca}},
  secretsBackend: {vault: {enabled: true, consulClientRole: a, consulServerRole: b, consulCARole: c}}'
EXTERNAL='server: {enabled: false}, client: {enabled: true, join: [servers.example]},
  externalServers: {enabled: true, hosts: [servers.example], k8sAuthMethodHost: "https://api.example"}'

with_sidecar() {
  local values=$WORK/variant.yaml chart variant client='client: {enabled: true}'
  chart=$(package_chart)
  for variant in "global: {$TLS}, $client" "global: {$AUTO_ENCRYPT}, $client" "global: {$ACLS}, $client" \
    "global: {$TLS, $ACLS}, $client" "global: {$AUTO_ENCRYPT, $ACLS}, $client" \
    "global: {$VAULT}, $client, server: {serverCert: {secretName: s}}" "global: {$AUTO_ENCRYPT, $ACLS}, $EXTERNAL"; do
    echo "{$variant}" >"$values"
    helm template variant "$chart" --namespace "$NAMESPACE" --values "$values" --set 'tender.enabled=true,tender.allow=*=*' \
      --show-only templates/client-daemonset.yaml >"$WORK/variant-daemonset.yaml"
    check "the API server takes {$variant}" kube apply --dry-run=server --filename "$WORK/variant-daemonset.yaml"
    if [[ $variant == *manageSystemACLs* ]]; then
      check "the agent alone logs in through HashiCorp's auth method" \
        is 1 grep -c variant-consul-k8s-component-auth-method "$WORK/variant-daemonset.yaml"
      check "the sidecar has its own" grep -q "value: variant-consul-tender-dc1" "$WORK/variant-daemonset.yaml"
    fi
  done
}
