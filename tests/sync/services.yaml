# Each is a Service with two pods, which have the ports http (8080), admin (9090) and dns (5353, UDP).
# `with` has catalog sync's annotations, without "consul.hashicorp.com/service-". `spec` and `pod` are merged into the defaults.
# `differs` is what `doctor` must say of it, where the sidecar is not to register what sync does.
plain: {}
opted-in: {with: {sync: "true"}}
opted-in-as-go-spells-it: {with: {sync: "T"}}
opted-out: {with: {sync: "false"}}
opted-out-by-zero: {with: {sync: "0"}}
renamed: {with: {name: Shop_v2.x}}
renamed-with-spaces: {with: {name: " spaced\n"}}
tags: {with: {tags: "a, b ,,c"}}
tags-escaped: {with: {tags: 'a\,b,c\,\,d'}}
tags-repeated: {with: {tags: "k8s,a,a"}}
tags-empty: {with: {tags: ""}}
meta: {with: {meta-team: " shop ", meta-managed-by: helm, meta-pod-name: x, meta-empty: ""}}
meta-over-syncs-own: {with: {meta-external-source: mine, meta-external-k8s-ref-name: lost}}
weight: {with: {weight: "5"}}
numbered-target: {spec: {ports: [{port: 80, targetPort: 7000}]}}
no-target: {spec: {ports: [{port: 7001}]}}
named-port: {spec: {ports: [{name: web, port: 80, targetPort: admin}]}}
udp: {spec: {ports: [{name: dns, port: 53, targetPort: dns, protocol: UDP}]}}
wrong-protocol: {spec: {ports: [{name: dns, port: 53, targetPort: dns}]}}
target-absent: {spec: {ports: [{port: 80, targetPort: grpc}]}}
one-target-absent: {spec: {ports: [{name: a, port: 80, targetPort: grpc}, {name: b, port: 81, targetPort: http}]}}
port-by-name: {with: {port: ops}, spec: {ports: &two [{name: web, port: 80, targetPort: http}, {name: ops, port: 90, targetPort: admin}]}}
port-by-first-name: {with: {port: web}, spec: {ports: *two}}
port-by-number: {with: {port: "1234"}, spec: {ports: *two}}
port-in-hex: {with: {port: "0x50"}}
port-zero: {with: {port: "0"}}
headless: {spec: {clusterIP: None}}
headless-without-ports: {with: {port: "80"}, spec: {clusterIP: None, ports: null}}
unready: {ready: false}
publishes-unready: {ready: false, spec: {publishNotReadyAddresses: true}}
two-labels: {spec: {selector: {tier: a}}, pod: {metadata: {labels: {tier: a}}}}
other-label: {spec: {selector: {tier: a}}, pod: {metadata: {labels: {tier: b}}}}
host-network: {pod: {spec: {hostNetwork: true}}}
node-port: {spec: {type: NodePort}}
node-port-first-of-two: {spec: {type: NodePort, ports: *two}}
node-port-by-name: {with: {port: ops, tags: a, meta-k: v}, spec: {type: NodePort, ports: *two}}
node-port-by-number: {with: {port: "443"}, spec: {type: NodePort}}
external-name: {spec: {type: ExternalName, externalName: db.example}}
no-selector: {spec: {selector: null}}

external-ips: {spec: {externalIPs: [203.0.113.9]}, differs: has external IPs}
load-balancer: {spec: {type: LoadBalancer}, ingress: 203.0.113.10, mayDiffer: is of type LoadBalancer}
unknown-port: {with: {port: grpc}, differs: no port named}
mesh: {pod: {metadata: {annotations: {consul.hashicorp.com/connect-inject-status: injected}}}, differs: mesh pod}
elsewhere: {pod: {spec: {nodeName: no-agent}}, differs: "no agent is named after its node, no-agent"}
# Kubernetes sorts the ports of the Endpoints by a hash, and sync takes the first. So it takes the second of one of these.
two-ports: {spec: {ports: *two}, mayDiffer: would have the port}
two-ports-reversed: {spec: {ports: [{name: ops, port: 90, targetPort: admin}, {name: web, port: 80, targetPort: http}]}, mayDiffer: would have the port}
