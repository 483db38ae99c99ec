//! `--leave with-node`: a rollout ends no session, and a node that goes still leaves.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

fn start(world: &World, leaves_by_itself: bool) -> (Agent, Sidecar) {
    let (client, spec) = specs(world, leaves_by_itself);
    world.start_gated_pod(&client, &spec)
}

fn specs(world: &World, leaves_by_itself: bool) -> (AgentSpec, SidecarSpec) {
    let client = world.client(10).with(json!({"leave_on_terminate": leaves_by_itself}));
    let spec = world.sidecar_with_every_feature(&client).env("TENDER_BRIDGE", false);
    let spec = spec
        .env("TENDER_LEAVE", "with-node")
        .env("TENDER_HOST_IP", &client.ip)
        .env("TENDER_LEAVE_TIMEOUT", 30);
    (client, spec)
}

fn ready(world: &World) -> (Agent, Sidecar) {
    world.allow_every_feature();
    world.pods.serve("p", "web", "192.0.2.1");
    let (agent, sidecar) = start(world, false);
    sidecar.await_state("ready");
    (agent, sidecar)
}

/// As the kubelet does, with the shipped preStop hook. Returns the sidecar's log.
pub fn stop_pod((mut agent, mut sidecar): (Agent, Sidecar)) -> String {
    std::fs::write(agent.spec.data_dir.join("tender-gate"), "stopping\n").unwrap();
    sidecar.signal(Signal::SIGTERM);
    eventually("the hook to end", || sidecar.spec.state_dir.join("stop").exists() || !agent.is_running());
    if agent.is_running() {
        agent.stop(Signal::SIGTERM);
    }
    assert!(sidecar.wait().success());
    sidecar.log()
}

pub fn lock(world: &World) -> String {
    let session = world.server().put("session/create", json!({"Node": world.node, "Name": "vault-lock"}));
    session["ID"].as_str().unwrap().into()
}

pub fn lives(world: &World, session: &str) -> bool {
    world.server().get(&format!("session/info/{session}?consistent"))[0].is_object()
}

#[test]
fn a_replacement_ends_no_session_and_no_service_leaves_the_catalog() {
    let world = World::new(1);
    let (agent, sidecar) = ready(&world);
    let session = lock(&world);
    // The sidecar's own token may not read sessions.
    let operator = sidecar.spec.clone().env("CONSUL_HTTP_TOKEN_FILE", world.file("root-token", ROOT_TOKEN));
    operator.exec(&["doctor"]).shows(0, &["1 session, and a rollout ends none"]);
    let stock = operator.env("TENDER_LEAVE", "always");
    stock.exec(&["doctor"]).shows(0, &["ends 1 session, and frees their locks", &session, "vault-lock"]);
    let created = || world.entry()["Services"][world.pods.id("p", "web")]["CreateIndex"].as_u64().unwrap();
    let before = created();

    world.pods.begin_deleting(OWN_POD);
    let (_agent, sidecar) = world.at_once(|| {
        assert!(stop_pod((agent, sidecar)).contains("stops without a leave"));
        world.renew_own_pod();
        start(&world, false)
    });
    sidecar.await_state("ready");
    assert!(lives(&world, &session) && created() == before);
    eventually("the restart's report", || sidecar.status()["restart"]["missing_seconds"] == 0.0);
    assert_eq!(sidecar.status()["restart"]["ended"], "stayed");
}

#[test]
fn a_node_that_is_drained_shut_down_or_unknown_leaves() {
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    for (path, change, is_deleted, cause) in [
        ("", json!({"spec": {"unschedulable": true}}), true, "the node is cordoned"),
        ("/status", not_ready, false, "the node is not Ready"),
        ("", Value::Null, true, "not found"),
    ] {
        let world = World::new(1);
        let pod = ready(&world);
        let method = if change.is_null() { Method::DELETE } else { Method::PATCH };
        world.pods.plane.must(method, &format!("/api/v1/nodes/{}{path}", world.node), change);
        if is_deleted {
            world.pods.begin_deleting(OWN_POD);
        }
        let log = stop_pod(pod);
        assert!(log.contains(cause) && log.contains("calling leave"), "{log}");
        eventually("the node to be gone", || world.entry().is_null());
    }
}

#[test]
fn an_agent_that_must_leave_is_never_told_to_stop_without_a_leave() {
    let world = World::new(1);
    let (agent, sidecar) = ready(&world);
    let stop = sidecar.spec.state_dir.join("stop");
    let cordon = json!({"spec": {"unschedulable": true}});
    world.pods.plane.must(Method::PATCH, &format!("/api/v1/nodes/{}", world.node), cordon);
    world.pods.begin_deleting(OWN_POD);
    stop_pod((agent, sidecar));
    assert!(!stop.exists(), "after a refused leave, the hook would not interrupt the agent");
}

#[test]
fn a_sidecar_that_stops_alone_on_a_cordoned_node_makes_no_leave() {
    let world = World::new(1);
    let (mut agent, mut sidecar) = ready(&world);
    let cordon = json!({"spec": {"unschedulable": true}});
    world.pods.plane.must(Method::PATCH, &format!("/api/v1/nodes/{}", world.node), cordon);
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert!(agent.is_running() && agent.member_status(&world.node) == Some(1));
    assert!(!sidecar.spec.state_dir.join("stop").exists(), "the next preStop hook would not wait");
}

#[test]
fn an_agent_or_an_address_that_does_not_fit_is_named_and_leaves() {
    for (leaves_by_itself, cause) in
        [(true, "leaves by itself on SIGTERM"), (false, "and not the node's 192.0.2.10")]
    {
        let world = World::new(1);
        world.allow_every_feature();
        let (client, spec) = specs(&world, leaves_by_itself);
        let spec = if leaves_by_itself { spec } else { spec.env("TENDER_HOST_IP", "192.0.2.10") };
        let (agent, sidecar) = world.start_gated_pod(&client, &spec);
        sidecar.await_state("degraded");
        sidecar.await_condition("CannotStay", cause);
        spec.exec(&["doctor"]).shows(1, &["CannotStay", cause]);
        world.pods.begin_deleting(OWN_POD);
        stop_pod((agent, sidecar));
        eventually("the node to be gone", || world.entry().is_null());
    }
}
