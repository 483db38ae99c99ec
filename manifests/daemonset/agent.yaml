# Stock Consul client agents. Put your own in their place if you have them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: consul-client
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: consul-client
spec:
  selector:
    matchLabels: {app: consul, component: client}
  template:
    metadata:
      labels: {app: consul, component: client}
    spec:
      serviceAccountName: consul-client
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 100
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: data
          emptyDir: {}
      containers:
        - name: consul
          image: hashicorp/consul:1.13.9 # match your servers
          args:
            - consul
            - agent
            - -retry-join=consul-server # your servers; also in sidecar.yaml
            - -datacenter=dc1
            - -node=$(NODE)
            - -advertise=$(POD_IP)
            - -bind=0.0.0.0
            - -client=0.0.0.0
            - -data-dir=/consul/data
            - -node-meta=pod-name:$(POD_NAME)
            - -node-meta=host-ip:$(HOST_IP)
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: CONSUL_DISABLE_PERM_MGMT, value: "true"}
          ports:
            - {name: http, containerPort: 8500, hostPort: 8500}
            - {name: serflan-tcp, containerPort: 8301}
            - {name: serflan-udp, containerPort: 8301, protocol: UDP}
            - {name: dns-tcp, containerPort: 8600}
            - {name: dns-udp, containerPort: 8600, protocol: UDP}
          # Local on purpose: a probe that needs a leader turns every node unready at once.
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 100Mi}
            limits: {cpu: 100m, memory: 100Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /consul/data}
