# A pod as consul-k8s's webhook leaves it. Its init container waits for what connect-init waits for.
apiVersion: v1
kind: Service
metadata: {name: meshed}
spec:
  selector: {app: meshed}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: v1
kind: Pod
metadata:
  name: app
  labels:
    app: meshed
    consul.hashicorp.com/connect-inject-managed-by: consul-k8s-endpoints-controller
  annotations:
    consul.hashicorp.com/connect-inject-status: injected
    consul.hashicorp.com/connect-service-port: http
    consul.hashicorp.com/transparent-proxy: "false" # newer than this Consul
spec:
  terminationGracePeriodSeconds: 0
  initContainers:
    - name: connect-init
      image: localhost/consul:lab
      env:
        - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
      command:
        - sh
        - -c
        - |
          entries() {
            curl -fsSG "http://$HOST_IP:8500/v1/agent/services" --data-urlencode 'filter=Meta["pod-name"] == "app"' |
              grep -o '"k8s-namespace"' | wc -l
          }
          until [ "`entries`" = 2 ]; do sleep 1; done
  containers:
    - {name: app, image: "localhost/consul:lab", command: [httpd, -f, -p, "8080"], ports: [{name: http, containerPort: 8080}]}
    - {name: envoy-sidecar, image: "localhost/consul:lab", command: [httpd, -f, -p, "20000"]}
