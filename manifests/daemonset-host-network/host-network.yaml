- {op: add, path: /spec/template/spec/hostNetwork, value: true}
- {op: add, path: /spec/template/spec/dnsPolicy, value: ClusterFirstWithHostNet}

- {op: test, path: /spec/template/spec/containers/0/name, value: consul}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: -hcl=leave_on_terminate=false}
# Holds the agent until the sidecar has chosen whether it leaves. After 5 s with no word, SIGINT makes it leave.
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
            until [ -e /consul/tender/stop ] || [ $i -ge 100 ]; do i=$((i+1)); sleep 0.05; done
            if [ ! -e /consul/tender/stop ] && grep -qs consul /proc/1/cmdline; then kill -INT 1 && sleep 5; fi
