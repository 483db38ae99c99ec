# Sees its node's processes, so that a scenario can signal one container's or enter its network.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-shell}
spec:
  selector:
    matchLabels: {app: node-shell}
  template:
    metadata:
      labels: {app: node-shell}
    spec:
      hostPID: true
      terminationGracePeriodSeconds: 0
      containers:
        - {name: shell, image: "localhost/consul:lab", command: [sleep, "86400"], securityContext: {privileged: true}}
