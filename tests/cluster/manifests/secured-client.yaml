# A patch of manifests/daemonset for the `secured` scenario: HTTPS only, a login, and one node.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: consul-client}
spec:
  template:
    spec:
      nodeSelector: {consul-tender-test/secured: here}
      volumes: [{name: secrets, secret: {secretName: consul}}]
      containers:
        - name: consul
          resources: null
          ports: [{$patch: replace}, {name: http, containerPort: 8501}]
          volumeMounts: [{name: secrets, mountPath: /secrets}]
        - name: consul-tender
          env:
            - {name: CONSUL_HTTP_ADDR, value: "https://127.0.0.1:8501"}
            - {name: CONSUL_CACERT, value: /secrets/ca.crt}
            - {name: TENDER_LOGIN_AUTH_METHOD, value: kubernetes}
            - {name: TENDER_ALLOW, value: consul-tender-test=web*}
            - {name: TENDER_JOURNAL_NAMESPACE, value: ""}
          volumeMounts: [{name: secrets, mountPath: /secrets}]
