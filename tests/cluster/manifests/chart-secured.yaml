# Everything that the chart can secure by itself, after chart-injector.yaml.
global:
  tls: {enabled: true, enableAutoEncrypt: true}
  acls: {manageSystemACLs: true, resources: null}
  gossipEncryption: {autoGenerate: true}
server:
  # Consul 1.14 and later refuse the TLS gRPC port that chart 0.49 gives the servers. Only peering uses it.
  extraConfig: '{"ports": {"grpc": -1}}'
