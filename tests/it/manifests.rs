//! The Kustomize manifests, which must say what the chart says. `tests/cluster` runs them.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn kustomized(folder: &str) -> Vec<Value> {
    let mut kubectl = Command::new(tool("kubectl"));
    objects(&Ran::of(kubectl.args(["kustomize", &format!("{ROOT}/manifests/{folder}")])).shows(0, &[]).out)
}

fn pod(folder: &str) -> Value {
    one(&kustomized(folder), "DaemonSet", "")["spec"]["template"]["spec"].take()
}

/// What the sidecar's roles among `objects` allow, where, and to whom.
fn grants(objects: &[Value]) -> Value {
    let find = |kind: &str| {
        let is_ours = |object: &&Value| object["metadata"].to_string().contains("consul-tender");
        objects.iter().filter(is_ours).find(|object| object["kind"] == kind)
    };
    let grant = |kind: &str| {
        let (role, binding) = (find(kind)?, find(&format!("{kind}Binding")).unwrap());
        assert_eq!(binding["roleRef"]["name"], role["metadata"]["name"]);
        Some(json!([
            role["rules"],
            role["metadata"]["namespace"],
            binding["metadata"]["namespace"],
            binding["subjects"]
        ]))
    };
    json!([grant("ClusterRole").unwrap(), grant("Role")])
}

#[test]
fn the_shipped_roles_are_those_of_the_permission_table() {
    let table = |flags: &[&str]| grants(&objects(&printed_policy(&[&["--kubernetes"], flags].concat())));
    let charts = Charts::shared();
    let disk = "--registrations-dir=/a";
    for (values, flags) in [
        ("tender: {}", &["--bridge=false"][..]),
        ("tender: {hostPath: /a}", &[disk]),
        ("tender: {journal: true}", &["--journal-namespace=ns-tender"]),
        ("tender: {journal: true, hostPath: null, journalNamespace: j}", &["--journal-namespace=j", disk]),
        ("tender: {mesh: true}", &["--mesh"]),
        ("tender: {bridge: true}", &["--bridge"]),
        ("tender: {leave: with-node}", &["--leave=with-node"]),
        ("tender: {services: true}", &["--services"]),
        ("tender: {nodeLabels: a}", &["--node-labels=a"]),
        ("tender: {nodeCondition: true}", &["--node-condition"]),
        ("tender: {startupTaint: true}", &["--startup-taint"]),
        ("tender: {readinessGate: true}", &["--readiness-gate"]),
    ] {
        let chart = charts
            .rendered(&["{client: {hostNetwork: true}, tender: {journal: false, hostPath: ''}}", values]);
        let flags = [&["-n=ns", "--service-account=prod-consul-client"], flags].concat();
        assert_eq!(grants(&chart), table(&flags), "{values}");
    }
    let shipped = kustomized("daemonset");
    assert_eq!(grants(&shipped), table(&["--journal-namespace=consul-tender", disk]));
    assert_eq!(one(&shipped, "Namespace", "")["metadata"]["name"], "consul-tender");
    assert_eq!(one(&shipped, "DaemonSet", "")["metadata"]["namespace"], "consul");
}

#[test]
fn the_daemonset_has_the_charts_sidecar_and_volumes() {
    let mut pod = pod("daemonset");
    assert_eq!(pod["containers"][0]["name"], "consul");
    for id in ["runAsUser", "runAsGroup"] {
        pod["containers"][1]["securityContext"][id] = pod["securityContext"][id].clone();
    }
    let image = concat!("tender: {image: 'consul-tender:", env!("CARGO_PKG_VERSION"), "'}");
    let values = "{client: {join: [consul-server]}, tender: {healthTokenSecret: consul-tender-health}}";
    let chart = Charts::shared().client_pod(&[image, values])["spec"].to_string();
    let mut chart: Value = serde_json::from_str(&chart.replace("/ns/prod", "/consul/consul-client")).unwrap();
    chart["initContainers"][0]["image"] = pod["containers"][0]["image"].clone();
    // With Kustomize the rules are flags, and a file would widen those.
    for (list, name) in [("env", "TENDER_ALLOW_FILE"), ("volumeMounts", "tender-allow")] {
        chart["containers"][1][list].as_array_mut().unwrap().retain(|item| item["name"] != name);
    }
    assert_eq!(pod["initContainers"], chart["initContainers"]);
    assert_eq!(pod["containers"][1], chart["containers"][1]);
    for volume in pod["volumes"].as_array().unwrap().iter().filter(|volume| volume["name"] != "data") {
        assert!(chart["volumes"].as_array().unwrap().contains(volume), "{volume}");
    }
}

/// The chart's tests run these scripts. Its own go on to HashiCorp's command and hook.
#[test]
fn the_daemonsets_have_the_charts_gate_and_hook() {
    let ours = &pod("daemonset-host-network")["containers"][0];
    let charts = &Charts::shared().agent(&["client: {hostNetwork: true}"]);
    let script =
        |agent: &Value, command: &str| agent.pointer(command).unwrap()[2].as_str().unwrap().trim().to_owned();
    assert_eq!(script(ours, "/command").replace("docker-entrypoint.sh ", ""), script(charts, "/command"));
    let hook = "/lifecycle/preStop/exec/command";
    assert_eq!(script(ours, hook), script(charts, hook).replace("\"$@\"\n", ""));
}
