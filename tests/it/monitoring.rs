//! The chart's monitoring objects, and a real Prometheus that scrapes a sidecar. `tests/alerts` tests what fires.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// The PodMonitor, the PrometheusRule and the dashboard's ConfigMap.
fn monitoring(helm: &str) -> [Value; 3] {
    let values =
        "tender: {monitoring: {podMonitor: true, alerts: true, dashboard: true, labels: {release: metrics}}}";
    let mut all = objects(&render(helm, &Charts::shared().ours, &[CLIENTS, ON, values]).shows(0, &[]).out);
    all.retain(is_for_monitoring);
    ["PodMonitor", "PrometheusRule", "ConfigMap"].map(|kind| one(&all, kind, "-tender"))
}

fn is_for_monitoring(object: &Value) -> bool {
    object["apiVersion"] == "monitoring.coreos.com/v1" || object["data"]["consul-tender.json"].is_string()
}

struct Prometheus {
    address: String,
    _process: Process,
}

impl Prometheus {
    fn start(world: &World, config: &Value) -> Self {
        let address = format!("{}:9090", world.ip(50));
        let mut command = Command::new(tool("prometheus"));
        command.arg(format!("--config.file={}", world.file("prometheus.yaml", config.to_string())));
        command.arg(format!("--web.listen-address={address}")).current_dir(world.path(""));
        Self { address, _process: Process::start(&mut command, &world.path("prometheus.log")) }
    }

    fn query(&self, expression: &str) -> Option<Vec<Value>> {
        let request = http().build().unwrap().get(format!("http://{}/api/v1/query", self.address));
        let reply: Value = request.query(&[("query", expression)]).send().ok()?.json().ok()?;
        reply["data"]["result"].as_array().cloned()
    }
}

#[test]
fn prometheus_finds_a_sidecar_that_declares_no_port() {
    let world = World::new(1);
    let sidecar = world.sidecar(&world.client(10)).start(&world);
    let containers = json!([{"name": "consul", "image": "a"}, {"name": "consul-tender", "image": "a"}]);
    world.pods.run(
        "client",
        sidecar.spec.listen.trim_end_matches(":8590"),
        json!({"spec": {"containers": containers}}),
    );

    let objects = Charts::shared().rendered(&[
        include_str!("../fixtures/values/hostnetwork-psp.yaml"),
        "tender: {monitoring: {podMonitor: true}}",
    ]);
    let endpoint =
        &objects.iter().find(|o| o["kind"] == "PodMonitor").unwrap()["spec"]["podMetricsEndpoints"][0];
    assert_eq!(endpoint.get("port"), None);
    // The Prometheus Operator passes these on under Prometheus's own names.
    let relabelings = endpoint["relabelings"].to_string().replace("Label", "_label");
    let discovery = json!({"role": "pod", "namespaces": {"names": [world.pods.name]},
        "kubeconfig_file": world.kubeconfig(&world.pods.plane.url())});
    let job = json!({"job_name": "a", "scrape_interval": "1s", "kubernetes_sd_configs": [discovery],
        "relabel_configs": serde_json::from_str::<Value>(&relabelings).unwrap()});
    let prometheus = Prometheus::start(&world, &json!({"scrape_configs": [job]}));
    eventually("a scrape", || {
        prometheus
            .query("consul_tender_ready{job='consul-tender', node!=''}")
            .is_some_and(|series| series.len() == 1)
    });
}

#[test]
fn monitoring_is_optional_and_fits_the_shipped_pods() {
    let plain = Charts::of(&skeleton_chart()).rendered(&[]);
    assert!(!plain.iter().any(is_for_monitoring));
    let objects = monitoring("helm");
    assert_eq!(objects, monitoring("helm3"));
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["release"] == "metrics"));
    let [monitor, _, dashboard] = objects;
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");
    assert_eq!(
        monitor["spec"]["podMetricsEndpoints"][0]["port"],
        Charts::shared().sidecar(&[])["ports"][0]["name"]
    );
}

#[test]
fn prometheus_has_every_metric_that_a_rule_or_a_panel_names() {
    let world = World::secured(1, json!({}));
    world.pods.serve("web-0", "web", "192.0.2.1");
    let (_agent, sidecar) = world.ready_pod(&world.client(10));

    let [_, rules, dashboard] = monitoring("helm");
    let target =
        json!({"targets": [sidecar.spec.listen], "labels": {"namespace": "consul", "pod": "a", "node": "a"}});
    let config = json!({
        "global": {"scrape_interval": "1s"},
        "rule_files": [world.file("rules.yaml", rules["spec"].to_string())],
        "scrape_configs": [
            {"job_name": "consul-tender", "static_configs": [target], "authorization": {"credentials": HEALTH_TOKEN}},
            {"job_name": "stranger", "static_configs": [{"targets": [sidecar.spec.listen]}]}]});
    let prometheus = Prometheus::start(&world, &config);
    let query = |expression: &str| prometheus.query(expression);
    eventually("both scrapes", || query("consul_tender_ready == 1").is_some_and(|series| series.len() == 2));
    let only_with_token =
        r#"count by (__name__) ({job="consul-tender"}) unless on (__name__) {job="stranger"}"#;
    let names = Vec::from_iter(query(only_with_token).unwrap().iter().map(|one| one["metric"].clone()));
    assert_eq!(names, [json!({"__name__": "consul_tender_passing_instances"})]);

    let dashboard: Value =
        serde_json::from_str(dashboard["data"]["consul-tender.json"].as_str().unwrap()).unwrap();
    let panels =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut metrics = 0;
    for source in panels.chain(rules["spec"]["groups"][0]["rules"].as_array().unwrap()) {
        let expression = source["expr"]
            .as_str()
            .unwrap()
            .replace("$namespace", "consul")
            .replace("$__rate_interval", "1m");
        assert!(query(&expression).is_some(), "Prometheus refuses {expression}");
        let words = || expression.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
        for metric in words().filter(|word| word.starts_with("consul_tender")) {
            assert!(!query(metric).unwrap().is_empty(), "the sidecar has no {metric}");
            metrics += 1;
        }
        for reason in words().filter(|word| word.starts_with(char::is_uppercase)) {
            let series = query(&format!("consul_tender_conditions{{reason='{reason}'}}")).unwrap();
            assert!(!series.is_empty(), "the sidecar has no reason {reason}");
        }
    }
    assert!(metrics > 10);
}
