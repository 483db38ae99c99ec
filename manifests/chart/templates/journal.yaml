{{- if .Values.tender.journal }}
{{- $namespace := .Values.tender.journalNamespace | default (printf "%s-tender" .Release.Namespace) }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "tender.journalNamespace must not be Consul's own: every client could read all of its Secrets" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels: {{- include "tender.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: consul-tender
  namespace: {{ $namespace | quote }}
  labels: {{- include "tender.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: consul-tender
  namespace: {{ $namespace | quote }}
  labels: {{- include "tender.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: consul-tender
subjects:
  - kind: ServiceAccount
    name: {{ .Values.tender.serviceAccount | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
