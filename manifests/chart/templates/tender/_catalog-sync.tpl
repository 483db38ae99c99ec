{{/* The settings of --services, as JSON: ours where they are set, and else those of catalog sync. */}}
{{- define "tender.services.settings" }}
  {{- $sync := .values.syncCatalog }}
  {{- $settings := dict
    "servicesDefault" (and $sync.default (ne (toString $sync.default) "false"))
    "servicesPrefix" $sync.consulPrefix
    "servicesNamespaceSuffix" (not (empty $sync.addK8SNamespaceSuffix))
    "servicesTag" ($sync.k8sTag | default "k8s")
    "servicesAllowNamespaces" ($sync.k8sSourceNamespace | default $sync.k8sAllowNamespaces)
    "servicesDenyNamespaces" $sync.k8sDenyNamespaces
    "servicesClusterIP" (not (empty $sync.syncClusterIPServices))
    "servicesLoadBalancer" (not (empty $sync.syncLoadBalancerEndpoints))
    "servicesNodePort" ($sync.nodePortSyncType | default "ExternalFirst") }}
  {{- range $key := keys $settings }}
    {{- if hasKey $.tender $key }}{{ $_ := set $settings $key (get $.tender $key) }}{{ end }}
  {{- end }}
  {{- include "tender.switches" (list $settings false "servicesDefault" "servicesNamespaceSuffix" "servicesClusterIP" "servicesLoadBalancer") }}
  {{- include "tender.lists" (list $settings "servicesAllowNamespaces" "servicesDenyNamespaces") }}
  {{- toJson $settings }}
{{- end }}

{{/* Only what differs from the sidecar's defaults. A blank variable counts as unset, so an empty list is a comma. */}}
{{- define "tender.environment.services" }}
{{- with include "tender.services.settings" . | fromJson }}
{{- if .servicesDefault }}
- {name: TENDER_SERVICES_DEFAULT, value: "true"}
{{- end }}
{{- with .servicesPrefix }}
- {name: TENDER_SERVICES_PREFIX, value: {{ quote . }}}
{{- end }}
{{- if not .servicesNamespaceSuffix }}
- {name: TENDER_SERVICES_NAMESPACE_SUFFIX, value: "false"}
{{- end }}
{{- if ne .servicesTag "k8s" }}
- {name: TENDER_SERVICES_TAG, value: {{ quote .servicesTag }}}
{{- end }}
{{- if ne (join "," .servicesAllowNamespaces) "*" }}
- {name: TENDER_SERVICES_ALLOW_NAMESPACES, value: {{ join "," .servicesAllowNamespaces | default "," | quote }}}
{{- end }}
{{- if ne (join "," .servicesDenyNamespaces) "kube-system,kube-public" }}
- {name: TENDER_SERVICES_DENY_NAMESPACES, value: {{ join "," .servicesDenyNamespaces | default "," | quote }}}
{{- end }}
{{- if not .servicesClusterIP }}
- {name: TENDER_SERVICES_CLUSTER_IP, value: "false"}
{{- end }}
{{- if ne .servicesNodePort "ExternalFirst" }}
- {name: TENDER_SERVICES_NODE_PORT, value: {{ quote .servicesNodePort }}}
{{- end }}
{{- if .servicesLoadBalancer }}
- {name: TENDER_SERVICES_LOAD_BALANCER, value: "true"}
{{- end }}
{{- end }}
{{- end }}

{{/* Refuses the settings of catalog sync that the sidecars would not follow. */}}
{{- define "tender.check.services" }}
  {{- $sync := .values.syncCatalog }}
  {{- $settings := include "tender.services.settings" . | fromJson }}
  {{- $namespaces := $sync.consulNamespaces | default dict }}
  {{- if and .values.global.enableConsulNamespaces (or $namespaces.mirroringK8S (ne ($namespaces.consulDestinationNamespace | default "default") "default")) }}
    {{- fail "tender.services registers only in Consul's default namespace, but global.enableConsulNamespaces and syncCatalog.consulNamespaces ask for others: keep catalog sync" }}
  {{- end }}
  {{- if ($sync.ingress | default dict).enabled }}
    {{- fail "tender.services registers the addresses of pods, where syncCatalog.ingress.enabled asks for those of Ingresses: turn one of the two off" }}
  {{- end }}
  {{- if and (not $sync.toConsul) $settings.servicesDefault (not (hasKey .tender "servicesDefault")) }}
    {{- fail "syncCatalog.toConsul is false, but tender.services would register every Service, since syncCatalog.default is true: set tender.servicesDefault to true for that, or to false for only the annotated ones" }}
  {{- end }}
  {{- range $key, $words := pick $settings "servicesAllowNamespaces" "servicesDenyNamespaces" }}
    {{- include "tender.check.each" (list (print $key ", or its default in syncCatalog") $words `\*|[a-zA-Z0-9][-.a-zA-Z0-9]*` "a namespace's name or *") }}
  {{- end }}
  {{- include "tender.check.each" (list "servicesPrefix, or syncCatalog.consulPrefix" (compact (list $settings.servicesPrefix)) "[-_.a-zA-Z0-9]+" "the start of a service name") }}
  {{- include "tender.check.each" (list "servicesNodePort, or syncCatalog.nodePortSyncType" (list $settings.servicesNodePort) "(?i)external-?first|external-?only|internal-?only|none" "one of ExternalFirst, ExternalOnly, InternalOnly, none") }}
{{- end }}

{{/* Not empty if catalog sync runs, and writes to Consul. */}}
{{- define "tender.syncWrites" }}
  {{- if and .values.syncCatalog.toConsul (include "tender.inherit" (list .values.syncCatalog.enabled .values.global.enabled)) }}true{{ end }}
{{- end }}
