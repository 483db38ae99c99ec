{{/* The pod of the Job that gives the sidecar its policy. */}}
{{- define "tender.policyJob.pod" -}}
{{- $global := .values.global }}
{{- $external := .values.externalServers }}
{{- $mountsCA := and $global.tls.enabled (not (and $external.enabled $external.useSystemRoots)) }}
{{- if and $mountsCA .vault }}
  {{- fail (printf "tender.policyJob cannot read Consul's CA from Vault. %s" (include "tender.policyJob.byHand" .)) }}
{{- end -}}
metadata: {{- include "tender.job.metadata" (list . "policy") | nindent 2 }}
spec:
  restartPolicy: OnFailure
  # For its pull secrets and its PodSecurityPolicy. The Job calls only Consul.
  serviceAccountName: {{ .name }}-client
  automountServiceAccountToken: false
  {{- include "tender.job.placement" . | indent 2 }}
  containers:
    - name: policy
      {{- include "tender.image" . | nindent 6 }}
      # Never --observe: the policy changes at once, under sidecars that the rollout has not reached.
      args: {{ include "tender.policyArguments" . | splitList " " | toJson }}
      env:
        - {name: CONSUL_HTTP_ADDR, value: {{ include "tender.policyJob.address" . | quote }}}
        - {{ include "tender.tokenVariable" (include "tender.policyJob.tokenSecret" . | fromJson) }}
        {{- if and $external.enabled $external.tlsServerName }}
        - {name: CONSUL_TLS_SERVER_NAME, value: {{ quote $external.tlsServerName }}}
        {{- end }}
        {{- if $mountsCA }}
        - {name: CONSUL_CACERT, value: /consul/tls/ca/tls.crt}
        {{- end }}
      resources:
        requests: {cpu: 50m, memory: 32Mi}
        limits: {cpu: 50m, memory: 32Mi}
      securityContext:
        runAsNonRoot: true
        {{- include "tender.confinement" . | nindent 8 }}
  {{- if $mountsCA }}
      volumeMounts:
        - {name: consul-ca-cert, mountPath: /consul/tls/ca, readOnly: true}
  volumes:
    - name: consul-ca-cert
      secret:
        secretName: {{ $global.tls.caCert.secretName | default (printf "%s-ca-cert" .name) | quote }}
        items:
          - {key: {{ $global.tls.caCert.secretKey | default "tls.crt" | quote }}, path: tls.crt}
  {{- end }}
{{- end }}

{{- define "tender.policyArguments" -}}
policy --grant={{ .authMethod }} --name={{ .policyName }} --namespace={{ .root.Release.Namespace }} --service-account={{ .name }}-client
  {{- if .copiesAuthMethod }} --own-auth-method{{ end }}
  {{- with .tender.policyJob.servicePrefixes }} --service-prefix={{ join "," . }}{{ end }}
{{- end }}

{{- define "tender.policyJob.byHand" -}}
To do without the Job, set tender.policyJob.enabled=false{{ if .copiesAuthMethod }},tender.authMethod={{ .policyName }}{{ end }} and run this with a management token: consul-tender {{ include "tender.policyArguments" . }}
{{- end }}

{{/* A server's API. */}}
{{- define "tender.policyJob.address" }}
  {{- $tls := not (empty .values.global.tls.enabled) }}
  {{- $external := .values.externalServers }}
  {{- $port := ternary 8501 8500 $tls }}
  {{- $hosts := concat .tender.servers (include "tender.hosts" .values.client.join | fromJson).hosts }}
  {{- if $external.enabled }}
    {{- $port = $external.httpsPort }}
    {{- $hosts = concat (include "tender.hosts" $external.hosts | fromJson).hosts $hosts }}
  {{- else if .hasServers }}
    {{- $hosts = list (printf "%s-server.%s.svc" .name .root.Release.Namespace) }}
  {{- end }}
  {{- $host := first ((include "tender.hosts" $hosts | fromJson).hosts) }}
  {{- if not $host }}
    {{- fail (printf "tender.policyJob needs the host name of a Consul server: set tender.servers. %s" (include "tender.policyJob.byHand" .)) }}
  {{- end }}
  {{- printf "%s://%s:%v" (ternary "https" "http" $tls) $host $port }}
{{- end }}

{{/* The Secret with a token that may write ACLs, as JSON: {name, key}. The order is that of the chart's own ACL Job. */}}
{{- define "tender.policyJob.tokenSecret" }}
  {{- $acls := .values.global.acls }}
  {{- if .tender.policyJob.tokenSecret.name }}
    {{- toJson .tender.policyJob.tokenSecret }}
  {{- else if or .vault (not $acls.manageSystemACLs) }}
    {{- fail (printf "tender.policyJob.tokenSecret.name must name a Secret with a token that has acl:write, since HashiCorp's chart keeps none in a Secret with these values. %s" (include "tender.policyJob.byHand" .)) }}
  {{- else if $acls.bootstrapToken.secretName }}
    {{- toJson (dict "name" $acls.bootstrapToken.secretName "key" $acls.bootstrapToken.secretKey) }}
  {{- else if $acls.replicationToken.secretName }}
    {{- toJson (dict "name" $acls.replicationToken.secretName "key" $acls.replicationToken.secretKey) }}
  {{- else }}
    {{- toJson (dict "name" (printf "%s-bootstrap-acl-token" .name)) }}
  {{- end }}
{{- end }}
