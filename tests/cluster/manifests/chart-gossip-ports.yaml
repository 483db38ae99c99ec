# After chart-values.yaml.
client:
  exposeGossipPorts: true
