//! The chart, rendered by real Helm. `tests/charts` runs these with HashiCorp's own charts.

mod acls;
mod admission;
mod agent;
mod disk;
mod package;
mod refusals;
mod releases;
mod sidecar;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const ALLOW: &str = "tender: {allow: [shop=*]}";
const ACLS: &str = "global: {acls: {manageSystemACLs: true}}";

fn is_ours(object: &Value) -> bool {
    object["metadata"]["labels"]["app.kubernetes.io/name"] == "consul-tender"
}

/// The client DaemonSet with each of the documented changes taken out again.
fn unpatched(mut daemonset: Value, stock: &Value) -> Value {
    let remove = |list: &mut Value, prefix: &str| {
        list.as_array_mut().unwrap().retain(|item| !item["name"].as_str().unwrap().starts_with(prefix));
    };
    let pod = &mut daemonset["spec"]["template"];
    let annotations = pod["metadata"]["annotations"].as_object_mut().unwrap();
    annotations.remove("cluster-autoscaler.kubernetes.io/enable-ds-eviction").unwrap();
    remove(&mut pod["spec"]["containers"], "consul-tender");
    remove(&mut pod["spec"]["volumes"], "consul-tender-health-token");
    remove(&mut pod["spec"]["volumes"], "tender-");
    if let Some(init) = pod["spec"].get_mut("initContainers") {
        remove(init, "tender-");
        for (n, container) in init.as_array_mut().unwrap().iter_mut().enumerate() {
            let theirs = &stock["spec"]["template"]["spec"]["initContainers"][n]["resources"];
            for kind in ["requests", "limits"] {
                container["resources"][kind]["cpu"] = theirs[kind]["cpu"].clone();
            }
        }
        if *init == json!([]) {
            pod["spec"].as_object_mut().unwrap().remove("initContainers");
        }
    }

    let agent = &mut pod["spec"]["containers"][0];
    remove(&mut agent["volumeMounts"], "tender-");
    remove(&mut agent["env"], "TENDER_POD_NAME");
    let command = agent["command"].as_array().unwrap()[4..].iter();
    agent["command"] = command
        .map(|word| word.as_str().unwrap().replace("${TENDER_POD_NAME}", "${HOSTNAME}"))
        .map(|word| word.replace("leave_on_terminate = false", "leave_on_terminate = true"))
        .collect();
    let hook = agent.pointer_mut("/lifecycle/preStop/exec/command").and_then(Value::as_array_mut);
    if let Some(hook) = hook.filter(|hook| hook.contains(&json!("hold"))) {
        hook.drain(..4);
        if hook.is_empty() {
            agent.as_object_mut().unwrap().remove("lifecycle");
        }
    }
    agent.as_object_mut().unwrap().remove("startupProbe").unwrap();
    agent["readinessProbe"] = stock["spec"]["template"]["spec"]["containers"][0]["readinessProbe"].clone();
    daemonset
}

/// Flux passes every release through Kustomize, which is stricter than Helm: it refuses a key that stands twice.
fn kustomize(release: &str) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("release.yaml"), release).unwrap();
    fs::write(folder.path().join("kustomization.yaml"), "resources: [release.yaml]").unwrap();
    Ran::of(Command::new(tool("kubectl")).arg("kustomize").arg(folder.path())).shows(0, &["consul-tender"]);
}

#[test]
fn for_any_values_off_is_stock_and_on_changes_only_the_clients() {
    let charts = Charts::shared();
    let files: Vec<_> = fs::read_dir(format!("{ROOT}/tests/fixtures/values")).unwrap().flatten().collect();
    assert!(files.len() > 10);
    for (file, helm) in files.iter().flat_map(|file| HELMS.map(|helm| (file.path(), helm))) {
        let theirs = fs::read_to_string(&file).unwrap();
        let case = format!("{} with {helm}", file.display());
        let more = match theirs.contains("default_policy") {
            true => "tender: {tokenSecret: {name: mine}}",
            false => "tender: {services: true}",
        };
        let text = |chart: &str, values: &[&str]| render(helm, chart, values).shows(0, &[]).out;
        let stock = objects(&text(&charts.official, &[&theirs]));
        assert!(objects(&text(&charts.ours, &[&theirs])) == stock, "{case}: off is not stock");

        let release = text(&charts.ours, &[&theirs, ON, ALLOW, more]);
        kustomize(&release);
        let mut on = objects(&release);
        on.retain(|object| !is_ours(object));
        let stock_clients = one(&stock, "DaemonSet", "-client");
        let clients = on
            .iter_mut()
            .find(|object| object["metadata"] == stock_clients["metadata"] && object["kind"] == "DaemonSet")
            .unwrap();
        *clients = unpatched(clients.take(), &stock_clients);
        assert_eq!(*clients, stock_clients, "{case}");
        assert!(on == stock, "{case}: another object has changed");
    }
}

