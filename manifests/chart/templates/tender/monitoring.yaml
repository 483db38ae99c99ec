{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if $context.tender.enabled }}
{{- $name := $context.objectName }}
{{- $monitoring := $context.tender.monitoring }}
{{- $labels := merge dict ($monitoring.labels | default dict) (include "tender.labels" $context | fromYaml) }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {component: client}
  podMetricsEndpoints:
    {{- if not $context.declaresPort }}
    # Prometheus gives a container without ports one target, at the pod's bare address.
    - relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: consul-tender}
        - {action: replace, targetLabel: __address__, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", replacement: "$1:8590"}
        - {action: replace, targetLabel: __address__, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", replacement: "[$1]:8590"}
    {{- else }}
    - port: tender-health
      relabelings:
    {{- end }}
        - {action: replace, targetLabel: job, replacement: consul-tender}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
      {{- with $context.healthSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  consul-tender.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
