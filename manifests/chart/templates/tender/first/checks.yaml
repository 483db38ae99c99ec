{{- /*
Emits nothing. Helm renders the deepest folder first, so our checks speak before a template of HashiCorp's can trip over
the same values. After --reuse-values from version 0.2, for example, all of HashiCorp's defaults are missing.
*/}}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if and $context.tender.enabled (not (include "tender.running.isPatched" $context)) }}
  {{- include "tender.check.takeover" $context }}
{{- end }}
