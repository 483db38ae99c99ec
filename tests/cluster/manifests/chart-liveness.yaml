# After chart-values.yaml. Charts before 1.7.4 ignore it. On its own, this probe would kill an agent that the gate holds.
client:
  livenessProbe: {tcpSocket: {port: 8500}, periodSeconds: 1, failureThreshold: 5}
