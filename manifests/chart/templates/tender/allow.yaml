{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if $context.tender.enabled }}
# The sidecars read these rules again when they change, so no client pod is replaced for them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $context.objectName }}-allow
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
data:
  rules: {{ $context.tender.allow | default (list "*=*") | join "\n" | quote }}
{{- end }}
