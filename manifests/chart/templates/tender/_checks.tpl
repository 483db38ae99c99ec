{{/* What makes the install fail. values.schema.json has the names and the types. */}}

{{/* Refuses values that were written for version 0.2, with the sidecar off too. Takes the values. */}}
{{- define "tender.check.oldInstalls" }}
  {{- if and (kindIs "map" .consul) .consul }}
    {{- fail "the values under `consul:` would be ignored, which would reset the Consul servers: this chart takes HashiCorp's values unindented. To upgrade from consul-tender 0.2, run `helm get values RELEASE -n NAMESPACE -o json | jq '.consul * del(.consul) | del(.tender.image)' >values.json`, and upgrade with `-f values.json` and without --reuse-values" }}
  {{- end }}
  {{- $client := .client | default dict }}
  {{- $isOverlay := or (hasKey (.tender | default dict) "serviceAccount") (get ($client.nodeMeta | default dict) "tender-gate") }}
  {{- range $client.extraContainers }}{{ $isOverlay = or $isOverlay (eq (toString .name) "consul-tender") }}{{ end }}
  {{- if $isOverlay }}
    {{- fail "these values hold the overlay of consul-tender 0.2. Upgrade with your own values file alone, without --reuse-values, and with tender.enabled=true and the sidecar's flags as values under `tender:`. Then uninstall the release consul-tender" }}
  {{- end }}
{{- end }}

