//! Every kind of registration comes back as it was made.

use super::*;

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
    agent.await_root_token();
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
