{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if and $context.healthSecret (not $context.tender.healthTokenSecret) }}
{{- $stored := dig "data" "token" "" (lookup "v1" "Secret" .Release.Namespace $context.healthSecret) }}
# With ACLs, the sidecars' health port names services and pods only to a caller who presents this token.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $context.healthSecret }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
data:
  token: {{ $stored | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
