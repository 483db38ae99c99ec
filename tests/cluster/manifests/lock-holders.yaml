# One node's members of two Vault clusters and two Patroni clusters.
# vault-tuned uses the servers' address, and patroni-tuned ties its session to no check.
apiVersion: v1
kind: Pod
metadata: {name: holders-$NODE, labels: {part-of: callers}}
spec:
  nodeName: $NODE
  terminationGracePeriodSeconds: 1
  containers:
    - name: vault
      image: localhost/callers:lab
      envFrom: &secret [{secretRef: {name: callers}}]
      env: &addresses
        - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      args: [vault, "8200", "$(HOST_IP)", $(AGENT_CA)]
      command: &vault
        - sh
        - -ec
        - |
          echo "$3" >/tmp/ca
          cat >/tmp/vault.hcl <<END
          disable_mlock = true
          api_addr = "http://$POD_IP:$1"
          listener "tcp" { address = "$POD_IP:$1", tls_disable = true }
          storage "consul" {
            address = "$2:8501", scheme = "https", tls_ca_file = "/tmp/ca", token = "$TOKEN", path = "$0", service = "$0"
          }
          END
          exec vault server -config /tmp/vault.hcl
    - name: vault-tuned
      image: localhost/callers:lab
      envFrom: *secret
      env: *addresses
      args: [vault-tuned, "8300", consul-server.$NAMESPACE.svc, $(SERVER_CA)]
      command: *vault
    - name: patroni
      image: localhost/callers:lab
      envFrom: *secret
      env: *addresses
      args: [patroni, "8008", "5432", ""]
      command: &patroni
        - sh
        - -ec
        - |
          echo "$AGENT_CA" >/tmp/ca
          cat >/tmp/patroni.yaml <<END
          scope: $0
          name: $NODE
          consul: {host: "$HOST_IP:8501", scheme: https, verify: true, cacert: /tmp/ca, token: $TOKEN, register_service: true, $3}
          restapi: {listen: "$POD_IP:$1", connect_address: "$POD_IP:$1"}
          bootstrap: {dcs: {}, initdb: [no-sync]}
          postgresql:
            listen: $POD_IP:$2
            connect_address: $POD_IP:$2
            data_dir: /tmp/data
            use_pg_rewind: true
            authentication: {superuser: {username: postgres}, replication: {username: replicator}}
            pg_hba: [host all all all trust, host replication all all trust]
            basebackup: {checkpoint: fast}
            parameters: {unix_socket_directories: "", fsync: "off"}
          END
          exec python -m patroni /tmp/patroni.yaml
    - name: patroni-tuned
      image: localhost/callers:lab
      envFrom: *secret
      env: *addresses
      args: [patroni-tuned, "8009", "5433", "checks: []"]
      command: *patroni
