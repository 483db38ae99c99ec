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
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # Both for --mesh, and the first for --services:
  # - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  # - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: consul-tender
  labels: {app.kubernetes.io/name: consul-tender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: consul-tender}
subjects:
  - {kind: ServiceAccount, name: consul-client}
---
# The journal's namespace: the agents' own, plus "-tender".
apiVersion: v1
kind: Namespace
metadata:
  name: consul-tender # the journal's
  labels: {app.kubernetes.io/name: consul-tender}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: journal
  namespace: consul-tender # the journal's
  labels: {app.kubernetes.io/name: consul-tender}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: journal
  namespace: consul-tender # the journal's
  labels: {app.kubernetes.io/name: consul-tender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: journal}
subjects:
  - {kind: ServiceAccount, name: consul-client, namespace: consul}
