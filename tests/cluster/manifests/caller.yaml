# Looks each node's service up at a Consul server and calls it, over and over. It logs a line for each call.
apiVersion: v1
kind: Pod
metadata: {name: caller}
spec:
  terminationGracePeriodSeconds: 0
  containers:
    - name: caller
      image: localhost/consul:lab
      env:
        - {name: TOKEN, valueFrom: {secretKeyRef: {name: consul-bootstrap-acl-token, key: token}}}
      command:
        - sh
        - -c
        - |
          lookup() { curl -fsk -m 2 -H "X-Consul-Token: $TOKEN" "https://consul-server:8501/v1/$1"; }
          services=$(lookup catalog/services | grep -o 'app-[^"]*')
          while sleep 0.1; do
            for service in $services; do
              address=$(lookup "health/service/$service?passing" | grep -o '"Service":{.*' | grep -o '"Address":"[^"]*' | sed -n '1s/.*"//p')
              if [ -n "$address" ] && curl -s -m 1 -o /dev/null "$address:8080"; then echo "ok $service"; else echo "failed $service"; fi
            done
          done
