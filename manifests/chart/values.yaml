
# The consul-tender sidecar. Everything above is HashiCorp's.
tender:
  # Add the sidecar to the client pods. False gives HashiCorp's chart as it is.
  enabled: false

  # The sidecar's image, if not the one that the chart was packaged with. Pull secrets go in global.imagePullSecrets.
  image: ""
  # Always, IfNotPresent or Never. Null follows global.imagePullPolicy.
  imagePullPolicy: null
  # Empty gives 32Mi and 100m, as both requests and limits.
  resources: {}

  # --- Services. Null leaves a setting at the sidecar's default: see docs/reference/flags.md.

  # Write nothing to Consul, and list in /status what would be done.
  observe: false
  # Which namespaces may register which names, such as ["shop=web-*"]. Empty allows all, and is refused with ACLs.
  # A change replaces no pod.
  allow: []
  # The directory of each node under which the agent's registrations outlive its pod, in NAMESPACE/RELEASE.
  # Null means /var/lib/consul-tender, and on OpenShift none. "" means none, which leaves them to the journal.
  hostPath: null
  # Where the node's disk does not have the registrations, carry them to the next pod in a Secret for each node.
  journal: true
  # Where those Secrets go. Empty means the release's namespace plus "-tender". It must hold nothing else.
  journalNamespace: ""
  # False if you make that namespace yourself. The chart never deletes it.
  createJournalNamespace: true
  # Hide a self-registered service when its pod terminates, and deregister it afterwards. Needs hostPath or the journal.
  followPods: true
  # How to hide an instance: critical (the default) or deregister.
  hide: null
  # Let a rollout go on although it loses services: its settings drop them, or a stock node cannot be saved.
  acceptLoss: false
  # Register the pods that agent-based consul-k8s has injected. Null follows connectInject before chart 1.0, and is false since.
  mesh: null
  # Keep a node's services in the catalog while its client pod is replaced. Null means true, with hostPath or the journal.
  bridge: null
  # Labels of the pod, and of its Node, to copy to its services' meta, such as [topology.kubernetes.io/zone].
  podLabels: []
  nodeLabels: []

  # --- Kubernetes Services, registered as catalog sync would. Null takes the value named from syncCatalog.

  # Register each node's pods of the Services that catalog sync would take.
  services: false
  # default: take every Service that does not opt out. That is true unless you set one of the two.
  servicesDefault: null
  # consulPrefix
  servicesPrefix: null
  # addK8SNamespaceSuffix
  servicesNamespaceSuffix: null
  # k8sTag
  servicesTag: null
  # k8sAllowNamespaces
  servicesAllowNamespaces: null
  # k8sDenyNamespaces
  servicesDenyNamespaces: null
  # syncClusterIPServices
  servicesClusterIP: null
  # nodePortSyncType: ExternalFirst, ExternalOnly, InternalOnly, or none for no NodePort Services.
  servicesNodePort: null
  # syncLoadBalancerEndpoints
  servicesLoadBalancer: null

  # --- Start, readiness, repairs and the leave.

  # reuse (the default), clear or off.
  nodeId: null
  # strict (the default) or advisory.
  readiness: null
  # How long a new pod waits for its node's services. The default is 60s.
  readyTimeout: null
  # Repairs to report but never make: takeover, restart-agent, rejoin, catalog.
  noRepair: []
  # auto (the default): the agent leaves, unless the next pod can take its place at once. with-node: it also stays
  # for a next pod that has an image to pull. Or always, or never. See docs/locks.md.
  leave: null
  # How long the agent has to begin its own leave. The default is 3s.
  leaveAfter: null
  # The longest time from SIGTERM to exit. The default is 8s. The pod's grace period grows with it.
  leaveTimeout: null
  # The Consul servers' host names. Needed only if client.join names none, as with cloud auto-join.
  servers: []

  # --- ACLs. With global.acls.manageSystemACLs the sidecar logs in by itself, unless you set one of these.

  # A Kubernetes auth method of Consul's, to log in through.
  authMethod: ""
  # A Secret in the release's namespace with a fixed token.
  tokenSecret:
    name: ""
    key: token
  # Your own Secret, with the key `token`, for callers of the health port. Empty makes a random one where ACLs are on.
  healthTokenSecret: ""

  # A Job that creates the sidecar's policy, role, binding rule and auth method in Consul.
  policyJob:
    # Null means true with global.acls.manageSystemACLs, unless tokenSecret above is set.
    enabled: null
    # Let the policy register only names that begin with one of these. Empty allows any name.
    servicePrefixes: []
    # A token with acl:write. Empty means the bootstrap token, or else the replication token, of HashiCorp's chart.
    tokenSecret:
      name: ""
      key: token

  # --- Nodes that come and go. See docs/nodes.md.

  # Keep the condition ConsulReady on each Node.
  nodeCondition: false
  # Remove the taint consul-tender/not-ready, which your node pool sets, once Consul is ready on the node.
  startupTaint: false
  # Open a pod's readiness gate consul-tender/registered once its services pass in the catalog.
  readinessGate: false
  # From Kubernetes 1.30, keep each sidecar's writes to its own Node, pods and journal.
  admissionPolicy: true
  # Have the cluster autoscaler evict the client pod of an empty node, so that the agent leaves.
  autoscalerEviction: true
  # How long Consul lists a node that vanished without leaving, such as 15m. Null keeps Consul's 72h.
  reconnectTimeout: null
  # Make the Service NAME-agent, which leads each pod to the agent on its own node without host ports.
  agentService: false

  # --- The health port, the log and monitoring.

  # Also serve the health port, 8590, on each node's own address.
  hostPort: false
  # text (the default) or json.
  logFormat: null
  # error, warn, info (the default) or debug.
  logLevel: null
  # The first two need the Prometheus Operator's resource types.
  monitoring:
    podMonitor: false
    alerts: false
    dashboard: false
    # For all three: whatever your Prometheus and Grafana select them by.
    labels: {}

  # --- Anything else for the sidecar's container.

  # Flags that have no value above.
  extraArgs: []
  # Variables, as in a container's `env`. One with the name of a variable that the chart sets replaces it.
  extraEnv: []
  # As in a container's `volumeMounts`. An entry NAME of client.extraVolumes is the volume userconfig-NAME.
  extraVolumeMounts: []
