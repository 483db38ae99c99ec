# Servers for manifests/daemonset, named and labelled as the official chart's are.
apiVersion: v1
kind: Service
metadata: {name: consul-server}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: consul, component: server}
  ports: [{name: serflan, port: 8301}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: consul-server}
spec:
  serviceName: consul-server
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: consul, component: server}
  template:
    metadata:
      labels: {app: consul, component: server}
    spec:
      nodeSelector: {consul-tender-test/servers: here}
      containers:
        - name: consul
          image: localhost/consul:lab
          args: [consul, agent, -server, -bootstrap-expect=3, -retry-join=consul-server, -client=0.0.0.0,
                 -advertise=$(POD_IP), -data-dir=/consul/data]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          volumeMounts: [{name: data, mountPath: /consul/data}]
          readinessProbe:
            exec: {command: [sh, -c, "curl -s http://127.0.0.1:8500/v1/status/leader | grep -q :8300"]}
            periodSeconds: 3
            timeoutSeconds: 5
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
