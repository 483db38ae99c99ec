//! What applications register by themselves outlives the agent, and what is dead does not.

mod brake;
mod following;
mod health;
mod import;
mod owners;
mod refusals;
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

/// Every definition as the agent has persisted it, without what is not part of one.
fn definitions(agent: &Agent) -> Value {
    fn drop_defaults(value: &mut Value) {
        value.as_array_mut().into_iter().flatten().for_each(drop_defaults);
        if let Some(fields) = value.as_object_mut() {
            fields.values_mut().for_each(drop_defaults);
            fields.retain(|_, value| {
                ![json!(null), json!(0), json!(""), json!(false), json!({}), json!([])].contains(value)
            });
        }
    }
    let mut all = json!({});
    for mut file in ["services", "checks"].into_iter().flat_map(|folder| crate::kept::saved(agent, folder)) {
        // An annotated pod's service comes from that pod.
        if file.to_string().contains("_other_annotated") && file["Check"]["Type"] != "maintenance" {
            continue;
        }
        let derived = json!({"Status": 0, "CheckID": 0, "Name": 0, "Notes": 0, "FailuresBeforeWarning": 0});
        json_merge(&mut file["ChkType"], derived);
        let check = ["CheckID", "Name", "Notes", "ServiceID"]
            .map(|key| file["Check"][key].as_str().unwrap_or_default());
        let mut definition = json!([file["Service"], file["ChkType"], check]);
        drop_defaults(&mut definition);
        all[format!("{} {}", file["Service"]["ID"], check[0])] = definition;
    }
    all
}

