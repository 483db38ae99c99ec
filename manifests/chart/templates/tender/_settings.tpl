{{/*
Our values in their clean form, as JSON. A null or an empty text is no value, and `--set-string` the same as `--set`.
The defaults are here too, because `helm upgrade --reuse-values` ignores the new chart's values.yaml.
*/}}
{{- define "tender.settings" }}
  {{- $tender := dict }}
  {{- range $key, $value := .Values.tender }}
    {{- if not (or (kindIs "invalid" $value) (eq (toString $value) "")) }}{{ $_ := set $tender $key (deepCopy $value) }}{{ end }}
  {{- end }}
  {{- /* Only here is an empty text a value: it turns the node's disk off. */}}
  {{- $hostPath := get (.Values.tender | default dict) "hostPath" }}
  {{- if and (hasKey (.Values.tender | default dict) "hostPath") (kindIs "string" $hostPath) }}
    {{- $_ := set $tender "hostPath" (trim $hostPath) }}
  {{- end }}
  {{- range list "tokenSecret" "policyJob" "monitoring" }}
    {{- $_ := set $tender . (get $tender . | default dict) }}
  {{- end }}
  {{- $job := $tender.policyJob }}
  {{- $_ := set $job "tokenSecret" ($job.tokenSecret | default dict) }}

  {{- include "tender.switches" (list $tender true "journal" "createJournalNamespace" "followPods" "autoscalerEviction" "admissionPolicy") }}
  {{- include "tender.switches" (list $tender false "enabled" "observe" "acceptLoss" "services" "agentService" "hostPort" "nodeCondition" "startupTaint" "readinessGate") }}
  {{- include "tender.switches" (list $tender.monitoring false "podMonitor" "alerts" "dashboard") }}
  {{- if not (kindIs "invalid" $job.enabled) }}{{ include "tender.switches" (list $job false "enabled") }}{{ end }}
  {{- range keys (pick $tender "mesh" "bridge") }}{{ include "tender.switches" (list $tender false .) }}{{ end }}
  {{- /* YAML reads a bare `off` as false. */}}
  {{- if eq (toString $tender.nodeId) "false" }}{{ $_ := set $tender "nodeId" "off" }}{{ end }}
  {{- range $key, $word := pick $tender "hide" "nodeId" "readiness" "leave" "logFormat" "logLevel" }}
    {{- $_ := set $tender $key (toString $word | trim | lower) }}
  {{- end }}

  {{- include "tender.lists" (list $tender "allow" "podLabels" "nodeLabels" "noRepair" "servers") }}
  {{- include "tender.lists" (list $job "servicePrefixes") }}
  {{- $_ := set $tender "image" ($tender.image | default "" | trim | default (index .Chart.Annotations "consul-tender/image")) }}
  {{- toJson $tender }}
{{- end }}

{{/* Makes each key a boolean. Takes: (list DICT DEFAULT KEY...). */}}
{{- define "tender.switches" }}
  {{- $section := index . 0 }}
  {{- $default := index . 1 }}
  {{- range slice . 2 }}
    {{- $text := toString (get $section .) }}
    {{- $_ := set $section . (or (eq $text "true") (and $default (ne $text "false"))) }}
  {{- end }}
{{- end }}

{{/* Makes each key a list of words, whether it was a list or a text with commas. Takes: (list DICT KEY...). */}}
{{- define "tender.lists" }}
  {{- $section := first . }}
  {{- range rest . }}
    {{- $words := list }}
    {{- range regexSplit "[,\n]" (join "," (get $section . | default list)) -1 }}
      {{- $words = append $words (trim .) }}
    {{- end }}
    {{- $_ := set $section . (compact $words) }}
  {{- end }}
{{- end }}

{{/* A duration in Go's form, where a bare number is seconds. */}}
{{- define "tender.duration" }}
  {{- regexReplaceAll "^([0-9.]+)$" (toString . | nospace | lower) "${1}s" }}
{{- end }}

{{- define "tender.milliseconds" }}
  {{- $start := now }}
  {{- ((mustDateModify (include "tender.duration" .) $start).Sub $start).Milliseconds }}
{{- end }}
