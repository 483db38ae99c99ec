# Each case lists every alert that fires, so one too many fails it.
rule_files: [../../manifests/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a shared outage is one alert, whatever it does to each node
    interval: 1m
    input_series:
      - {series: 'consul_tender_ready{namespace="c", pod="a", node="a"}', values: 1x60}
      - {series: 'consul_tender_ready{namespace="c", pod="b", node="b"}', values: 0x60}
      - {series: 'consul_tender_ready{namespace="c", pod="c", node="c"}', values: 0x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="a", node="a", reason="NoLeader"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="b", node="b", reason="NoLeader"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="c", node="c", reason="NoLeader"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="b", node="b", reason="Starting"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="c", node="c", reason="Starting"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="ConsulTenderSharedOutage", namespace="c"}', value: 1}
    alert_rule_test:
      - alertname: ConsulTenderSharedOutage
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: c, severity: critical}
            exp_annotations:
              summary: Most Consul clients have the same fault.
              description: 3 nodes in c report NoLeader Starting. Run `consul-tender fleet`.

  - name: one broken node is named, once
    interval: 1m
    input_series:
      - {series: 'consul_tender_ready{namespace="c", pod="a", node="a"}', values: 0x60}
      - {series: 'consul_tender_ready{namespace="c", pod="b", node="b"}', values: 1x60}
      - {series: 'consul_tender_ready{namespace="c", pod="c", node="c"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="a", node="a", reason="NameReserved"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="b", node="b", reason="NameReserved"}', values: 0x60}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="ConsulTenderNodeUnready", namespace="c", node="a"}', value: 1}

  - name: a fault that the sidecar mends is no alert
    interval: 1m
    input_series:
      - {series: 'consul_tender_ready{namespace="c", pod="a", node="a"}', values: 1 0 0 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="a", node="a", reason="NameReserved"}', values: 0 1 1 0x60}
      - {series: 'consul_tender_actions_total{namespace="c", pod="a", node="a", action="takeover", result="ok"}', values: 0 0 0 1x60}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: []

  - name: a bad Deployment or an upgrade touches every node, and is no outage
    interval: 1m
    input_series:
      - {series: 'consul_tender_ready{namespace="c", pod="a", node="a"}', values: 1x60}
      - {series: 'consul_tender_ready{namespace="c", pod="b", node="b"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="a", node="a", reason="InvalidPod"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="b", node="b", reason="InvalidPod"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="a", node="a", reason="VersionSkew"}', values: 1x60}
      - {series: 'consul_tender_conditions{namespace="c", pod="b", node="b", reason="VersionSkew"}', values: 1x60}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="ConsulTenderNodesDegraded", namespace="c", reason="VersionSkew"}', value: 1}
          - {labels: '{alertname="ConsulTenderServicesNeedAttention", namespace="c", reason="InvalidPod"}', value: 1}

  - name: silent sidecars, repeated repairs and expiring certificates are one alert each
    interval: 1m
    input_series:
      - {series: 'up{namespace="c", pod="a", node="a", job="consul-tender"}', values: 0x60}
      - {series: 'up{namespace="c", pod="b", node="b", job="consul-tender"}', values: 0x60}
      - {series: 'consul_tender_actions_total{namespace="c", pod="c", node="c", action="takeover", result="ok"}', values: 0+1x60}
      - {series: 'consul_tender_actions_total{namespace="c", pod="d", node="d", action="takeover", result="ok"}', values: 0+1x60}
      - {series: 'consul_tender_certificate_expiry_timestamp_seconds{namespace="c", pod="c", node="c"}', values: 22200x60}
      - {series: 'consul_tender_certificate_expiry_timestamp_seconds{namespace="c", pod="d", node="d"}', values: 22200x60}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="ConsulTenderDown", namespace="c"}', value: 1}
          - {labels: '{alertname="ConsulTenderRepairsRepeat", namespace="c", action="takeover"}', value: 1}
          - {labels: '{alertname="ConsulTenderCertificateExpiring", namespace="c"}', value: 1}
