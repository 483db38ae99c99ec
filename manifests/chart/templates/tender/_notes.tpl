{{/* What Helm prints after HashiCorp's own notes. Takes the root context. */}}
{{- define "tender.notes" }}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
Consul is installed from version {{ $context.version }} of HashiCorp's chart
{{- if $context.tender.enabled }}, with the consul-tender sidecar. To follow the client pods:

  consul-tender fleet --namespace {{ .Release.Namespace }} --wait 4h

Or, with kubectl alone:

  kubectl --namespace {{ .Release.Namespace }} rollout status daemonset/{{ $context.name }}-client
  kubectl --namespace {{ .Release.Namespace }} exec daemonset/{{ $context.name }}-client -c consul-tender -- consul-tender status
{{ include "tender.warnings" $context }}
{{- else }}. The consul-tender sidecar is off: set tender.enabled to add it.
{{- end }}
{{- end }}
