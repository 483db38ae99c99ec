//! The chart's role and admission policy on a real API server, tried with the token of a client pod.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::is_ours;
use crate::support::*;

const ALL_THREE: &str = "tender: {nodeCondition: true, startupTaint: true, readinessGate: true}";
const TAINT: &str = "consul-tender/not-ready";
const ACCOUNT: &str = "prod-consul-client";

/// Applies our part of the chart in the world's namespace. Returns the tokens of a client pod, and of no pod.
fn install(world: &World) -> [String; 2] {
    let (plane, charts, mut template) = (&world.pods.plane, Charts::shared(), helm("helm"));
    template.args(["template", "prod", &charts.ours, "-n", &world.pods.name, "--kube-version=1.30.0"]);
    let mut ours = objects(&with_values(&mut template, &[CLIENTS, ON, ALL_THREE]).shows(0, &[]).out);
    ours.retain(is_ours);
    ours.sort_by_key(|object| object["kind"] != "Namespace");
    let list =
        world.file("ours.json", json!({"apiVersion": "v1", "kind": "List", "items": ours}).to_string());
    let kubeconfig = plane.kubeconfig(world, &plane.url(), ADMIN_TOKEN);
    Ran::of(Command::new(tool("kubectl")).env("KUBECONFIG", kubeconfig).args(["create", "-f", &list]))
        .shows(0, &[]);

    plane.must(Method::POST, &world.pods.path("serviceaccounts"), json!({"metadata": {"name": ACCOUNT}}));
    world.pods.create("client", json!({"spec": {"serviceAccountName": ACCOUNT}}));
    [json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "client"}}), json!({})].map(
        |spec| {
            let path = world.pods.path(&format!("serviceaccounts/{ACCOUNT}/token"));
            plane.must(Method::POST, &path, json!({"spec": spec}))["status"]["token"].as_str().unwrap().into()
        },
    )
}

fn taints(keys: &[&str]) -> Value {
    json!({"spec": {"taints": Value::from_iter(keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})))}})
}

fn condition(name: &str, status: &str) -> Value {
    json!({"status": {"conditions": [{"type": name, "status": status}]}})
}

fn journal(name: &str) -> Value {
    json!({"metadata": {"name": name}, "type": "consul-tender/journal"})
}

