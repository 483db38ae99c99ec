# Lets real Envoy reach the agents, after chart-secured.yaml.
global:
  imageEnvoy: localhost/callers:lab
client:
  # Chart 0.49 opens 8502 as the plain gRPC port, and points Envoy at it with TLS. From Consul 1.14 on, that takes a port of its own.
  extraConfig: '{"addresses": {"grpc": "unix:///tmp/grpc"}, "ports": {"grpc_tls": 8502}}'
connectInject:
  transparentProxy: {defaultEnabled: false} # the images have no iptables
