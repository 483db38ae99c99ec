# After chart-values.yaml.
client:
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
