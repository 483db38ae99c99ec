# shellcheck shell=bash
# The real control plane of consul-k8s 0.x: the injector, the endpoints controller, connect-init and the chart's jobs.
# A scenario asks for it with `export CONTROL_PLANE=plain`, or `=secured` for auto-encrypt and ACLs.
# With `=secured-stock` it gets the same without the sidecar, and adds that itself.

# Sets CONTROL_PLANE, which is empty for scenarios that need none.
choose_control_plane() { # SCENARIO...
  local scenario wanted variable
  CONTROL_PLANE=$(control_plane_of "$1")
  for scenario; do
    wanted=$(control_plane_of "$scenario")
    [[ $wanted == "$CONTROL_PLANE" ]] || die "$1 and $scenario need different installations; run them separately"
  done
  [[ -n $CONTROL_PLANE ]] || return 0
  for variable in CONSUL_CHART CONSUL_K8S_BIN CONSUL_BIN; do
    [[ -e ${!variable:-} ]] ||
      die "$1 needs the real control plane, but $variable names no file; see docs/contributing/testing.md"
  done
  [[ $* != *callers* || -x ${ENVOY_BIN:-} ]] || die "ENVOY_BIN must name an envoy program"
  [[ $* != *from-0.2* || -d ${OLD_RELEASE:-} ]] || die "OLD_RELEASE must name a checkout of version 0.2.0"
}
control_plane_of() { sed -n 's/^export CONTROL_PLANE=//p' "$HERE/scenarios/$1.sh"; } # SCENARIO

# shellcheck disable=SC2120 # scenarios pass arguments
secured_chart() { # [HELM_ARGUMENT...]: the values at the head of docs/security.md
  our_chart --wait --set tender.enabled=true --set "tender.allow=$NAMESPACE=*" "$@"
}

install_control_plane() {
  CHART_VALUES+=("$HERE/manifests/chart-injector.yaml")
  [[ $CONTROL_PLANE == plain ]] || CHART_VALUES+=("$HERE/manifests/chart-secured.yaml")
  case $CONTROL_PLANE in
    plain) deploy_sidecar "$SIDECAR_IMAGE" "--allow=$NAMESPACE=*" ;;
    secured) secured_chart ;;
    secured-stock) kube apply --filename "$HERE/manifests/web.yaml" >/dev/null && deploy_stock ;;
  esac
  if [[ $CONTROL_PLANE != plain ]]; then
    export CONSUL_SCHEME=https CONSUL_PORT=8501 ROOT_TOKEN
    ROOT_TOKEN=$(api "namespaces/$NAMESPACE/secrets/consul-bootstrap-acl-token" | jq -er '.data.token | @base64d')
  fi
  restore_servers
}

mesh_app() { # NAME REPLICAS [NODE]: injected pods on that node, or else spread over the nodes
  kube apply --filename - >/dev/null <<END
{apiVersion: v1, kind: ServiceAccount, metadata: {name: $1, labels: {app: $1}}}
---
apiVersion: v1
kind: Service
metadata: {name: $1, labels: {app: $1}}
spec: {selector: {app: $1}, ports: [{port: 80, targetPort: http}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: $1, labels: {app: $1}}
spec:
  replicas: $2
  selector: {matchLabels: {app: $1}}
  template:
    metadata:
      labels: {app: $1}
      annotations: {consul.hashicorp.com/connect-inject: "true"}
    spec:
      nodeName: "${3:-}"
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule,
           labelSelector: {matchLabels: {app: $1}}}
      serviceAccountName: $1
      terminationGracePeriodSeconds: 1
      containers:
        - {name: app, image: "localhost/consul:lab", command: [httpd, -f, -p, "8080"],
           ports: [{name: http, containerPort: 8080}]}
END
}

remove_mesh_apps() { # NAME...
  local name
  for name; do kube delete deployment,service,serviceaccount --selector "app=$name" >/dev/null; done
}

controller_log() { kube logs deployment/consul-connect-injector -c sidecar-injector "$@"; } # [KUBECTL_ARGUMENT...]

# Only what the controller sends to the agents: its watches and the injector's webhook keep their speed.
throttle_controller() { # RATE, as tc writes it
  controller_tc "qdisc add dev eth0 root handle 1: htb
    class add dev eth0 parent 1: classid 1:1 htb rate $1 burst 1 cburst 1 quantum 1500
    filter add dev eth0 parent 1: protocol ip u32 match ip dport $CONSUL_PORT 0xffff flowid 1:1"
}
release_controller() { controller_tc "qdisc delete dev eth0 root"; }

controller_tc() { # COMMANDS: for the node's own tc, in the controller's network
  local pid
  pid=$(container_pids "${NODES[0]}" component=connect-injector sidecar-injector)
  node_shell "${NODES[0]}" "echo '$1' | nsenter -t 1 -m /usr/bin/nsenter -t $pid -n /usr/sbin/tc -batch -"
}
