{{/*
Fills the dict that the other templates take as their context, and checks the values. Takes: (list ROOT DICT).

  root     Helm's own context
  values   all the values. HashiCorp's chart takes any text as true, "false" included, and so must we
  tender   our values, with each switch a boolean and each list a list
  name     the prefix of the release's objects
  version  the version of HashiCorp's chart

With the sidecar on, it also has what tender.context.derive adds.
*/}}
{{- define "tender.context" }}
  {{- $root := first . }}
  {{- $context := last . }}
  {{- include "tender.check.oldInstalls" $root.Values }}
  {{- $_ := set $context "root" $root }}
  {{- $_ := set $context "values" $root.Values }}
  {{- $_ := set $context "tender" (include "tender.settings" $root | fromJson) }}
  {{- $_ := set $context "name" (include "consul.fullname" $root) }}
  {{- $_ := set $context "version" (index $root.Chart.Annotations "consul-tender/hashicorp-version") }}
  {{- if $context.tender.enabled }}
    {{- include "tender.check.chart" $context }}
    {{- include "tender.context.derive" $context }}
    {{- include "tender.check.consul" $context }}
    {{- include "tender.check.values" $context }}
  {{- end }}
{{- end }}

{{- define "tender.context.derive" }}
  {{- $values := .values }}
  {{- $global := $values.global }}
  {{- $tender := .tender }}

  {{- $_ := set . "hasClients" (include "tender.inherit" (list $values.client.enabled $global.enabled)) }}
  {{- $_ := set . "hasServers" (include "tender.inherit" (list $values.server.enabled $global.enabled)) }}
  {{- $_ := set . "vault" $global.secretsBackend.vault.enabled }}
  {{- $_ := set . "withNode" (and (eq (toString $tender.leave) "with-node") (not $tender.observe)) }}
  {{- $_ := set . "objectName" (printf "%s-client-tender" .name) }}
  {{- $_ := set . "journalNamespace" ($tender.journalNamespace | default (printf "%s-tender" .root.Release.Namespace)) }}

  {{- $_ := set . "writesToNodesOrPods" (or $tender.nodeCondition $tender.startupTaint $tender.readinessGate) }}
  {{- $_ := set . "hasAdmissionPolicy" (and $tender.admissionPolicy (semverCompare ">=1.30.0-0" .root.Capabilities.KubeVersion.Version)) }}

  {{- /* HashiCorp's chart pastes hostNetwork as it is, so in this one value a quoted "false" is false. */}}
  {{- $hostNetwork := (fromYaml (printf "a: %v" $values.client.hostNetwork)).a | toString | eq "true" }}
  {{- $_ := set . "keepsAddress" (or $hostNetwork $values.client.exposeGossipPorts) }}
  {{- $nodeId := $tender.nodeId | default "reuse" }}
  {{- $_ := set . "keepsId" (or (eq $nodeId "reuse") (and (eq $nodeId "off") $values.client.dataDirectoryHostPath)) }}

  {{- include "tender.disk.derive" . }}
  {{- $_ := set . "keepsRegistrations" (or .registrationsDir $tender.journal) }}
  {{- $isAuto := and (eq ($tender.leave | default "auto") "auto") (not $tender.observe) }}
  {{- $_ := set . "mayStay" (not (empty (or .withNode (and $isAuto .keepsAddress .keepsId .keepsRegistrations)))) }}

  {{- /* On the host's network a declared port is a host port, and the chart's PodSecurityPolicy does not allow ours. */}}
  {{- $_ := set . "declaresPort" (not (and $hostNetwork $global.enablePodSecurityPolicies)) }}

  {{- /* From chart 1.0 on, the mesh's controller writes to the servers and registers nothing through client agents. */}}
  {{- $hasInjector := include "tender.inherit" (list $values.connectInject.enabled $global.enabled) }}
  {{- $_ := set . "meshUsesAgents" (and $hasInjector (semverCompare "<1.0.0-0" .version)) }}
  {{- $canServeMesh := and .meshUsesAgents (not $global.enableConsulNamespaces) $values.connectInject.k8sAllowNamespaces }}
  {{- $_ := set . "mesh" (ternary $tender.mesh (not (empty $canServeMesh)) (hasKey $tender "mesh")) }}

  {{- /* The sidecar logs in as the chart's own components do, unless the user has named another way to a token. */}}
  {{- if and $global.acls.manageSystemACLs (not $tender.tokenSecret.name) }}
    {{- $_ := set . "chartAuthMethod" (printf "%s-k8s-component-auth-method" .name) }}
  {{- end }}
  {{- $_ := set . "authMethod" ($tender.authMethod | default .chartAuthMethod) }}
  {{- $_ := set . "hasToken" (or .authMethod $tender.tokenSecret.name (regexMatch "CONSUL_HTTP_TOKEN|TENDER_LOGIN_AUTH_METHOD" (toJson $tender.extraEnv))) }}
  {{- $job := $tender.policyJob.enabled }}
  {{- $_ := set . "policyJob" (ternary .chartAuthMethod $job (kindIs "invalid" $job)) }}
  {{- /* The name has the datacenter, because federated datacenters share their policies and roles. */}}
  {{- $_ := set . "policyName" (printf "%s-tender-%s" .name $global.datacenter) }}
  {{- /* A binding rule cannot tell the sidecar's login from the agent's, so the Job copies the chart's auth method. */}}
  {{- $_ := set . "copiesAuthMethod" (and .policyJob .chartAuthMethod (not $tender.authMethod)) }}

  {{- $_ := set . "agentACLs" ((tpl ($values.client.extraConfig | default "{}") .root | trimAll "\"" | fromJson).acl | default dict) }}
  {{- $_ := set . "healthSecret" $tender.healthTokenSecret }}
  {{- if and (or .hasToken .agentACLs.enabled) (not .healthSecret) }}
    {{- $_ := set . "healthSecret" (printf "%s-health" .objectName) }}
  {{- end }}
{{- end }}

{{/* Not empty if a switch of HashiCorp's chart is on, where "-" means the same as a wider one. Takes: (list OWN WIDER). */}}
{{- define "tender.inherit" }}
  {{- if ternary (last .) (first .) (eq (toString (first .)) "-") }}true{{ end }}
{{- end }}

{{/* The labels of our objects. */}}
{{- define "tender.labels" }}
  {{- $ours := dict
    "app.kubernetes.io/name" "consul-tender"
    "app.kubernetes.io/instance" .root.Release.Name
    "app.kubernetes.io/version" (index .root.Chart.Annotations "consul-tender/version")
    "app.kubernetes.io/managed-by" .root.Release.Service }}
  {{- merge $ours (.values.global.extraLabels | default dict) | toYaml }}
{{- end }}
