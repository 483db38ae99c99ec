{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if $context.tender.enabled }}
{{- /* Cluster-wide objects carry the namespace, so that two Consul releases can each have theirs. */}}
{{- $name := printf "%s-%s" $context.objectName .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
rules:
  # Each sidecar asks only for its own node's pods, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Optional: conditions and repairs, on the pods that they concern.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- $handsOver := or $context.keepsRegistrations $context.withNode }}
  {{- if or $handsOver (and $context.tender.bridge (not $context.tender.observe)) $context.tender.services $context.tender.nodeLabels $context.tender.nodeCondition $context.tender.startupTaint }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- end }}
  {{- /* In one role with the Node, so that an uninstall or a rollback takes both at once, and the agent then leaves. */}}
  {{- if $handsOver }}
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  {{- end }}
  {{- if or $context.mesh $context.tender.services }}
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  {{- end }}
  {{- if $context.mesh }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
  {{- range $key, $resource := dict "nodeCondition" "nodes/status" "startupTaint" "nodes" "readinessGate" "pods/status" }}
  {{- if get $context.tender $key }}
  - apiGroups: [""]
    resources: [{{ $resource }}]
    verbs: [patch]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $context.name }}-client
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
