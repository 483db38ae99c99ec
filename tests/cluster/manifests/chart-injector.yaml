# Turns on the chart's injector and endpoints controller, after chart-values.yaml.
global:
  imageEnvoy: localhost/consul:lab
connectInject:
  enabled: true
  # One, beside the servers, so that the scenarios know where the controller is and never stop its node.
  replicas: 1
  nodeSelector: "consul-tender-test/servers: here"
  # The default CPU limits slow each start by seconds.
  resources: null
  initContainer: {resources: {requests: {cpu: 10m}, limits: {cpu: "2"}}}
