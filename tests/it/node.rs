//! `--node-condition` and `--startup-taint`: what the Node says of Consul.

use std::process::Command;
use std::sync::Once;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const TAINT: &str = "consul-tender/not-ready";
const BOTH: [&str; 2] = ["--node-condition", "--startup-taint"];

fn path(world: &World) -> String {
    format!("/api/v1/nodes/{}", world.node)
}

fn node(world: &World) -> Value {
    world.pods.plane.must(Method::GET, &path(world), Value::Null)
}

fn with_taints(keys: &[&str]) -> Value {
    let taint = |key: &&str| json!({"key": key, "value": "true", "effect": "NoSchedule"});
    json!({"spec": {"taints": Value::from_iter(keys.iter().map(taint))}})
}

fn is_tainted(world: &World) -> bool {
    node(world)["spec"].to_string().contains(TAINT)
}

/// With a Node that has these taints.
fn world(servers: u8, taints: &[&str]) -> World {
    let world = World::new(servers);
    world.allow_every_feature();
    world.pods.plane.must(Method::PATCH, &path(&world), with_taints(taints));
    world
}

#[track_caller]
fn await_verdict(world: &World, status: &str, reason: &str) -> Value {
    let mut condition = Value::Null;
    eventually(&format!("ConsulReady to be {status} for {reason}"), || {
        condition = condition_of(&node(world), "ConsulReady");
        condition["status"] == status && condition["reason"] == reason
    });
    condition
}

#[test]
fn the_condition_follows_this_node_and_is_written_on_a_change_only() {
    let mut world = world(3, &[]);
    world.pods.grant_patch(&["nodes/status"]);
    let (client, kubelets) = (world.client(10), condition_of(&node(&world), "Ready"));
    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&["--node-condition"]));
    let (mut agent, mut sidecar) = world.start_pod(&client, &spec);
    let ready = await_verdict(&world, "True", "Ready");
    assert!(sidecar.is_ready());

    // Neither one bad pod nor a new run of the sidecar is news for the Node.
    let writes = proxy.requests("PATCH /api/v1/nodes").len();
    world.pods.run("bad", "192.0.2.9", json!({"metadata": {"annotations": {"consul-tender/port": "80"}}}));
    sidecar.await_condition("InvalidPod", "");
    sidecar.stop(Signal::SIGKILL);
    let reads = proxy.requests("GET /api/v1/nodes").len();
    sidecar = spec.start(&world);
    eventually("two more reads of the Node", || proxy.requests("GET /api/v1/nodes").len() >= reads + 2);
    assert_eq!(proxy.requests("PATCH /api/v1/nodes").len(), writes);

    world.lose_quorum();
    world.pods.serve("p", "web", "192.0.2.1");
    let outage = await_verdict(&world, "True", "NoLeader");
    assert_eq!(outage["lastTransitionTime"], ready["lastTransitionTime"]);

    agent.stop(Signal::SIGKILL);
    let down = await_verdict(&world, "False", "AgentDown");
    assert!(down["message"].as_str().unwrap().contains("Next: Read the agent container's log"), "{down}");
    assert_ne!(down["lastTransitionTime"], ready["lastTransitionTime"]);
    let kubectl = |arguments: &[&str]| {
        let kubeconfig = world.pods.plane.kubeconfig(&world, &world.pods.plane.url(), ADMIN_TOKEN);
        Ran::of(Command::new(tool("kubectl")).args(arguments).env("KUBECONFIG", kubeconfig))
    };
    kubectl(&["describe", "node", &world.node]).shows(0, &["ConsulReady", "AgentDown", "Next: "]);

    sidecar.stop(Signal::SIGTERM);
    await_verdict(&world, "Unknown", "Leaving");
    let removal =
        include_str!("../../docs/nodes.md").split_once(" -p '").unwrap().1.split('\'').next().unwrap();
    kubectl(&["patch", "node", &world.node, "--subresource=status", "-p", removal]).shows(0, &[]);
    assert_eq!(node(&world)["status"]["conditions"], json!([kubelets]));
}

#[test]
fn the_taint_goes_at_the_first_ready_and_no_other_with_it() {
    let world = world(1, &["first", TAINT, "last"]);
    world.pods.grant_patch(&["nodes", "nodes/status"]);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&BOTH));
    // Between the sidecar's read and its write, another writer moves a new taint to where ours was.
    let (plane, node_path, once) = (world.pods.plane.clone(), path(&world), Once::new());
    proxy.treat(move |request| {
        if request.starts_with(&format!("PATCH {node_path}?")) {
            once.call_once(|| {
                drop(plane.must(Method::PATCH, &node_path, with_taints(&["first", "new", TAINT, "last"])))
            });
        }
        Treatment::Pass
    });
    let sidecar = spec.start(&world);
    await_verdict(&world, "False", "AgentDown");
    assert!(is_tainted(&world));

    let mut agent = client.start(&world);
    eventually("the taint to go", || !is_tainted(&world));
    assert!(sidecar.is_ready());
    assert_eq!(node(&world)["spec"], with_taints(&["first", "new", "last"])["spec"]);

    await_verdict(&world, "True", "Ready");
    agent.stop(Signal::SIGKILL);
    await_verdict(&world, "False", "AgentDown");
    assert!(!is_tainted(&world));
}

#[test]
fn a_missing_verb_is_named_and_costs_only_its_feature() {
    let world = world(1, &[TAINT]);
    let (client, web) = (world.client(10), world.pods.serve("p", "web", "192.0.2.1"));
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client).args(&BOTH));
    sidecar.await_condition("Forbidden", "patch nodes/status (");
    sidecar.await_condition("Forbidden", "patch nodes (");
    assert!(sidecar.is_ready() && world.is_listed(&web));
    sidecar.spec.exec(&["doctor", "--node-condition"]).shows(1, &["may not patch nodes/status"]);

    world.pods.grant_patch(&["nodes"]);
    eventually("the taint to go", || !is_tainted(&world));
    assert!(condition_of(&node(&world), "ConsulReady").is_null());
    world.pods.grant_patch(&["nodes/status"]);
    await_verdict(&world, "True", "Ready");
    sidecar.await_state("ready");
}

#[test]
fn a_wrong_node_name_changes_no_node() {
    let world = world(1, &[]);
    world.pods.grant_patch(&["nodes", "nodes/status"]);
    let (client, other) = (world.client(10), format!("{}-other", world.node));
    world.pods.plane.must(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": other}}));
    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&BOTH).env("TENDER_NODE_NAME", &other));
    let (_agent, mut sidecar) = world.start_pod(&client, &spec);
    sidecar.await_condition("WrongNode", "");
    eventually("two reads of the Node", || proxy.requests("GET /api/v1/nodes").len() >= 2);
    sidecar.stop(Signal::SIGTERM);
    assert_eq!(proxy.requests("PATCH /api/v1/nodes"), [""; 0]);
}
