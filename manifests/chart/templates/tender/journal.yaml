{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if and $context.tender.enabled $context.tender.journal }}
{{- $namespace := $context.journalNamespace }}
{{- /* A journal is named after its node alone, so two sets of clients would restore each other's services. */}}
{{- range (lookup "rbac.authorization.k8s.io/v1" "RoleBinding" $namespace "").items }}
  {{- $isForJournals := eq (dig "labels" "app.kubernetes.io/name" "" .metadata) "consul-tender" }}
  {{- if and $isForJournals (ne (include "tender.owner" .metadata) (printf "%s/%s" $.Release.Namespace $.Release.Name)) }}
    {{- range .subjects }}
      {{- if or (ne .name (printf "%s-client" $context.name)) (ne (toString .namespace) $.Release.Namespace) }}
        {{- fail (printf "tender.journalNamespace: %s holds the journals of other clients, %s/%s. Choose another" $namespace .namespace .name) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $context.objectName }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, update]
  {{- if $context.registrationsDir }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $context.objectName }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $context.objectName }}
subjects:
  - kind: ServiceAccount
    name: {{ $context.name }}-client
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
