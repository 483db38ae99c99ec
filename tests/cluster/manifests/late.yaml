# An application that registers itself once, DELAY seconds after it starts to serve, and exits if no agent answers.
apiVersion: apps/v1
kind: Deployment
metadata: {name: late}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 2}
  selector:
    matchLabels: {app: late}
  template:
    metadata:
      labels: {app: late}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: late
          image: localhost/consul:lab
          command:
            - sh
            - -ec
            - |
              httpd -p 8080
              sleep "$DELAY"
              curl -fsS -m 2 -X PUT "http://$HOST_IP:8500/v1/agent/service/register" -d "{\"Name\": \"late\",
                \"ID\": \"$HOSTNAME\", \"Address\": \"$POD_IP\", \"Port\": 8080, \"Check\": {\"TCP\": \"$POD_IP:8080\", \"Interval\": \"1s\"}}"
              exec sleep 86400
          env:
            - {name: DELAY, value: "0"}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          lifecycle:
            preStop:
              exec:
                command: [sh, -c, 'curl -sS -m 1 -X PUT "http://$HOST_IP:8500/v1/agent/service/deregister/$HOSTNAME"']
