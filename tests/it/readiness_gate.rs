//! `--readiness-gate`: a pod turns Ready only once callers can find it. No pod here is ever Ready for the API server.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::events::await_event;
use crate::mesh::register_as_controller;
use crate::support::*;

fn world(servers: u8) -> World {
    let world = World::new(servers);
    world.allow_every_feature();
    world.pods.grant_patch(&["pods/status"]);
    world
}

fn start(world: &World, pod: &str, ip: &str, manifest: Value) {
    world.pods.create_gated(pod, manifest);
    world.pods.set_containers_ready(pod, ip, true);
}

fn annotated(service: &str) -> Value {
    json!({"metadata": {"annotations": {"consul-tender/service": service}}})
}

#[track_caller]
fn await_open(world: &World, pod: &str) {
    eventually(&format!("the gate of {pod} to open"), || world.pods.gate(pod)["status"] == "True");
}

#[track_caller]
fn await_shut(world: &World, pod: &str, reason: &str, saying: &str) {
    eventually(&format!("{pod} to wait for {reason}, saying {saying:?}"), || {
        let gate = world.pods.gate(pod);
        assert_ne!(gate["status"], "True");
        gate["reason"] == reason && gate["message"].as_str().unwrap().contains(saying)
    });
}

/// Has the pod register itself with a check that fails, and then pass that check.
fn register_late(world: &World, agent: &Agent, pod: &str, ip: &str) {
    await_shut(world, pod, "NoService", "has not registered itself");
    agent.put(
        "agent/service/register",
        json!({"ID": "own-1", "Name": "own", "Address": ip, "Check": {"TTL": "1h"}}),
    );
    await_shut(world, pod, "NotPassing", "service:own-1");
    agent.put("agent/check/pass/service:own-1", Value::Null);
    await_open(world, pod);
    assert!(world.is_listed("own-1"));
}

#[test]
fn the_gate_opens_for_every_source() {
    let world = world(1);
    world.pods.expose("synced", json!({}));
    world.pods.annotate_service("synced", json!({"consul.hashicorp.com/service-sync": "true"}));
    world.pods.expose("web", json!({}));
    let client = world.client(10);
    let flags = ["--readiness-gate", "--services", "--mesh", "--mesh-transparent-proxy=false"];
    let spec = world.sidecar(&client).args(&flags).args(&["--journal-namespace", &world.pods.name]);
    let (agent, sidecar) = world.start_pod(&client, &spec);

    world.pods.create_gated("a", annotated("one,two"));
    world.pods.set_containers_ready("a", "192.0.2.1", false);
    await_shut(&world, "a", "ContainersNotReady", "");
    world.pods.set_containers_ready("a", "192.0.2.1", true);
    await_open(&world, "a");
    assert!(world.is_listed(&world.pods.id("a", "one")) && world.is_listed(&world.pods.id("a", "two")));

    start(&world, "s", "192.0.2.2", json!({"metadata": {"labels": {"app": "synced"}}}));
    await_open(&world, "s");
    assert!(world.catalog().iter().any(|id| id.starts_with("synced-") && world.is_listed(id)));

    start(&world, "own", "192.0.2.3", json!({}));
    await_event(&world, "own", "AwaitingRegistration", "has not registered itself");
    register_late(&world, &agent, "own", "192.0.2.3");

    // The controller takes the pod for unready, and its proxy does not listen yet.
    let ip = world.ip(21);
    world.pods.create_gated("m", Namespace::injected("web", json!({})));
    register_as_controller(&world, &agent, "m", &ip, "critical");
    world.pods.set_containers_ready("m", &ip, true);
    await_shut(&world, "m", "NotPassing", "m-web-sidecar-proxy");
    let _proxy = TcpListener::bind((ip, 20000)).unwrap();
    await_open(&world, "m");
    assert!(world.is_listed("m-web") && world.is_listed("m-web-sidecar-proxy"));
    sidecar.await_state("ready");
}

#[test]
fn the_gate_waits_for_the_catalog_and_no_outage_shuts_it() {
    let mut world = world(3);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&["--readiness-gate"]));
    let (mut agent, mut sidecar) = world.start_pod(&client, &spec);
    start(&world, "old", "192.0.2.1", json!({}));
    register_late(&world, &agent, "old", "192.0.2.1");

    world.lose_quorum();
    start(&world, "new", "192.0.2.2", annotated("web"));
    // The reason varies, since an agent can hold up a registration while its own sync waits for a leader.
    eventually("the gate to be shut for want of a leader", || {
        let gate = world.pods.gate("new");
        gate["status"] == "False" && gate["message"].to_string().contains("reports NoLeader")
    });
    world.regain_quorum();
    await_open(&world, "new");
    assert!(world.is_listed(&world.pods.id("new", "web")));

    // The next run of the sidecar gets an old list of pods, in which the gate is still shut.
    agent.stop(Signal::SIGKILL);
    sidecar.stop(Signal::SIGKILL);
    proxy.treat(|request| match request {
        _ if request.contains("watch=true") => Treatment::Mute,
        _ if request.starts_with("GET /api/v1/pods") => Treatment::Rewrite(Box::new(|list| {
            for pod in list["items"].as_array_mut().unwrap() {
                pod["status"]["conditions"] = json!([{"type": "ContainersReady", "status": "True"}]);
                pod["metadata"]["resourceVersion"] = json!("1");
            }
        })),
        _ => Treatment::Pass,
    });
    let writes = || proxy.requests(&format!("PATCH {}", world.pods.path("pods/old/status"))).len();
    let before = writes();
    let sidecar = spec.start(&world);
    sidecar.await_condition("AwaitingRegistration", "/old waits");
    assert!(writes() > before, "it did not even try");
    assert_eq!(world.pods.gate("old")["status"], "True");
}

#[test]
fn a_pod_that_cannot_turn_ready_is_told_why() {
    let world = World::new(1);
    world.allow_every_feature();
    let client = world.client(10);
    let spec = world.sidecar(&client).args(&["--allow=*=web"]);
    let (_agent, mut sidecar) = world.start_pod(&client, &spec);
    start(&world, "p", "192.0.2.1", annotated("web"));
    await_event(&world, "p", "InvalidPod", "--readiness-gate is off");

    sidecar.stop(Signal::SIGKILL);
    let sidecar = spec.args(&["--readiness-gate"]).start(&world);
    start(&world, "half", "192.0.2.2", annotated("web,db"));
    sidecar.await_condition("Forbidden", "patch pods/status");
    await_event(&world, "p", "AwaitingRegistration", "reports Forbidden");
    assert!(sidecar.is_ready() && world.is_listed(&world.pods.id("p", "web")));

    world.pods.grant_patch(&["pods/status"]);
    await_open(&world, "p");
    await_shut(&world, "half", "CannotRegister", "--allow");
    assert!(world.is_listed(&world.pods.id("half", "web")));
}
