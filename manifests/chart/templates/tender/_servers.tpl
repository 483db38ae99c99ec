{{/* Where the agents join their servers, as JSON: {hosts, port}. */}}
{{- define "tender.gossipServers" }}
  {{- $servers := include "tender.hosts" .values.client.join | fromJson }}
  {{- if and .hasServers (not .values.client.join) }}
    {{- $service := printf "%s-server.$(TENDER_POD_NAMESPACE).svc" .name }}
    {{- $servers = dict "hosts" (list $service) "port" (toString .values.server.ports.serflan.port) }}
  {{- else if and .values.externalServers.enabled (not $servers.hosts) }}
    {{- $servers = pick (include "tender.hosts" .values.externalServers.hosts | fromJson) "hosts" }}
  {{- end }}
  {{- toJson $servers }}
{{- end }}

{{/*
The hosts in a list of join targets, as JSON: {hosts, port}. A cloud auto-join query is no host.
The sidecar takes one port for all, so hosts whose port differs from the first one's are left out.
*/}}
{{- define "tender.hosts" }}
  {{- $hosts := list }}
  {{- $firstPort := "" }}
  {{- range . }}
    {{- /* A bare IPv6 address gets its brackets. */}}
    {{- $target := regexReplaceAll "^(([0-9a-fA-F.]*:){2,}[0-9a-fA-F.]*)$" (toString . | trim) "[${1}]" }}
    {{- if regexMatch `^([a-zA-Z0-9][-.a-zA-Z0-9]*|\[[0-9a-fA-F:.]+\])(:[0-9]+)?$` $target }}
      {{- $port := regexFind ":[0-9]+$" $target }}
      {{- $host := trimSuffix $port $target }}
      {{- $port = trimPrefix ":" $port | default "8301" }}
      {{- $firstPort = $firstPort | default $port }}
      {{- if eq $port $firstPort }}{{ $hosts = append $hosts $host }}{{ end }}
    {{- end }}
  {{- end }}
  {{- toJson (dict "hosts" $hosts "port" $firstPort) }}
{{- end }}
