# One node's application: in the mesh as mesh-$NODE, and self-registered as app-$NODE. It calls both names of $NEXT.
{apiVersion: v1, kind: ServiceAccount, metadata: {name: mesh-$NODE, labels: {part-of: callers}}}
---
apiVersion: v1
kind: Service
metadata: {name: mesh-$NODE, labels: {part-of: callers}}
spec: {selector: {app: mesh-$NODE}, ports: [{port: 8080}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: caller-$NODE
  labels: {app: mesh-$NODE, part-of: callers}
  annotations:
    consul.hashicorp.com/connect-inject: "true"
    consul.hashicorp.com/connect-service-upstreams: mesh-$NEXT:9000
spec:
  nodeName: $NODE
  serviceAccountName: mesh-$NODE
  terminationGracePeriodSeconds: 1
  dnsPolicy: None
  dnsConfig: {nameservers: [$CONSUL_DNS]}
  containers:
    - name: caller
      image: localhost/callers:lab
      ports: [{containerPort: 8080}]
      envFrom: [{secretRef: {name: callers}}]
      env:
        - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
      command:
        - sh
        - -ec
        - |
          echo "$AGENT_CA" | keytool -importcert -noprompt -keystore /tmp/trust -storepass public
          printf 'networkaddress.cache%s.ttl=0\n' '' .negative >/tmp/no-cache
          exec java -Xmx128m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC \
            -Djavax.net.ssl.trustStore=/tmp/trust -Djavax.net.ssl.trustStorePassword=public \
            -Djava.security.properties=/tmp/no-cache -Djava.net.preferIPv4Stack=true \
            -jar /opt/application.jar --spring.application.name=app-$NODE --callee=app-$NEXT \
            --spring.cloud.consul.scheme=https --spring.cloud.consul.host="$HOST_IP" --spring.cloud.consul.port=8501 \
            --spring.cloud.consul.discovery.acl-token="$TOKEN" --spring.cloud.consul.discovery.prefer-ip-address=true \
            --spring.cloud.consul.discovery.query-passing=true --spring.cloud.consul.discovery.health-check-path=/hello \
            --spring.cloud.consul.discovery.catalog-services-watch.enabled=false