#[test]
fn every_definition_returns_and_its_checks_run() {
    let world = world();
    let node =
        world.pods.plane.must(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": world.node}}));
    let (mut agent, mut sidecar) = new_pod(&world, &[]);
    // etcd stands in for the application: it answers HTTP, TCP and gRPC health checks on one port.
    let (ip, address) = (world.ip(21), format!("{}:2379", world.ip(21)));
    let mut etcd = Command::new(tool("etcd"));
    etcd.arg("--data-dir").arg(world.path("app")).arg(format!("--listen-peer-urls=http://{ip}:2380"));
    etcd.args(["listen", "advertise"].map(|flag| format!("--{flag}-client-urls=http://{address}")));
    let mut app = Process::start(&mut etcd, &world.path("app.log"));
    world.pods.run("web", &ip, json!({}));
    let annotated = world.pods.serve("other", "annotated", &world.ip(22));

    // Consul's CLI registers through the official Go client.
    let service = json!({"service": {
        "id": "web-1", "name": "web", "address": ip, "port": 2379, "tags": ["a", "b"], "meta": {"k": "v", "empty": ""},
        "weights": {"passing": 5, "warning": 2}, "enable_tag_override": true,
        "tagged_addresses": {"wan": {"address": world.ip(23), "port": 443}},
        "checks": [
            {"id": "http", "name": "HTTP", "http": format!("http://{address}/health"), "method": "GET", "notes": "n",
             "header": {"X-Key": [SECRET]}, "interval": "1s", "timeout": "5s", "deregister_critical_service_after": "1h"},
            {"id": "tcp", "name": "TCP", "tcp": address, "interval": "1s"},
            {"id": "grpc", "name": "gRPC", "grpc": address, "interval": "1s"},
            {"id": "ttl", "name": "TTL", "ttl": "1h"}]}});
    let mut cli = Command::new(tool("consul"));
    cli.args([
        "services",
        "register",
        &format!("-token={ROOT_TOKEN}"),
        &format!("-http-addr={}", agent.address()),
    ]);
    eventually("the agent to find its server", || agent.has_leader());
    let registered = cli.arg(world.file("web.json", service.to_string())).output().unwrap();
    assert!(registered.status.success(), "{registered:?}");
    agent.put("agent/check/pass/ttl", Value::Null);
    let upstream = json!({"DestinationName": "db", "LocalBindPort": 1234});
    let proxy = json!({"Proxy": {"LocalServiceAddress": ip, "Upstreams": [upstream], "Config": {"n": 0}}});
    register(&agent, "api", &ip, json!({"Port": 80, "Connect": {"SidecarService": proxy}}));
    agent.put("agent/check/register", json!({"Name": "alias", "ServiceID": "api", "AliasService": "web-1"}));
    let all = ["api", "api-sidecar-proxy", &annotated, "web-1"];
    world.await_catalog(&all);
    for path in ["service/maintenance/api", &format!("service/maintenance/{annotated}")] {
        agent.put(&format!("agent/{path}?enable=true&reason=a%26b"), Value::Null);
    }
    let running = ["http", "tcp", "grpc", "alias"];
    running.iter().for_each(|check| world.await_health(check, "passing"));
    let before = (agent.definitions(""), definitions(&agent));

    world.pods.begin_deleting(OWN_POD);
    agent.signal(Signal::SIGTERM);
    assert!(sidecar.stop(Signal::SIGTERM).success() && agent.wait().success());
    assert_eq!(secret(&world)["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);
    assert!(!journal(&world).contains(ROOT_TOKEN) && journal(&world).contains(SECRET));
    world.pods.delete(OWN_POD);
    world.pods.run(OWN_POD, &world.ip(10), json!({}));
    let (agent, successor) = new_pod(&world, &["--log-level=debug"]);
    successor.await_state("ready");
    assert_eq!(world.catalog(), all, "Ready came before the services");
    assert_eq!(agent.definitions(""), before.0);
    crate::kept::await_real_checks(&agent);
    assert_eq!(definitions(&agent), before.1);
    assert_eq!(world.health("ttl"), "critical", "with EnableTagOverride, only a heartbeat may say otherwise");
    agent.put("agent/check/pass/ttl", Value::Null);

    running.iter().for_each(|check| world.await_health(check, "passing"));
    app.stop(Signal::SIGKILL);
    running.iter().for_each(|check| world.await_health(check, "critical"));
    agent.put("agent/check/warn/ttl", Value::Null);
    world.await_health("ttl", "warning");
    agent.put("agent/service/deregister/api", Value::Null);
    world.await_catalog(&[&annotated, "web-1"]);
    let output =
        [sidecar.log(), successor.log(), successor.get("/status").1, successor.get("/metrics").1].concat();
    assert!(!output.contains(SECRET));
}

#[test]
fn a_sidecar_proxy_outlives_a_reload_and_needs_no_server() {
    // With ACLs nothing at all can be registered without a server.
    let mut world = World::build(&ControlPlane::shared(), 1, None);
    grant(&world, &VERBS);
    let (agent, sidecar) = new_pod(&world, &[]);
    eventually("the agent to find its server", || agent.has_leader());
    application(&world, &agent, "web", 21);
    register(&agent, "api", &world.ip(21), json!({"Port": 80, "Connect": {"SidecarService": {}}}));
    agent.put("agent/reload", Value::Null);
    let h2ping = json!({"CheckID": "h2", "H2PING": format!("{}:1", world.ip(21)), "H2PingUseTLS": false, "Interval": "1h"});
    let last = if consul_is_at_least(11) { json!({"Check": null, "Checks": [h2ping]}) } else { json!({}) };
    register(&agent, "zed", &world.ip(21), last);
    let all = ["api", "api-sidecar-proxy", "web", "zed"];
    await_saved(&world, &all);
    let checks = keys(&agent.get("agent/checks"));
    kill((agent, sidecar));

    world.servers[0].stop(Signal::SIGKILL);
    let (agent, sidecar) = new_pod(&world, &[]);
    assert_eq!(agent.services(), all);
    crate::kept::await_real_checks(&agent);
    assert!(!definitions(&agent).to_string().contains(r#""H2PingUseTLS":true"#));
    world.servers[0] = world.server().spec.spawn(&world);
    sidecar.await_state("ready");
    assert_eq!((agent.services(), keys(&agent.get("agent/checks"))), (all.map(String::from).into(), checks));
    agent.put("agent/service/deregister/api", Value::Null);
    world.await_catalog(&["web", "zed"]);
}

#[test]
fn a_gateway_a_node_check_and_a_check_on_an_annotated_service_return() {
    let world = world();
    let (annotated, pod) = (world.pods.serve("p", "web", "192.0.2.1"), new_pod(&world, &[]));
    world.pods.run("gateway", &world.ip(21), json!({}));
    register(&pod.0, "gateway", &world.ip(21), json!({"Kind": "mesh-gateway", "Port": 8443}));
    pod.1.await_state("ready");
    pod.0.put("agent/check/register", json!({"Name": "disk", "TTL": "1h"}));
    pod.0.put("agent/check/register", json!({"Name": "added", "ServiceID": annotated, "TTL": "1h"}));
    await_saved(&world, &["_check:added", "_check:disk", "gateway"]);
    let (agent, _sidecar) = replace(&world, pod, &[]);
    let checks = agent.get("agent/checks");
    assert_eq!(agent.services(), ["gateway", &annotated]);
    assert!(["added", "disk"].iter().all(|id| checks[id]["Status"] == "critical"), "{checks}");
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
fn a_predecessors_last_save_and_its_successors_are_merged() {
    let world = world();
    let client = world.client(11).with(json!({"node_name": "predecessor"}));
    let spec = sidecar_for(&world, &client).args(&["--node-id=off", "--leave=never", "--leave-timeout=30s"]);
    let (proxy, spec) = world.proxy_api(spec);
    let (old_agent, mut predecessor) = world.start_pod(&client, &spec);
    application(&world, &old_agent, "early", 21);
    await_saved(&world, &["early"]);
    proxy.treat(|_| Treatment::Close);
    proxy.cut();
    application(&world, &old_agent, "late", 22);

    let (agent, _successor) = new_pod(&world, &[]);
    application(&world, &agent, "new", 23);
    await_saved(&world, &["early", "new"]);
    // With no watch, its copy of the journal is out of date when it saves.
    proxy.treat(|request| if request.contains("watch=") { Treatment::Close } else { Treatment::Pass });
    assert!(predecessor.stop(Signal::SIGTERM).success());
    await_saved(&world, &["early", "late", "new"]);
    eventually("the late save to be restored", || agent.services() == ["early", "late", "new"]);
}

#[test]
fn a_last_save_that_runs_out_of_time_is_named() {
    let world = world();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(sidecar_for(&world, &client).args(&["--leave=never"]));
    let (agent, mut sidecar) = world.start_pod(&client, &spec);
    application(&world, &agent, "early", 21);
    await_saved(&world, &["early"]);
    let (saves, before) = (|| proxy.requests("PUT").len(), proxy.requests("PUT").len());
    proxy.treat(|request| if request.starts_with("PUT") { Treatment::Close } else { Treatment::Pass });
    agent.put("agent/service/deregister/early", Value::Null);
    eventually("a long pause between failed saves", || saves() >= before + 5);
    proxy.treat(|request| if request.starts_with("PUT") { Treatment::Hang } else { Treatment::Pass });
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert!(sidecar.log().contains("last changes may not have been saved"));
}

#[test]
fn a_journal_that_cannot_be_read_is_left_alone() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &[]);
    application(&world, &agent, "a", 21);
    await_saved(&world, &["a"]);
    let mut edited = entries(&world);
    for (content, cause) in [
        ("{\"version\": 2}".into(), "format version 2"),
        ("{\"version\": 1, \"entr".into(), "unreadable"),
        (json!({"version": 1, "entries": vec![0; 5001]}).to_string(), "more than 5000"),
    ] {
        overwrite(&world, &content);
        sidecar.await_condition("JournalError", cause);
        register(&agent, "b", &world.ip(21), json!({"Tags": [cause]}));
        throughout(secs(2), "the journal is as it was", || journal(&world) == content);
    }

    let like_a = |id: &str, check: Value| json!({"id": id, "owner": edited[0]["owner"], "service": {"Name": id, "Address": world.ip(21)}, "checks": [check]});
    let script = like_a("script", json!({"CheckID": "s", "args": ["true"], "TTL": 1}));
    let sound = like_a("sound", json!({"CheckID": "t", "Name": "t", "TTL": 60e9}));
    let refused = like_a("refused", json!({"CheckID": "u", "TTL": "soon"}));
    edited.extend([json!({"id": "bad", "service": {}, "checks": 7}), refused, script, sound]);
    overwrite(&world, json!({"version": 1, "entries": edited}));
    await_saved(&world, &["a", "b", "refused", "script", "sound", "bad"]);
    sidecar.await_condition("JournalError", "unreadable entries, which are left as they are: bad");
    sidecar.await_condition("Withheld", "script is not restored");
    sidecar.await_condition("Withheld", "refused is not restored");
    world.await_catalog(&["a", "b", "sound"]);

    world.pods.plane.must(Method::DELETE, &secret_path(&world), Value::Null);
    await_saved(&world, &["a", "b", "sound"]);
    sidecar.await_state("ready");

    // A file in the place of a folder is unreadable for root too.
    let (services, aside) = (agent.spec.data_dir.join("services"), world.path("aside"));
    sidecar.signal(Signal::SIGSTOP);
    std::fs::rename(&services, &aside).unwrap();
    std::fs::write(&services, "").unwrap();
    sidecar.signal(Signal::SIGCONT);
    sidecar.await_condition("JournalError", "cannot read the agent's data directory");
    throughout(secs(2), "the journal is as it was", || entries(&world).len() == 3);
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

#[test]
fn a_missing_verb_or_a_hung_api_server_stalls_nothing_else() {
    let world = World::new(1);
    let id = world.pods.serve("p", "web", &world.ip(21));
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(sidecar_for(&world, &client).args(&["--ready-timeout=0"]));
    let (agent, sidecar) = world.start_pod(&client, &spec);
    world.await_catalog(&[&id]);
    sidecar.await_condition("Forbidden", "list secrets");
    sidecar.await_condition("Starting", "a missing permission");
    grant(&world, &VERBS);
    sidecar.await_state("ready");
    eventually("the Secret, so that the next save is an update", || !journal(&world).is_empty());

    grant(&world, &VERBS[..3]);
    // The API server's authorizer learns of the change a moment later, so one save may still get through.
    let mut changes = 0..;
    eventually("a refused save", || {
        register(
            &agent,
            "own",
            &world.ip(21),
            json!({"Meta": {"change": changes.next().unwrap().to_string()}}),
        );
        sidecar.condition("Forbidden").contains("update secrets")
    });
    proxy.treat(|request| if request.starts_with("PUT") { Treatment::Hang } else { Treatment::Pass });
    let puts = proxy.requests("PUT").len();
    eventually("a save to hang", || proxy.requests("PUT").len() > puts);
    world.pods.delete("p");
    world.await_catalog(&["own"]);
    grant(&world, &VERBS);
    proxy.heal();
    await_saved(&world, &["own"]);
}
