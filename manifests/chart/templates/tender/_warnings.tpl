{{/* What the install does that its user may not expect. One line each. */}}
{{- define "tender.warnings" }}
  {{- $values := .values }}
  {{- $global := $values.global }}

  {{- range $key, $value := dict "global.tls.enabled" $global.tls.enabled "global.acls.manageSystemACLs" $global.acls.manageSystemACLs "connectInject.enabled" $values.connectInject.enabled "externalServers.enabled" $values.externalServers.enabled }}
    {{- if and (kindIs "string" $value) (has (lower (toString $value)) (list "false" "no" "off")) }}
WARNING: {{ $key }} is in quotes, so HashiCorp's chart takes it as true, and the sidecar follows that chart.
    {{- end }}
  {{- end }}

  {{- if and .tender.observe (include "tender.running.hasPod" (list . false)) }}
WARNING: an observer brings no service back, so this rollout loses the self-registered ones. `consul-tender attach --observe` replaces no pod.
  {{- end }}

  {{- if include "tender.toleratesKarpenter" . }}
WARNING: client.tolerations covers karpenter.sh/disrupted. Karpenter does not evict such a pod, so the agent may not leave before its node is gone.
  {{- end }}

  {{- if not (or .tender.servers (include "tender.gossipServers" . | fromJson).hosts) }}
WARNING: client.join names no host, so the sidecar cannot rejoin servers that have all moved. Name them in tender.servers.
  {{- end }}

  {{- if and .meshUsesAgents (not .mesh) (not (hasKey .tender "mesh")) }}
WARNING: the sidecar leaves mesh pods to their controller, because {{ if $global.enableConsulNamespaces }}it does not support Consul Enterprise's namespaces{{ else }}connectInject.k8sAllowNamespaces is empty{{ end }}.
  {{- end }}

  {{- if and .tender.services (not (hasKey .tender "servicesDefault")) (not (include "tender.syncWrites" .)) (include "tender.services.settings" . | fromJson).servicesDefault }}
WARNING: syncCatalog.default is true, so every Service that does not opt out is registered. To choose, set tender.servicesDefault.
  {{- end }}

  {{- if and .writesToNodesOrPods (not .hasAdmissionPolicy) }}
WARNING: no admission policy keeps a client pod's writes to its own Node and pods. That needs Kubernetes 1.30, and tender.admissionPolicy.
  {{- end }}

  {{- if and .tender.startupTaint .hasServers (not (include "tender.serversTolerateStartup" .)) }}
WARNING: server.tolerations lacks consul-tender/not-ready, so where every node has that taint, the servers and the clients wait for each other. See docs/nodes.md.
  {{- end }}

  {{- if include "tender.lacksToken" . }}
WARNING: client.extraConfig turns ACLs on, and the sidecar has no token. Unless anyone may write, set tender.tokenSecret.name or tender.authMethod.
  {{- end }}

  {{- if and .authMethod (not .policyJob) }}
WARNING: the sidecar needs a Consul policy. Set tender.policyJob.enabled, or run this once with a management token:
  consul-tender {{ include "tender.policyArguments" . }}
  {{- end }}

  {{- if and .tender.hostPath $values.client.dataDirectoryHostPath }}
WARNING: tender.hostPath is not used, because client.dataDirectoryHostPath already keeps the registrations.
  {{- end }}

  {{- if and .hostPath $global.openshift.enabled }}
WARNING: on each node, {{ .hostPath }} must be writable for the client pod's user and have the SELinux type container_file_t. Until then the sidecar reports StorageError.
  {{- end }}

  {{- $hadDisk := contains "TENDER_REGISTRATIONS_DIR" (include "tender.running.clients" .) }}
  {{- $before := include "tender.running.journalNamespace" . }}
  {{- if and $before .tender.journal (ne $before .journalNamespace) (not (and .registrationsDir $hadDisk)) }}
WARNING: the journals are still in the namespace {{ $before }}. A client pod that is replaced before you import its node into {{ .journalNamespace }} loses its self-registered services: see docs/install.md.
  {{- end }}
{{- end }}

{{- define "tender.toleratesKarpenter" }}
  {{- range tpl (.values.client.tolerations | default "") .root | fromYamlArray }}
    {{- if kindIs "map" . }}
      {{- $key := .key | default "" }}
      {{- $covers := or (hasPrefix "karpenter.sh/disrupt" $key) (and (not $key) (eq (toString .operator) "Exists")) }}
      {{- if and $covers (eq (.effect | default "NoSchedule") "NoSchedule") }}true{{ end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "tender.serversTolerateStartup" }}
  {{- range tpl (.values.server.tolerations | default "") .root | fromYamlArray }}
    {{- if and (kindIs "map" .) (has (.key | default "") (list "" "consul-tender/not-ready")) }}true{{ end }}
  {{- end }}
{{- end }}
