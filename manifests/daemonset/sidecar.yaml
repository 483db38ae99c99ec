# A patch that adds the sidecar and the start gate to a client DaemonSet.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: consul-client
spec:
  template:
    spec:
      volumes:
        - name: tender-state
          emptyDir: {}
        # Give each set of clients on a node a folder of its own.
        - name: tender-registrations
          hostPath: {path: /var/lib/consul-tender/consul/consul-client, type: DirectoryOrCreate}
        # With ACLs, create this Secret: see docs/security.md. `fleet` finds it through the volume's name.
        - name: consul-tender-health-token
          secret: {secretName: consul-tender-health, optional: true}
      initContainers:
        # Opens that folder to the sidecar's group, 1000 here. Not needed if the agent runs as root.
        - name: tender-registrations
          image: hashicorp/consul:1.13.9 # kustomization.yaml puts the agent's here
          command: [/bin/sh, -c, 'chgrp 1000 "$0" && chmod 1771 "$0"; exit 0', /consul/registrations]
          resources:
            requests: {cpu: 100m, memory: 100Mi}
            limits: {cpu: 100m, memory: 100Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 1000
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tender-registrations, mountPath: /consul/registrations}
      containers:
        - name: consul
          # Holds the agent until the sidecar has settled its node ID and prepared its files, for 20 s at most.
          # After SIGTERM, ends the container as soon as the agent has closed its port, a second before the agent would.
          command:
            - /bin/sh
            - -c
            - |
              trap 'exit 0' TERM
              echo held >/consul/data/tender-gate
              i=0
              until [ -e /consul/tender/go ] || [ $i -ge 1000 ]; do i=$((i+1)); sleep 0.02; done
              echo passed >/consul/data/tender-gate
              docker-entrypoint.sh "$@" &
              agent=$!
              for signal in HUP INT USR1; do trap "kill -$signal $agent" $signal; done
              trap 'kill $agent; while [ -e /proc/$agent ] && [ ! -e /consul/tender/closed ]; do sleep 0.02; done; exit 0' TERM
              until wait $agent; code=$?; [ ! -e /proc/$agent ]; do :; done
              exit $code
            - gate
          volumeMounts:
            - {name: tender-state, mountPath: /consul/tender, readOnly: true}
            - {name: tender-registrations, mountPath: /consul/registrations}
        - name: consul-tender
          image: consul-tender
          args: [run]
          env:
            - {name: TENDER_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: TENDER_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TENDER_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: TENDER_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: TENDER_DATA_DIR, value: /consul/data}
            - {name: TENDER_STATE_DIR, value: /consul/tender}
            - {name: TENDER_REGISTRATIONS_DIR, value: /consul/registrations}
            - {name: TENDER_JOURNAL_NAMESPACE, value: $(TENDER_POD_NAMESPACE)-tender}
            - {name: TENDER_FOLLOW_PODS, value: "true"}
            - {name: TENDER_CONSUL_SERVERS, value: consul-server} # your servers
            - {name: TENDER_HEALTH_TOKEN_FILE, value: /consul/tender-health/token}
          ports:
            - {name: tender-health, containerPort: 8590} # add hostPort to reach it on the node
          livenessProbe:
            httpGet: {path: /livez, port: tender-health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: tender-health}
            periodSeconds: 2
            timeoutSeconds: 2
          # Equal, as the agent's are, so that the pod stays in the Guaranteed class.
          resources:
            requests: {cpu: 100m, memory: 32Mi}
            limits: {cpu: 100m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /consul/data}
            - {name: tender-state, mountPath: /consul/tender}
            - {name: tender-registrations, mountPath: /consul/registrations}
            - {name: consul-tender-health-token, mountPath: /consul/tender-health, readOnly: true}
