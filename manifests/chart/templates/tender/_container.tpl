{{/* The sidecar's container. */}}
{{- define "tender.container" -}}
name: consul-tender
{{ include "tender.image" . }}
args:
  - run
  {{- include "tender.flags" . | indent 2 }}
env:
  {{- $replaced := list }}
  {{- range .tender.extraEnv }}{{ $replaced = append $replaced .name }}{{ end }}
  {{- range include "tender.environment" . | fromYamlArray }}
  {{- if not (has .name $replaced) }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- range .tender.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- if .declaresPort }}
ports:
  - name: tender-health
    containerPort: 8590
    {{- if .tender.hostPort }}
    hostPort: 8590
    {{- end }}
{{- end }}
{{- $port := ternary "tender-health" 8590 .declaresPort }}
livenessProbe:
  httpGet: {path: /livez, port: {{ $port }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ $port }}}
  periodSeconds: 2
  timeoutSeconds: 2
resources: {{- include "tender.resources" . | nindent 2 }}
securityContext:
  {{- include "tender.user" . | indent 2 }}
  {{- include "tender.confinement" . | nindent 2 }}
volumeMounts: {{- include "tender.mounts" . | nindent 2 }}
{{- end }}

{{- define "tender.image" -}}
image: {{ quote .tender.image }}
{{- with .tender.imagePullPolicy | default .values.global.imagePullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}

{{/* The values that are flags of the same name. Other settings are variables, which a flag overrides. */}}
{{- define "tender.flagValues" -}}
observe journalNamespace hide acceptLoss bridge podLabels nodeLabels services nodeId readiness readyTimeout noRepair leave leaveAfter leaveTimeout nodeCondition startupTaint readinessGate logFormat logLevel
{{- end }}

{{- define "tender.flags" }}
  {{- $flags := list }}
  {{- range $key := include "tender.flagValues" . | splitList " " }}
    {{- $value := get $.tender $key }}
    {{- if kindIs "bool" $value }}
      {{- if $value }}
        {{- $flags = append $flags (printf "--%s" (kebabcase $key)) }}
      {{- else if eq $key "bridge" }}
        {{- $flags = append $flags "--bridge=false" }}
      {{- end }}
    {{- else if join "," $value }}
      {{- $flags = append $flags (printf "--%s=%s" (kebabcase $key) (join "," $value)) }}
    {{- end }}
  {{- end }}
  {{- if not .tender.followPods }}{{ $flags = append $flags "--follow-pods=false" }}{{ end }}
  {{- if hasKey .tender "mesh" }}{{ $flags = append $flags (printf "--mesh=%t" .mesh) }}{{ end }}
  {{- with .tender.servers }}{{ $flags = append $flags (printf "--consul-servers=%s" (join "," .)) }}{{ end }}
  {{- with .tender.authMethod }}{{ $flags = append $flags (printf "--login-auth-method=%s" .) }}{{ end }}
  {{- range concat $flags (.tender.extraArgs | default list) }}
- {{ quote . }}
  {{- end }}
{{- end }}

{{/*
Requests equal limits, as the agent's do by default, so that the pod stays in the Guaranteed class.
A restore is one burst, and a pause for lack of CPU would be part of the gap.
*/}}
{{- define "tender.resources" }}
  {{- $amounts := dict "cpu" "100m" "memory" "32Mi" }}
  {{- .tender.resources | default (dict "requests" $amounts "limits" $amounts) | toYaml }}
{{- end }}

{{/* The agent's user, because each reads files that the other writes. OpenShift chooses one for the whole pod. */}}
{{- define "tender.user" }}
  {{- $agent := dict }}
  {{- if not .values.global.openshift.enabled }}
    {{- range list .pod.spec.securityContext .agent.securityContext }}
      {{- range $key, $value := . }}
        {{- if not (kindIs "invalid" $value) }}{{ $_ := set $agent $key $value }}{{ end }}
      {{- end }}
    {{- end }}
    {{- /* Consul's image runs as root where nothing says otherwise, and ours does not. */}}
    {{- if not (or (hasKey $agent "runAsUser") $agent.runAsNonRoot) }}{{ $_ := set $agent "runAsUser" 0 }}{{ end }}
  {{- end }}
  {{- range $key, $id := pick $agent "runAsUser" "runAsGroup" }}
{{ $key }}: {{ int64 $id }}
  {{- end }}
runAsNonRoot: {{ ne (toString $agent.runAsUser) "0" }}
{{- end }}

{{- define "tender.confinement" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- /* The chart's own OpenShift constraints and PodSecurityPolicy allow no seccomp profile. */}}
{{- if not (or .values.global.openshift.enabled .values.global.enablePodSecurityPolicies) }}
seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- end }}

{{/* A mount of a volume that the chart does not render makes the pod invalid, so each follows the chart's condition. */}}
{{- define "tender.mounts" -}}
- {name: data, mountPath: /consul/data}
- {name: tender-state, mountPath: /consul/tender}
- {name: tender-allow, mountPath: /consul/tender-allow, readOnly: true}
{{- if .hostPath }}
- {{ include "tender.disk.mount" . }}
{{- end }}
{{- if and .values.global.tls.enabled (not .vault) }}
- {name: consul-ca-cert, mountPath: /consul/tls/ca, readOnly: true}
{{- end }}
{{- if .values.global.acls.manageSystemACLs }}
- {name: consul-data, mountPath: /consul/login, readOnly: true}
{{- end }}
{{- if .healthSecret }}
- {name: consul-tender-health-token, mountPath: /consul/tender-health, readOnly: true}
{{- end }}
{{- range .tender.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}