{{/* Whether HashiCorp's chart has the values that ours reads. */}}
{{- define "tender.check.chart" }}
  {{- if semverCompare "<0.42.0-0" .version }}
    {{- fail (printf "tender.enabled needs version 0.42.0 or later of HashiCorp's chart, not %s" .version) }}
  {{- end }}
  {{- range list "global" "client" "server" "connectInject" "externalServers" "syncCatalog" }}
    {{- if not (kindIs "map" (get $.values .)) }}
      {{- fail (printf "`%s:` has no values under it, which removes defaults that HashiCorp's chart needs: delete that line" .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Whether the sidecar can work with these values of HashiCorp's chart. */}}
{{- define "tender.check.consul" }}
  {{- $global := .values.global }}
  {{- if not .hasClients }}
    {{- fail "tender.enabled needs client agents for the sidecar to attend: set client.enabled to true" }}
  {{- end }}
  {{- if and $global.adminPartitions.enabled (ne $global.adminPartitions.name "default") }}
    {{- fail "global.adminPartitions: the sidecar supports only Consul's default partition" }}
  {{- end }}
  {{- if .mesh }}
    {{- range concat (.values.connectInject.k8sAllowNamespaces | default list) (.values.connectInject.k8sDenyNamespaces | default list) }}
      {{- if not (regexMatch `^(\*|[a-zA-Z0-9][-.a-zA-Z0-9]*)$` (toString .)) }}
        {{- fail (printf "connectInject: %q in its lists of namespaces is neither a name nor *" (toString .)) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if and .tender.hostPort $global.enablePodSecurityPolicies (not .values.client.hostNetwork) }}
    {{- fail "tender.hostPort: the PodSecurityPolicy of HashiCorp's chart does not allow port 8590, so no client pod could start" }}
  {{- end }}
{{- end }}

{{/* Whether the sidecar would start with our own values. */}}
{{- define "tender.check.values" }}
  {{- $tender := .tender }}
  {{- if not (regexMatch `^\S+$` $tender.image) }}
    {{- fail "tender.image must name the sidecar's image, such as registry.example.com/consul-tender:TAG. `scripts/chart --image` gives it a default" }}
  {{- end }}
  {{- include "tender.check.each" (list "allow" $tender.allow `[-_.*?a-zA-Z0-9]+ *= *[-_.*?a-zA-Z0-9]+` "NAMESPACE=SERVICE, such as shop=web-*") }}
  {{- range $key, $choices := include "tender.choices" . | fromYaml }}
    {{- $words := get $tender $key | toStrings | compact }}
    {{- include "tender.check.each" (list $key $words (printf "(?i)%s" (join "|" $choices)) (printf "one of %s" (join ", " $choices))) }}
  {{- end }}
  {{- include "tender.check.each" (list "servers" $tender.servers `[a-zA-Z0-9][-.a-zA-Z0-9]*|\[?([0-9a-fA-F.]*:){2,}[0-9a-fA-F.]*\]?` "a host without a port") }}
  {{- include "tender.check.each" (list "policyJob.servicePrefixes" $tender.policyJob.servicePrefixes `[-_.a-zA-Z0-9]+\*?` "the start of a service name") }}
  {{- range $key, $labels := pick $tender "podLabels" "nodeLabels" }}
    {{- include "tender.check.each" (list $key $labels "([-_a-zA-Z0-9]+=)?[-_./a-zA-Z0-9]+" "LABEL or KEY=LABEL") }}
    {{- range $labels }}
      {{- $metaKey := ternary (regexFind "^[^=]*" .) (base . | replace "." "-") (contains "=" .) }}
      {{- if regexMatch "^(consul-.*|managed-by|pod-name|pod-namespace|pod-uid|k8s-namespace|tender-(pod|service|always-passing))$" $metaKey }}
        {{- fail (printf "tender.%s: the meta key %s is reserved; choose another, as in KEY=LABEL" $key $metaKey) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if $tender.services }}
    {{- include "tender.check.services" . }}
  {{- else if eq (toString $tender.servicesDefault) "true" }}
    {{- fail "tender.servicesDefault has no effect unless tender.services is true" }}
  {{- end }}
  {{- with $tender.hostPath }}
    {{- if not (hasPrefix "/" .) }}
      {{- fail (printf `tender.hostPath: %q is not an absolute path. Name a directory of the node, such as /var/lib/consul-tender, or "" for none` .) }}
    {{- else if has ".." (splitList "/" .) }}
      {{- fail (printf `tender.hostPath: %q has "..", which Kubernetes does not allow in a host path` .) }}
    {{- end }}
  {{- end }}
  {{- if and $tender.journalNamespace (not $tender.journal) }}
    {{- fail "tender.journalNamespace is set, but tender.journal is false" }}
  {{- end }}
  {{- if and $tender.journal (eq .journalNamespace .root.Release.Namespace) }}
    {{- fail "tender.journalNamespace must not be Consul's own: every client could read all of its Secrets" }}
  {{- end }}
  {{- if and .withNode (not .keepsId) }}
    {{- fail "tender.leave=with-node needs the next agent to have the same node ID: set tender.nodeId to reuse" }}
  {{- end }}
  {{- if and .withNode (not .keepsAddress) }}
    {{- fail "tender.leave=with-node needs agents that keep their address: set client.exposeGossipPorts to true, or client.hostNetwork to true with client.dnsPolicy ClusterFirstWithHostNet" }}
  {{- end }}
  {{- if and $tender.bridge (not $tender.observe) (eq (toString $tender.leave) "never") }}
    {{- fail "tender.bridge is written during the leave, which tender.leave=never does not wait for" }}
  {{- end }}
  {{- include "tender.check.durations" $tender }}
  {{- include "tender.check.extraArgs" $tender }}
  {{- include "tender.check.acls" . }}
{{- end }}

{{- define "tender.choices" -}}
hide: [critical, deregister]
nodeId: [reuse, clear, "off"]
readiness: [strict, advisory]
noRepair: [takeover, restart-agent, rejoin, catalog]
leave: [auto, always, never, with-node]
logFormat: [text, json]
logLevel: [error, warn, info, debug]
{{- end }}

{{/* Takes: (list VALUE_NAME WORDS PATTERN WHAT_EACH_SHOULD_BE). */}}
{{- define "tender.check.each" }}
  {{- range $word := index . 1 }}
    {{- if not (regexMatch (printf "^(%s)$" (index $ 2)) $word) }}
      {{- fail (printf "tender.%s: %q is not %s" (first $) $word (last $)) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "tender.check.durations" }}
  {{- $milliseconds := dict "leaveTimeout" 8000 }}
  {{- range $key, $value := pick . "readyTimeout" "leaveAfter" "leaveTimeout" "reconnectTimeout" }}
    {{- $duration := include "tender.duration" $value }}
    {{- include "tender.check.each" (list $key (list $duration) `([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+` "a duration, such as 10s or 1m30s") }}
    {{- $_ := set $milliseconds $key (include "tender.milliseconds" $duration | atoi) }}
  {{- end }}
  {{- range $key, $value := pick $milliseconds "readyTimeout" "leaveTimeout" }}
    {{- if gt $value 3600000 }}{{ fail (printf "tender.%s may be an hour at most" $key) }}{{ end }}
  {{- end }}
  {{- if and (hasKey . "leaveAfter") (ge ($milliseconds.leaveAfter | default 0) $milliseconds.leaveTimeout) }}
    {{- fail "tender.leaveAfter must be shorter than tender.leaveTimeout, which is 8s by default" }}
  {{- end }}
{{- end }}

{{/* The roles, the probes and these checks follow the values, and would not follow a flag. */}}
{{- define "tender.check.extraArgs" }}
  {{- $values := dict "--allow" "allow" "--allow-file" "allow" "--follow-pods" "followPods" "--registrations-dir" "hostPath" "--mesh" "mesh" "--services-default" "servicesDefault" "--consul-servers" "servers" "--login-auth-method" "authMethod" }}
  {{- range include "tender.flagValues" . | splitList " " }}
    {{- $_ := set $values (printf "--%s" (kebabcase .)) . }}
  {{- end }}
  {{- range .extraArgs }}
    {{- $flag := regexFind "^[^= ]*" . }}
    {{- if hasKey $values $flag }}
      {{- fail (printf "tender.extraArgs: set tender.%s in place of %s" (get $values $flag) $flag) }}
    {{- else if has $flag (list "--listen" "--data-dir" "--state-dir") }}
      {{- fail (printf "tender.extraArgs: %s cannot be changed, since the probes and volumes depend on it" $flag) }}
    {{- else if regexMatch "^--[^=]* " . }}
      {{- fail (printf "tender.extraArgs: write %q as FLAG=VALUE" .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "tender.check.acls" }}
  {{- $tender := .tender }}
  {{- if and $tender.authMethod $tender.tokenSecret.name }}
    {{- fail "set only one of tender.authMethod and tender.tokenSecret" }}
  {{- end }}
  {{- if and .hasToken (not $tender.allow) }}
    {{- fail "with ACLs, say in tender.allow who may register which names, such as [shop=web-*]. `consul-tender survey` prints the rules for the services that you have. Without rules, anyone who can create a pod could claim any service name" }}
  {{- end }}
  {{- $denies := regexMatch `"default_policy"\s*:\s*"deny"` (print .values.client.extraConfig .values.server.extraConfig) }}
  {{- if and $denies (include "tender.lacksToken" .) }}
    {{- fail "client.extraConfig turns ACLs on, so the sidecar needs a token: set tender.tokenSecret.name or tender.authMethod" }}
  {{- end }}
  {{- if and .policyJob (not .authMethod) }}
    {{- fail "tender.policyJob binds a policy to the sidecar's login, which needs global.acls.manageSystemACLs or tender.authMethod, and no tender.tokenSecret" }}
  {{- end }}
{{- end }}

{{/* Not empty if ACLs that HashiCorp's chart does not manage are on, and the sidecar's calls would carry no token. */}}
{{- define "tender.lacksToken" }}
  {{- if and .agentACLs.enabled (not .hasToken) (not (.agentACLs.tokens | default dict).default) }}true{{ end }}
{{- end }}
