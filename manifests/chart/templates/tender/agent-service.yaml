{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if and $context.tender.enabled $context.tender.agentService }}
{{- if semverCompare "<1.22.0-0" .Capabilities.KubeVersion.Version }}
  {{- fail "tender.agentService needs Kubernetes 1.22 or later: an older one would send callers to any node's agent" }}
{{- end }}
{{- $tls := $context.values.global.tls }}
apiVersion: v1
kind: Service
metadata:
  name: {{ trunc 57 $context.name | trimSuffix "-" }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
  annotations:
    consul.hashicorp.com/service-sync: "false"
spec:
  # A registration must reach the caller's own agent. There is no other to fall back on, so an unready one serves too.
  internalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector:
    app: {{ include "consul.name" $context.root | quote }}
    release: {{ .Release.Name | quote }}
    component: client
  ports:
    {{- if not (and $tls.enabled $tls.httpsOnly) }}
    - {name: http, port: 8500}
    {{- end }}
    {{- if $tls.enabled }}
    - {name: https, port: 8501}
    {{- end }}
    {{- if $context.values.client.grpc }}
    - {name: grpc, port: 8502}
    {{- end }}
    - {name: dns-tcp, port: 8600}
    - {name: dns-udp, port: 8600, protocol: UDP}
{{- end }}
