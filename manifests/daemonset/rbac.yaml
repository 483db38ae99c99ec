apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: consul-tender
  labels: {app.kubernetes.io/name: consul-tender}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Optional: conditions and repairs, on the pods that they concern.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: consul-tender
  labels: {app.kubernetes.io/name: consul-tender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: consul-tender}
subjects:
  - {kind: ServiceAccount, name: consul-client}
