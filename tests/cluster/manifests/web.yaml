# An application on every node, with two services in each pod.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        consul-tender/service: web,web-admin
        consul-tender/port: http,http
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: web
          image: localhost/consul:lab
          command: [httpd, -f, -p, "8080"]
          ports: [{name: http, containerPort: 8080}]
          env:
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 1}
