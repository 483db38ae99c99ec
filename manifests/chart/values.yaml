# `consul-tender values` prints these for your release, in the same file as the
# overlay for the official chart. Each chart ignores the other's keys.
tender:
  # The service account of the Consul client pods, in this release's namespace.
  serviceAccount: consul-consul-client
