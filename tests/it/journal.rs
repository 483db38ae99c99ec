//! What applications register by themselves outlives the agent, and what is dead does not.

mod brake;
mod definitions;
mod following;
mod health;
mod import;
mod owners;
mod refusals;
mod saving;
mod succession;

use std::process::Command;

use k8s_openapi::ByteString;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const VERBS: [&str; 4] = ["list", "watch", "create", "update"];

fn grant(world: &World, on_secrets: &[&str]) {
    world.pods.grant(json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
        {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": on_secrets}]));
}

fn world() -> World {
    let world = World::new(1);
    grant(&world, &VERBS);
    world
}

fn sidecar_for(world: &World, client: &AgentSpec) -> SidecarSpec {
    world.sidecar(client).env("TENDER_JOURNAL_NAMESPACE", &world.pods.name)
}

/// A client pod with an empty data directory.
fn new_pod(world: &World, args: &[&str]) -> (Agent, Sidecar) {
    let client = world.client(10);
    world.start_gated_pod(&client, &sidecar_for(world, &client).args(args))
}

fn kill((mut agent, mut sidecar): (Agent, Sidecar)) {
    sidecar.stop(Signal::SIGKILL);
    agent.stop(Signal::SIGKILL);
}

/// Kills the client pod, and starts the next.
fn replace(world: &World, pod: (Agent, Sidecar), args: &[&str]) -> (Agent, Sidecar) {
    kill(pod);
    new_pod(world, args)
}

/// An application's HTTP server, which answers 200 until it is told otherwise.
fn http_server(ip: &str) -> Proxy {
    let server = Proxy::start(ip, "");
    server.treat(|_| Treatment::Reply(200, "ok".into()));
    server
}

/// With an interval so long that the agent will not get to it by itself.
fn http_check(server: &Proxy) -> Value {
    json!({"Check": null, "Checks": [{"HTTP": format!("http://{}/", server.address), "Interval": "20h", "Status": "passing"}]})
}

fn is_passing(world: &World, service: &str) -> bool {
    world.server().get(&format!("health/service/{service}?passing&consistent")) != json!([])
}

fn secret_path(world: &World) -> String {
    world.pods.path(&format!("secrets/{}", world.node))
}

fn secret(world: &World) -> Value {
    world.pods.plane.call(Method::GET, &secret_path(world), &Value::Null).1
}

pub fn journal(world: &World) -> String {
    let content: ByteString =
        serde_json::from_value(secret(world)["data"]["journal.json"].take()).unwrap_or_default();
    String::from_utf8(content.0).unwrap()
}

fn overwrite(world: &World, journal: impl ToString) {
    let data = json!({"journal.json": ByteString(journal.to_string().into())});
    world.pods.plane.must(Method::PATCH, &secret_path(world), json!({"data": data}));
}

fn entries(world: &World) -> Vec<Value> {
    let journal: Value = serde_json::from_str(&journal(world)).unwrap_or_default();
    journal["entries"].as_array().cloned().unwrap_or_default()
}

#[track_caller]
fn await_saved(world: &World, ids: &[&str]) {
    eventually(&format!("the journal to hold {ids:?}"), || entries(world).iter().map(|e| &e["id"]).eq(ids));
}

/// A pod that started long ago, and the service of its name.
fn application(world: &World, agent: &Agent, name: &str, host: u8) {
    world.pods.run_old(name, &world.ip(host));
    register(agent, name, &world.ip(host), json!({}));
}

fn register(agent: &Agent, name: &str, address: &str, more: Value) {
    let mut service = json!({"Name": name, "Address": address, "Check": {"TTL": "1h", "Status": "passing"}});
    json_merge(&mut service, more);
    agent.put("agent/service/register", service);
}

#[test]
fn what_is_dead_or_forbidden_is_withheld_and_named() {
    let world = world();
    let client = world.client(10).with(json!({"enable_script_checks": true}));
    let (agent, sidecar) = world.start_pod(&client, &sidecar_for(&world, &client));
    for (name, host) in
        ["app-dies", "app-leaves", "app-lives", "app-moves", "app-yields", "banned"].iter().zip(21..)
    {
        application(&world, &agent, name, host);
    }
    let script = json!({"Check": null, "Checks": [{"Args": ["true", "script-secret"], "Interval": "1h"}]});
    register(&agent, "app-script", &world.ip(23), script);
    register(&agent, "app-unbound", &world.ip(40), json!({}));
    register(&agent, "app-unchecked", &world.ip(40), json!({"Check": null}));
    agent.put("agent/maintenance?enable=true&reason=drained", Value::Null);
    eventually("everything to be saved", || entries(&world).len() == 10);
    agent.put("agent/service/deregister/app-leaves", Value::Null);
    eventually("the deregistration to be saved", || entries(&world).len() == 9);
    assert!(!journal(&world).contains("script-secret"));
    kill((agent, sidecar));

    world.pods.delete("app-dies");
    world.pods.set_status("app-moves", &world.ip(31), true);
    world.pods.set_status("app-yields", &world.ip(32), true);
    world.pods.run("newcomer", &world.ip(25), json!({}));
    // Kubernetes keeps whole seconds, so a pod from the second of a registration could have made it.
    world.pods.patch_status("newcomer", json!({"startTime": jiff::Timestamp::now() + secs(1)}));
    let (agent, sidecar) = new_pod(&world, &["--allow", "*=app-*", "--accept-loss"]);
    sidecar.await_state("degraded");
    assert_eq!(agent.services(), ["app-lives", "app-unbound", "app-unchecked"]);
    world.await_catalog(&["app-lives", "app-unbound", "app-unchecked"]);
    assert_eq!(world.health("app-unbound"), "critical");
    assert_eq!(agent.get("agent/checks")["_node_maintenance"]["Notes"], "drained");
    let withheld = sidecar.condition("Withheld");
    let causes = ["is gone", "no longer has the address", "is a script", "/newcomer", "--allow"];
    assert_eq!(withheld.lines().count(), causes.len(), "{withheld}");
    assert!(withheld.lines().zip(causes).all(|(line, cause)| line.contains(cause)), "{withheld}");
}

#[test]
fn a_deregistration_is_told_from_an_empty_agent_across_restarts() {
    let world = world();
    let (mut agent, mut sidecar) = new_pod(&world, &[]);
    application(&world, &agent, "a", 21);
    application(&world, &agent, "b", 22);
    await_saved(&world, &["a", "b"]);

    sidecar.stop(Signal::SIGKILL);
    agent.put("agent/service/deregister/b", Value::Null);
    agent.stop(Signal::SIGKILL);
    agent = agent.spec.start(&world);
    sidecar = sidecar.spec.start(&world);
    await_saved(&world, &["a"]);
    assert_eq!(sidecar.count("restore"), 0);

    agent.stop(Signal::SIGKILL);
    for folder in ["services", "checks"] {
        std::fs::remove_dir_all(agent.spec.data_dir.join(folder)).unwrap();
    }
    agent = agent.spec.start(&world);
    eventually("the service to return", || agent.services() == ["a"]);
    await_saved(&world, &["a"]);
}

/// The journal has both services, and the client pod has been killed.
fn world_that_lost_a_and_b() -> World {
    let world = world();
    let first = new_pod(&world, &[]);
    application(&world, &first.0, "a", 21);
    application(&world, &first.0, "b", 22);
    await_saved(&world, &["a", "b"]);
    eventually("the brake to know them", || journal(&world).contains("/b\"]"));
    kill(first);
    world
}

#[test]
fn a_half_finished_restore_loses_nothing_and_rest_writes_nothing() {
    let world = world_that_lost_a_and_b();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(sidecar_for(&world, &client));
    proxy.treat(|request| if request.ends_with("/reload") { Treatment::Hang } else { Treatment::Pass });
    let second = world.start_pod(&client, &spec);
    eventually("the files to be written", || !proxy.requests("PUT /v1/agent/reload").is_empty());
    application(&world, &second.0, "c", 23);
    await_saved(&world, &["a", "b", "c"]);
    kill(second);

    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(sidecar_for(&world, &client));
    let (agent, sidecar) = world.start_gated_pod(&client, &spec);
    sidecar.await_state("ready");
    assert_eq!(agent.services(), ["a", "b", "c"]);
    for id in ["a", "b", "c"] {
        agent.put(&format!("agent/check/pass/service:{id}"), Value::Null);
    }
    eventually("their health to be saved", || journal(&world).matches("passing").count() == 3);
    // An Event about the start may still be on its way.
    let requests = || proxy.requests("").iter().filter(|request| !request.contains("/events")).count();
    let before = (requests(), world.snapshot());
    register(&agent, "a", &world.ip(21), json!({}));
    agent.put("agent/check/pass/service:b", Value::Null);
    sidecar.await_fresh_pass();
    assert_eq!((requests(), world.snapshot()), before);
}

#[test]
fn what_a_host_path_brings_back_for_a_dead_pod_is_a_ghost() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &[]);
    application(&world, &agent, "dies", 21);
    application(&world, &agent, "lives", 22);
    register(&agent, "unbound", &world.ip(40), json!({}));
    eventually("both pods to be known", || {
        entries(&world).iter().filter(|e| e["owner"].is_object()).count() == 2
    });
    let client = agent.spec.clone();
    kill((agent, sidecar));

    world.pods.delete("dies");
    let (agent, mut sidecar) = world.start_pod(&client, &sidecar_for(&world, &client));
    sidecar.await_condition("Ghost", "dies is registered, but its pod");
    sidecar.await_state("degraded");
    assert_eq!(agent.services(), ["dies", "lives", "unbound"]);

    sidecar.stop(Signal::SIGKILL);
    sidecar = sidecar.spec.clone().args(&["--prune-ghosts"]).start(&world);
    world.await_catalog(&["lives", "unbound"]);
    await_saved(&world, &["lives", "unbound"]);
    sidecar.await_state("ready");
}