#[test]
fn a_sidecar_may_do_its_work_and_nothing_else() {
    let world = World::new(1);
    let (plane, other) = (&world.pods.plane, format!("{}-other", world.node));
    let [own_node, other_node] = [&world.node, &other].map(|name| {
        let mut node = condition("Ready", "True");
        node["metadata"] = json!({"name": name, "labels": {"pool": "a"}});
        plane.must(Method::POST, "/api/v1/nodes", node);
        let path = format!("/api/v1/nodes/{name}");
        plane.must(Method::PATCH, &path, taints(&["theirs", TAINT]));
        path
    });
    world.pods.create_gated("near", json!({"metadata": {"annotations": {"consul-tender/service": "web"}}}));
    world.pods.set_containers_ready("near", "192.0.2.1", false);
    world.pods.create_gated("far", json!({"spec": {"nodeName": other}}));
    let ([token, unbound], namespace) = (install(&world), format!("{}-tender", world.pods.name));
    let secrets = format!("/api/v1/namespaces/{namespace}/secrets");
    plane.must(Method::POST, &secrets, journal(&other));

    let call = |token: &str, method, path: &str, body: &Value| {
        let (status, reply) =
            plane.call_as(token, "strategic-merge-patch", method, &format!("{path}?dryRun=All"), body);
        if status < 300 { "allowed".into() } else { format!("{status} {}", reply["message"]) }
    };
    let (own_status, other_status) = (format!("{own_node}/status"), format!("{other_node}/status"));
    let [near, far] = ["near", "far"].map(|pod| world.pods.path(&format!("pods/{pod}/status")));
    let (ready, open) = (condition("ConsulReady", "True"), condition(READINESS_GATE, "True"));
    eventually("the policy", || {
        call(&token, Method::PATCH, &other_status, &ready).contains("only to its own")
    });

    let label = |value| json!({"metadata": {"labels": {"pool": value}}});
    let (elsewhere, field, of_another, taint) =
        ("only to its own", "no field but", "no condition but", "only remove the taint");
    let others_journal = format!("{secrets}/{other}");
    for (method, path, body, refusal) in [
        (Method::PATCH, &other_node, taints(&["theirs"]), elsewhere),
        (Method::PATCH, &own_node, taints(&[TAINT]), taint),
        (Method::PATCH, &own_node, taints(&["theirs", "new"]), taint),
        (Method::PATCH, &own_node, json!({"spec": {"unschedulable": true}}), field),
        (Method::PATCH, &own_node, label(json!("b")), field),
        (Method::PATCH, &own_node, label(Value::Null), field),
        (Method::PATCH, &own_status, label(json!("b")), field),
        (Method::PATCH, &own_status, json!({"status": {"capacity": {"cpu": "99"}}}), field),
        (Method::PATCH, &own_status, condition("Ready", "False"), of_another),
        (Method::PATCH, &own_status, condition(READINESS_GATE, "True"), of_another),
        (Method::PATCH, &far, open.clone(), elsewhere),
        (Method::PATCH, &near, condition("Ready", "True"), of_another),
        (Method::PATCH, &near, label(json!("b")), field),
        (Method::PATCH, &near, json!({"status": {"phase": "Failed"}}), field),
        (Method::PATCH, &world.pods.path("pods/near"), label(json!("b")), "cannot patch resource"),
        (Method::POST, &secrets, journal("third"), elsewhere),
        (Method::POST, &secrets, json!({"metadata": {"name": world.node}}), "no Secret but"),
        (Method::PUT, &others_journal, journal(&other), elsewhere),
        (Method::DELETE, &others_journal, Value::Null, elsewhere),
    ] {
        let reply = call(&token, method, path, &body);
        assert!(reply.starts_with("403") && reply.contains(refusal), "{path} {body}: {reply}");
    }

    // A token that names no node is refused, and the sidecar says by what.
    let (client, file) = (world.client(10), |token| plane.kubeconfig(&world, &plane.url(), token));
    let flags =
        ["--node-condition", "--startup-taint", "--readiness-gate", "--journal-namespace", &namespace];
    let spec = world.sidecar(&client).args(&flags);
    let (_agent, mut sidecar) = world.start_pod(&client, &spec.clone().env("KUBECONFIG", file(&unbound)));
    sidecar.await_condition("Forbidden", "ValidatingAdmissionPolicy");
    sidecar.stop(Signal::SIGKILL);

    let sidecar = spec.env("KUBECONFIG", file(&token)).start(&world);
    eventually("the cause of the wait", || world.pods.gate("near")["status"] == "False");
    world.pods.set_containers_ready("near", "192.0.2.1", true);
    let own_journal = format!("{secrets}/{}", world.node);
    eventually("all four writes", || {
        let node = plane.must(Method::GET, &own_node, Value::Null);
        condition_of(&node, "ConsulReady")["status"] == "True"
            && node["spec"] == taints(&["theirs"])["spec"]
            && world.pods.gate("near")["status"] == "True"
            && plane.call(Method::GET, &own_journal, &Value::Null).0 == 200
    });
    sidecar.await_state("ready");
    assert_eq!(call(&token, Method::DELETE, &own_journal, &Value::Null), "allowed");
    assert!(call(&token, Method::PATCH, &own_node, &taints(&["theirs", TAINT])).contains(taint));
    assert!(call(&token, Method::PATCH, &near, &condition(READINESS_GATE, "False")).contains("may not shut"));
}

#[test]
fn the_policy_comes_where_kubernetes_has_it_and_the_clients_tolerate_the_taint() {
    let charts = Charts::shared();
    let has_policy = |version: &str, values| {
        let mut template = helm("helm");
        template.args(["template", "prod", &charts.ours, "--kube-version", version]);
        with_values(&mut template, &[CLIENTS, ON, values])
            .shows(0, &[])
            .out
            .contains("ValidatingAdmissionPolicy")
    };
    assert!(has_policy("1.30.2-eks-1", "") && !has_policy("1.29.9", ALL_THREE));
    assert!(!has_policy("1.34.0", "tender: {admissionPolicy: false}"));

    let pod = charts.client_pod(&[ALL_THREE, "client: {tolerations: '- {key: theirs, operator: Exists}'}"]);
    let tolerations = json!([{"key": "theirs", "operator": "Exists"}, {"key": TAINT, "operator": "Exists"}]);
    assert_eq!(pod["spec"]["tolerations"], tolerations);
    assert_eq!(
        pod["spec"]["containers"][1]["args"],
        json!(["run", "--node-condition", "--startup-taint", "--readiness-gate"])
    );
}
