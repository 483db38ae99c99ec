# A plain Prometheus rule file. It expects the job "consul-tender", and the labels namespace, pod and node.
# An alert with no severity of its own has that of its conditions.
groups:
  - name: consul-tender
    rules:
      # How many nodes have each reason that more than half of them, and at least two, have.
      - record: namespace_reason:consul_tender_shared_outage:count
        expr: |
          (count by (namespace, reason) (
            consul_tender_conditions{reason!~"ServiceRefused|InvalidPod|InvalidService|InvalidRegistration|AwaitingRegistration|Ghost|NoLongerAllowed|Withheld|VersionSkew"} > 0
          ) > 1)
          > on (namespace) group_left () (count by (namespace) (consul_tender_ready) / 2)

      - alert: ConsulTenderSharedOutage
        expr: max by (namespace) (namespace_reason:consul_tender_shared_outage:count)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Most Consul clients have the same fault.
          description: >-
            {{ $value }} nodes in {{ $labels.namespace }} report
            {{- range printf "namespace_reason:consul_tender_shared_outage:count{namespace=%q}" $labels.namespace
            | query | sortByLabel "reason" }} {{ .Labels.reason }}{{ end }}. Run `consul-tender fleet`.

      - alert: ConsulTenderServicesMissing
        expr: |
          count by (namespace, severity) (
            max by (namespace, node, severity) (consul_tender_severities{severity="critical"}) > 0
          ) unless on (namespace) namespace_reason:consul_tender_shared_outage:count
        for: 5m
        annotations:
          summary: Services are missing from Consul, or wrong there.
          description: "{{ $value }} nodes have a critical condition. Run `consul-tender fleet`."

      - record: namespace_service:consul_tender_passing_instances:sum
        expr: |
          sum by (namespace, consul_service) (
            max by (namespace, node, consul_service) (consul_tender_passing_instances)
          )

      # What a service has had for three quarters of the last two hours, so that the end of a burst is no fall.
      - record: namespace_service:consul_tender_passing_instances:usual
        expr: quantile_over_time(0.25, namespace_service:consul_tender_passing_instances:sum[2h]) >= 2

      # A service that no node has any more has no series, and counts as 0.
      - alert: ConsulTenderInstancesFell
        expr: |
          (namespace_service:consul_tender_passing_instances:sum
            or 0 * namespace_service:consul_tender_passing_instances:usual)
          < namespace_service:consul_tender_passing_instances:usual / 2
          and on (namespace) consul_tender_ready
          unless on (namespace) namespace_reason:consul_tender_shared_outage:count
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A service has lost more than half of its passing instances.
          description: >-
            {{ $labels.consul_service }} is down to {{ $value }}. Run `consul-tender fleet {{ $labels.consul_service }}`.

      - alert: ConsulTenderNodeUnready
        expr: |
          max by (namespace, node) (consul_tender_ready) == 0
          unless on (namespace) namespace_reason:consul_tender_shared_outage:count
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node's Consul client has a fault that its sidecar has not mended.
          description: Run `consul-tender status` in the client pod on {{ $labels.node }}.

      - alert: ConsulTenderNodesDegraded
        expr: |
          count by (namespace, reason, severity) (
            consul_tender_severities{
              severity!="critical", reason!~"ServiceRefused|InvalidPod|InvalidService|InvalidRegistration|AwaitingRegistration|Ghost|NoLongerAllowed|Withheld"
            } > 0
            and on (namespace, pod) consul_tender_ready == 1
          ) unless on (namespace) namespace_reason:consul_tender_shared_outage:count
        for: 30m
        annotations:
          summary: Consul clients are Ready, with lasting trouble.
          description: "{{ $value }} nodes report {{ $labels.reason }}. Run `consul-tender fleet`."

      - alert: ConsulTenderServicesNeedAttention
        expr: |
          sum by (namespace, reason, severity) (
            consul_tender_severities{
              severity!="critical", reason=~"ServiceRefused|InvalidPod|InvalidService|InvalidRegistration|AwaitingRegistration|Ghost|NoLongerAllowed|Withheld"
            }
          ) > 0
        for: 30m
        annotations:
          summary: Single services are not registered as they should be.
          description: "{{ $value }} have {{ $labels.reason }}. Run `consul-tender fleet`."

      - alert: ConsulTenderRepairsRepeat
        expr: |
          count by (namespace, action) (
            increase(consul_tender_actions_total{action=~"takeover|restart-agent", result="ok"}[1h]) > 3
          )
        labels: {severity: warning}
        annotations:
          summary: A repair that should be rare keeps being needed.
          description: "{{ $value }} nodes needed {{ $labels.action }} more than three times in an hour."

      - alert: ConsulTenderCertificateExpiring
        expr: min by (namespace) (consul_tender_certificate_expiry_timestamp_seconds) - time() < 6 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A Consul agent's certificate chain expires within six hours.
          description: Renew the certificate or its CA's. The dashboard shows which nodes.

      - alert: ConsulTenderDown
        expr: count by (namespace) (up{job="consul-tender"} == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sidecars cannot be scraped, so their services' health may be stale.
          description: "{{ $value }} sidecars do not answer. Run `consul-tender fleet`."
