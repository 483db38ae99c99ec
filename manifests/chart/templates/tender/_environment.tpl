{{/* The sidecar's variables: what follows from the pod and from the values of HashiCorp's chart. */}}
{{- define "tender.environment" -}}
- {name: TENDER_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
- {name: TENDER_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: TENDER_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
- {name: TENDER_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
- {name: TENDER_DATA_DIR, value: /consul/data}
- {name: TENDER_STATE_DIR, value: /consul/tender}
- {name: TENDER_ALLOW_FILE, value: /consul/tender-allow/rules}
{{- with .registrationsDir }}
- {name: TENDER_REGISTRATIONS_DIR, value: {{ . }}}
{{- end }}
{{- if .tender.journal }}
- {name: TENDER_JOURNAL_NAMESPACE, value: $(TENDER_POD_NAMESPACE)-tender}
{{- end }}
{{- if .keepsRegistrations }}
- {name: TENDER_FOLLOW_PODS, value: "true"}
{{- end }}
{{- if .mesh }}{{ include "tender.environment.mesh" . }}{{ end }}
{{- if .tender.services }}{{ include "tender.environment.services" . }}{{ end }}
{{- include "tender.environment.gossip" . }}
{{- if .values.global.tls.enabled }}{{ include "tender.environment.tls" . }}{{ end }}
{{- if .values.externalServers.enabled }}{{ include "tender.environment.externalServers" . }}{{ end }}
{{- include "tender.environment.acls" . }}
{{- end }}

{{/* The injector's settings, where they differ from the chart's defaults, which are the sidecar's too. */}}
{{- define "tender.environment.mesh" }}
{{- $injector := .values.connectInject }}
- {name: TENDER_MESH, value: "true"}
{{- if not $injector.transparentProxy.defaultEnabled }}
- {name: TENDER_MESH_TRANSPARENT_PROXY, value: "false"}
{{- end }}
{{- if not $injector.transparentProxy.defaultOverwriteProbes }}
- {name: TENDER_MESH_OVERWRITE_PROBES, value: "false"}
{{- end }}
{{- if include "tender.inherit" (list $injector.metrics.defaultEnabled .values.global.metrics.enabled) }}
- {name: TENDER_MESH_METRICS, value: "true"}
{{- end }}
{{- if ne (toString ($injector.metrics.defaultPrometheusScrapePort | default 20200)) "20200" }}
- {name: TENDER_MESH_METRICS_PORT, value: {{ quote $injector.metrics.defaultPrometheusScrapePort }}}
{{- end }}
{{- if ne (join "," $injector.k8sAllowNamespaces) "*" }}
- {name: TENDER_MESH_ALLOW_NAMESPACES, value: {{ join "," $injector.k8sAllowNamespaces | quote }}}
{{- end }}
{{- with $injector.k8sDenyNamespaces }}
- {name: TENDER_MESH_DENY_NAMESPACES, value: {{ join "," . | quote }}}
{{- end }}
{{- end }}

{{- define "tender.environment.gossip" }}
{{- $servers := include "tender.gossipServers" . | fromJson }}
{{- with $servers.hosts }}
- {name: TENDER_CONSUL_SERVERS, value: {{ join "," . | quote }}}
{{- end }}
{{- if and $servers.port (ne $servers.port "8301") }}
- {name: TENDER_CONSUL_SERVERS_GOSSIP_PORT, value: {{ quote $servers.port }}}
{{- end }}
{{- end }}

{{/* Auto-encrypt needs nothing more: the sidecar asks the servers when it meets the Connect CA. */}}
{{- define "tender.environment.tls" }}
- {name: CONSUL_HTTP_ADDR, value: "https://127.0.0.1:8501"}
{{- /* Vault's injector mounts its file in every container of the pod. */}}
- {name: CONSUL_CACERT, value: {{ if .vault }}/vault/secrets/serverca.crt{{ else }}/consul/tls/ca/tls.crt{{ end }}}
{{- end }}

{{- define "tender.environment.externalServers" }}
{{- $external := .values.externalServers }}
{{- $tls := .values.global.tls.enabled }}
{{- /* The chart uses this one port for both schemes. */}}
- {name: TENDER_CONSUL_SERVERS_{{ if $tls }}HTTPS{{ else }}HTTP{{ end }}_PORT, value: {{ quote $external.httpsPort }}}
{{- with $external.tlsServerName }}
- {name: TENDER_CONSUL_SERVERS_TLS_NAME, value: {{ quote . }}}
{{- end }}
{{- with (include "tender.hosts" $external.hosts | fromJson).hosts }}
- {name: TENDER_CONSUL_SERVERS_API, value: {{ join "," . | quote }}}
{{- end }}
{{- if and $tls $external.useSystemRoots }}
- {name: TENDER_CONSUL_SERVERS_SYSTEM_ROOTS, value: "true"}
{{- end }}
{{- end }}

{{- define "tender.environment.acls" }}
{{- if .chartAuthMethod }}
- {name: TENDER_LOGIN_AUTH_METHOD, value: {{ ternary .policyName .chartAuthMethod (not (empty .copiesAuthMethod)) | quote }}}
{{- end }}
{{- if .values.global.acls.manageSystemACLs }}
- {name: TENDER_AGENT_TOKEN_FILE, value: /consul/login/acl-token}
{{- end }}
{{- if .healthSecret }}
- {name: TENDER_HEALTH_TOKEN_FILE, value: /consul/tender-health/token}
{{- end }}
{{- /* Not a volume: a missing Secret would then keep the agent from starting too. */}}
{{- if .tender.tokenSecret.name }}
- {{ include "tender.tokenVariable" .tender.tokenSecret }}
{{- end }}
{{- end }}

{{/* Takes a dict with a Secret's name and key. */}}
{{- define "tender.tokenVariable" -}}
{name: CONSUL_HTTP_TOKEN, valueFrom: {secretKeyRef: {name: {{ quote .name }}, key: {{ .key | default "token" | quote }}}}}
{{- end }}
