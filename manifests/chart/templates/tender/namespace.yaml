{{- /* The journal's namespace. Helm never deletes it, so an earlier release may have left it here. */}}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- $tender := $context.tender }}
{{- $release := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- $names := list }}
{{- $forHook := "" }}

{{- /* Those that this release no longer uses stay in it: Helm 3 cannot roll back to an object that it has let go. */}}
{{- if or $context.tender.enabled (include "tender.running.hasSidecar" $context) }}
  {{- range (lookup "v1" "Namespace" "" "").items }}
    {{- $isForJournals := eq (dig "labels" "app.kubernetes.io/name" "" .metadata) "consul-tender" }}
    {{- if and $isForJournals (eq (include "tender.owner" .metadata) $release) (not .metadata.deletionTimestamp) }}
      {{- $names = append $names .metadata.name }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if and $context.tender.enabled $tender.journal $tender.createJournalNamespace }}
  {{- $name := $context.journalNamespace }}
  {{- $found := (lookup "v1" "Namespace" "" $name).metadata | default dict }}
  {{- $owner := include "tender.owner" $found }}
  {{- if not $found }}
    {{- $names = append $names $name }}
    {{- if include "tender.attaches" $context }}{{ $forHook = $name }}{{ end }}
  {{- else if $found.deletionTimestamp }}
    {{- fail (printf "the journal's namespace %s is being deleted: wait until it has gone" $name) }}
  {{- else if ne (dig "labels" "app.kubernetes.io/name" "" $found) "consul-tender" }}
    {{- fail (printf "tender.journalNamespace: %s exists, and was not made for journals. Every client pod could read and write its Secrets. Choose another, or set tender.createJournalNamespace to false if it holds nothing else" $name) }}
  {{- else if and $owner (ne $owner $release) (not (dig "annotations" "helm.sh/resource-policy" "" $found)) }}
    {{- fail (printf "uninstalling the release %s would delete the journals in %s: upgrade that release to version 0.2.0 of its chart first" $owner $name) }}
  {{- end }}
{{- end }}

{{- range $names }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    {{- if eq . $forHook }}
    # The attached sidecars need it before Helm makes the release's own objects. The next upgrade adopts it.
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: hook-failed
    meta.helm.sh/release-name: {{ $.Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $.Release.Namespace | quote }}
    {{- end }}
{{- end }}
