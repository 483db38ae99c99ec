# One server for the `secured` scenario. Its service account reviews the tokens of those who log in.
apiVersion: v1
kind: ServiceAccount
metadata: {name: consul-server}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: consul-tender-secured-reviewer}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: consul-tender-secured-reviewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: consul-tender-secured-reviewer}
subjects: [{kind: ServiceAccount, name: consul-server, namespace: consul-tender-secured}]
---
apiVersion: v1
kind: Service
metadata: {name: consul-server}
spec:
  clusterIP: None
  selector: {component: server}
---
apiVersion: v1
kind: Pod
metadata:
  name: consul-server-0
  labels: {app: consul, component: server}
spec:
  serviceAccountName: consul-server
  terminationGracePeriodSeconds: 0
  volumes: [{name: secrets, secret: {secretName: consul}}]
  containers:
    - name: consul
      image: localhost/consul:lab
      args: [consul, agent, -server, -bootstrap, -client=0.0.0.0, -advertise=$(POD_IP), -data-dir=/consul/data,
             -config-file=/secrets/config.json]
      env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      volumeMounts: [{name: secrets, mountPath: /secrets}]