#[test]
fn values_as_people_type_them_give_the_same_objects() {
    let charts = Charts::shared();
    let clean = charts.rendered(&["tender: {bridge: true, allow: [a=b, c=d]}"]);
    for typed in [
        "tender: {enabled: 'true', bridge: 'true', observe: 'false', journal: 'true', allow: 'a=b, c=d,'}",
        "tender:\r\n  bridge: yes\r\n  image: ' tender:1 '\r\n  allow: |\r\n    a=b\r\n    c=d\r\n",
        "tender: {bridge: true, allow: [a=b, c=d], journal: null, monitoring: null, policyJob: null, extraEnv: null}",
        "x-allow: &allow [a=b, c=d]\ntender: {bridge: true, allow: *allow, leaveTimeout: '', tokenSecret: null}",
    ] {
        assert!(charts.rendered(&[typed]) == clean, "{typed}");
    }
    let off = charts.rendered(&["tender: {enabled: 'false'}"]);
    assert!(off.iter().all(|object| !object.to_string().contains("consul-tender")));
}

#[test]
fn the_agent_service_selects_the_clients_of_the_callers_node() {
    let all = Charts::shared().rendered(&["global: {tls: {enabled: true}}", "tender: {agentService: true}"]);
    let service = &one(&all, "Service", "prod-consul-agent")["spec"];
    assert_eq!(service["internalTrafficPolicy"], "Local");
    let labels = &one(&all, "DaemonSet", "-client")["spec"]["template"]["metadata"]["labels"];
    assert!(service["selector"].as_object().unwrap().iter().all(|(key, value)| labels[key] == *value));
    let ports: Vec<_> = service["ports"].as_array().unwrap().iter().map(|port| &port["port"]).collect();
    assert_eq!(ports, [8501, 8502, 8600, 8600]);
}

#[test]
fn the_global_values_reach_our_container_and_objects() {
    let global = "global:
  imagePullPolicy: Always
  extraLabels: {team: mesh, app.kubernetes.io/name: other}
  acls: {annotations: 'release: {{ .Release.Name }}'}";
    let more = "tender: {agentService: true, monitoring: {podMonitor: true, alerts: true, dashboard: true}}";
    let charts = Charts::shared();
    let all = charts.rendered(&[ACLS, ALLOW, global, more]);
    let ours: Vec<_> = all.iter().filter(|object| is_ours(object)).collect();
    assert_eq!(ours.len(), 14);
    assert!(ours.iter().all(|object| object["metadata"]["labels"]["team"] == "mesh"));

    let job = &one(&all, "Job", "-tender-policy-")["spec"]["template"];
    assert_eq!(job["metadata"]["labels"]["team"], "mesh");
    assert_eq!(job["metadata"]["annotations"]["release"], "prod");
    assert_eq!(job["spec"]["containers"][0]["imagePullPolicy"], "Always");
    assert_eq!(charts.sidecar(&[global])["imagePullPolicy"], "Always");
    assert_eq!(charts.sidecar(&[global, "tender: {imagePullPolicy: Never}"])["imagePullPolicy"], "Never");
}

#[test]
fn the_client_pods_ask_the_autoscaler_to_evict_them() {
    let charts = Charts::shared();
    let key = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";
    let eviction = |more: &str| charts.client_pod(&[more])["metadata"]["annotations"][key].take();
    assert_eq!(eviction(""), json!("true"));
    assert_eq!(eviction("tender: {autoscalerEviction: false}"), Value::Null);
    assert_eq!(eviction(&format!(r#"client: {{annotations: '{key}: "false"'}}"#)), "false");
}

#[test]
fn every_value_is_in_the_schema_and_the_manual() {
    let read = |path: &str| fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let values: Value = serde_saphyr::from_str(&read("manifests/chart/values.yaml")).unwrap();
    let schema: Value = serde_json::from_str(&read("manifests/chart/values.schema.json")).unwrap();
    let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(keys(&values["tender"]), keys(&schema["definitions"]["tender"]["properties"]));
    let manual = read("docs/reference/values.md");
    for key in keys(&values["tender"]) {
        assert!(manual.contains(&format!("`{key}")), "add {key} to docs/reference/values.md");
    }
}
