# The tests' own values for the official chart.
global:
  name: consul
  image: localhost/consul:lab
  imageK8S: localhost/consul:lab
client:
  enabled: true
  resources: null # the default CPU limit slows each start by seconds
server:
  replicas: 3
  storage: 1Gi
  resources: null
  affinity: null
  nodeSelector: "consul-tender-test/servers: here"
  # Not leaving is the default before chart 1.0. Servers that leave shrink the quorum, and keep their leader.
  # Consul 1.14 and later cannot start with the gRPC port that chart 0.49 gives the servers, and no test uses it.
  extraConfig: '{"leave_on_terminate": false, "ports": {"grpc": -1}}'
connectInject:
  enabled: false # see chart-injector.yaml
ui:
  enabled: false # Consul 1.7 does not know ui_config
