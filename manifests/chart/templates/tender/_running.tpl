{{/* What the release runs now. Helm knows it only in an upgrade; under `helm template` all of these are empty. */}}

{{/* The client DaemonSet, as JSON. */}}
{{- define "tender.running.clients" }}
  {{- with lookup "apps/v1" "DaemonSet" .root.Release.Namespace (printf "%s-client" .name) }}{{ toJson .spec }}{{ end }}
{{- end }}

{{- define "tender.running.hasSidecar" }}
  {{- if contains "TENDER_STATE_DIR" (include "tender.running.clients" .) }}true{{ end }}
{{- end }}

{{/* Not empty if a client pod runs with a sidecar, or else without one. Takes: (list CONTEXT WITH_SIDECAR). */}}
{{- define "tender.running.hasPod" }}
  {{- $context := first . }}
  {{- if include "tender.running.clients" $context }}
    {{- range (lookup "v1" "Pod" $context.root.Release.Namespace "").items }}
      {{- $names := list }}
      {{- range .spec.containers }}{{ $names = append $names .name }}{{ end }}
      {{- $owner := first (.metadata.ownerReferences | default (list dict)) }}
      {{- $isClient := and (eq (toString $owner.name) (printf "%s-client" $context.name)) (eq (toString .status.phase) "Running") }}
      {{- if and $isClient (eq (has "consul-tender" $names) (last $)) }}true{{ end }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Not empty if this upgrade begins with the hook that attaches the sidecar. An observer would bring nothing back. */}}
{{- define "tender.attaches" }}
  {{- if and .tender.enabled (not .tender.observe) }}{{ include "tender.running.hasPod" (list . false) }}{{ end }}
{{- end }}

{{/* Not empty if this chart made the client pods. Those of version 0.2 have the sidecar, but not this volume. */}}
{{- define "tender.running.isPatched" }}
  {{- if contains `"name":"tender-state"` (include "tender.running.clients" .) }}true{{ end }}
{{- end }}

{{/* The Helm release that an object belongs to, as NAMESPACE/NAME, or empty. Takes the object's metadata. */}}
{{- define "tender.owner" -}}
{{ with dig "annotations" "meta.helm.sh/release-name" "" . }}{{ get $.annotations "meta.helm.sh/release-namespace" }}/{{ . }}{{ end }}
{{- end }}

{{/* Empty if the sidecars keep no journal. */}}
{{- define "tender.running.journalNamespace" }}
  {{- $clients := include "tender.running.clients" . }}
  {{- if contains "TENDER_JOURNAL_NAMESPACE" $clients }}
    {{- $flag := regexFind `--journal-namespace(=|",")[-a-z0-9]+` $clients }}
    {{- regexReplaceAll `.*[="]` $flag "" | default (printf "%s-tender" .root.Release.Namespace) }}
  {{- end }}
{{- end }}

{{/*
The upgrade that moves a release to this chart must leave Consul as it is. If it would not, the values have gone missing, or this
package holds another version of HashiCorp's chart than the release has.
*/}}
{{- define "tender.check.takeover" }}
  {{- $cure := printf "Give Helm all your values or --reuse-values, and check that the release has version %s of HashiCorp's chart. If you mean that change, make it in an upgrade of its own" .version }}
  {{- range $kind, $file := dict "StatefulSet" "server-statefulset.yaml" "DaemonSet" "_client-daemonset.yaml" }}
    {{- range (lookup "apps/v1" $kind $.root.Release.Namespace "").items }}
      {{- $labels := .spec.template.metadata.labels }}
      {{- if and (eq (toString $labels.release) $.root.Release.Name) (has $labels.component (list "server" "client")) }}
        {{- $running := include "tender.essentials" . | fromYaml }}
        {{- $next := include (printf "%s/%s" $.root.Template.BasePath $file) $.root | fromYaml }}
        {{- if $next.spec }}{{ $next = include "tender.essentials" $next | fromYaml }}{{ end }}
        {{- range $what := list "name" "image tag" "replicas" "command" "configuration" }}
          {{- if ne (toString (get $running $what)) (toString (get $next $what)) }}
            {{- fail (printf "besides adding the sidecar, this upgrade would change the %s of the %s %s. %s" $what $kind $running.name $cure) }}
          {{- end }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{/*
--reuse-values keeps tender.acceptLoss, which would release the brake in every later rollout. So the DaemonSet notes which
pods it was set for, and once those have rolled out, no others get it. Takes: (list CONTEXT DAEMONSET).
*/}}
{{- define "tender.acceptLossOnce" }}
  {{- $context := first . }}
  {{- $next := last . }}
  {{- $key := "consul-tender/loss-accepted-for" }}
  {{- $pods := toJson $next.spec.template | sha256sum }}
  {{- $_ := set $next.metadata "annotations" (set ($next.metadata.annotations | default dict) $key $pods) }}
  {{- with lookup "apps/v1" "DaemonSet" $context.root.Release.Namespace $next.metadata.name }}
    {{- $wanted := int .status.desiredNumberScheduled }}
    {{- $isDone := and $wanted (eq (int .status.updatedNumberScheduled) $wanted) (eq (int .status.observedGeneration) (int .metadata.generation)) }}
    {{- if and $isDone (ne (dig "metadata" "annotations" $key $pods .) $pods) }}
      {{- fail "tender.acceptLoss is still true from the last rollout, and would let this one drop services too. Set it to false. To accept another loss, roll out once without it first" }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Of a StatefulSet or a DaemonSet. The image's tag alone, since a post-renderer may choose the registry. */}}
{{- define "tender.essentials" -}}
{{- $values := first .spec.template.spec.containers -}}
name: {{ quote .metadata.name }}
image tag: {{ regexFind "[^:]*$" $values.image | quote }}
{{- if hasKey .spec "replicas" }}
replicas: {{ .spec.replicas }}
command: {{ toJson $values.command | sha256sum | quote }}
configuration: {{ dig "annotations" "consul.hashicorp.com/config-checksum" "" .spec.template.metadata | quote }}
{{- end }}
{{- end }}
