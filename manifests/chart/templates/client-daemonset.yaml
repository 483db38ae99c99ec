{{- /* scripts/chart has renamed HashiCorp's template of this name, so that Helm emits its DaemonSet only through here. */}}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- $stock := include (print .Template.BasePath "/_client-daemonset.yaml") . }}
{{- if $context.tender.enabled }}
  {{- $daemonSet := fromYaml $stock }}
  {{- with $daemonSet.Error }}{{ fail (printf "with these values, HashiCorp's client DaemonSet is not YAML: %s" .) }}{{ end }}
  {{- include "tender.pod" (set $context "pod" $daemonSet.spec.template) }}
  {{- if $context.tender.acceptLoss }}{{ include "tender.acceptLossOnce" (list $context $daemonSet) }}{{ end }}
  {{- toYaml $daemonSet }}
{{- else }}
  {{- $stock }}
{{- end }}
