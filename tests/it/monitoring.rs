//! The chart's monitoring objects, and a real Prometheus that scrapes a sidecar. `tests/alerts` tests what fires.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn chart(helm: &str, settings: &str) -> Vec<Value> {
    let mut command = Command::new(tool(helm));
    command.args([
        "template",
        "tender",
        concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart"),
        "--set",
        settings,
    ]);
    serde_saphyr::from_multiple(&Ran::of(&mut command).shows(0, &[]).out).unwrap()
}

/// The PodMonitor, the PrometheusRule and the dashboard's ConfigMap.
fn monitoring(helm: &str) -> [Value; 3] {
    let settings = ["podMonitor=true", "alerts=true", "dashboard=true", "labels.release=metrics"];
    let objects = chart(helm, &settings.map(|setting| format!("tender.monitoring.{setting}")).join(","));
    ["PodMonitor", "PrometheusRule", "ConfigMap"]
        .map(|kind| objects.iter().find(|o| o["kind"] == kind).unwrap().clone())
}

#[test]
fn monitoring_is_optional_and_fits_the_shipped_pods() {
    let plain = chart("helm", "tender.serviceAccount=a");
    assert!(plain.iter().all(|o| o["kind"] != "ConfigMap" && o["apiVersion"] != "monitoring.coreos.com/v1"));
    let objects = monitoring("helm");
    assert_eq!(objects, monitoring("helm3"));
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["release"] == "metrics"));
    let [monitor, _, dashboard] = objects;
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");
    assert_eq!(
        monitor["spec"]["podMetricsEndpoints"][0]["port"],
        crate::values::sidecar("", &[])["ports"][0]["name"]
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
        "scrape_configs": [{"job_name": "consul-tender", "static_configs": [target]}]});
    let mut command = Command::new(tool("prometheus"));
    command.arg(format!("--config.file={}", world.file("prometheus.yaml", config.to_string())));
    command.arg(format!("--web.listen-address={}:9090", world.ip(50))).current_dir(world.path(""));
    let _prometheus = Process::start(&mut command, &world.path("prometheus.log"));
    let client = http().build().unwrap();
    let query = |expression: &str| -> Option<Vec<Value>> {
        let request =
            client.get(format!("http://{}:9090/api/v1/query", world.ip(50))).query(&[("query", expression)]);
        request.send().ok()?.json::<Value>().ok()?["data"]["result"].as_array().cloned()
    };
    eventually("a scrape", || query("consul_tender_ready == 1").is_some_and(|series| series.len() == 1));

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
