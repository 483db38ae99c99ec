{{/* What the pods of our Jobs share. They follow the values of the ACL Job of HashiCorp's chart. */}}

{{/* Takes: (list CONTEXT COMPONENT). */}}
{{- define "tender.job.metadata" -}}
{{- $context := first . }}
{{- $global := $context.values.global }}
{{- $labels := dict "app.kubernetes.io/name" "consul-tender" "app.kubernetes.io/component" (last .) }}
{{- $annotations := tpl ($global.acls.annotations | default "{}") $context.root | fromYaml -}}
labels: {{- merge $labels ($global.extraLabels | default dict) | toYaml | nindent 2 }}
annotations: {{- set $annotations "consul.hashicorp.com/connect-inject" "false" | toYaml | nindent 2 }}
{{- end }}

{{- define "tender.job.placement" }}
{{- range $key, $text := pick .values.global.acls "nodeSelector" "tolerations" }}
{{- with $text }}
{{ $key }}: {{- tpl . $.root | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
