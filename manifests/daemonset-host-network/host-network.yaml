- {op: add, path: /spec/template/spec/hostNetwork, value: true}
- {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}

- {op: test, path: /spec/template/spec/containers/0/name, value: consul}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: -hcl=leave_on_terminate=false}
# Holds the agent until the sidecar has chosen whether it leaves, for 7 s at most.
- op: add
  path: /spec/template/spec/containers/0/lifecycle
  value:
    preStop:
      exec:
        command:
          - /bin/sh
          - -c
          - |
            echo stopping >/consul/data/tender-gate
            i=0
            until [ -e /consul/tender/stop ] || [ $i -ge 140 ]; do i=$((i+1)); sleep 0.05; done

- {op: test, path: /spec/template/spec/containers/1/name, value: consul-tender}
- {op: add, path: /spec/template/spec/containers/1/env/-, value: {name: TENDER_LEAVE, value: with-node}}
