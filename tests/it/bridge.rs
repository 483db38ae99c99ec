//! `--bridge`: a node's services stay in discovery while its client pod is replaced.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

fn prepared(world: World) -> World {
    world.allow_every_feature();
    world.pods.serve("p", "web", "192.0.2.1");
    world
}

fn bridging(world: &World, client: &AgentSpec) -> SidecarSpec {
    world.sidecar_with_every_feature(client).args(&["--leave-timeout=30"])
}

fn ready_pod(world: &World, host: u8) -> (Agent, Sidecar) {
    let client = world.client(host);
    let (agent, sidecar) = world.start_gated_pod(&client, &bridging(world, &client));
    sidecar.await_state("ready");
    (agent, sidecar)
}

/// The sidecar calls leave after its turn of 3 s, so the bridge is prepared by then on any machine.
fn begin_ending(world: &World, sidecar: &Sidecar) {
    world.pods.begin_deleting(OWN_POD);
    sidecar.signal(Signal::SIGTERM);
}

/// Returns the sidecar's log.
fn end(world: &World, pod: (Agent, Sidecar)) -> String {
    world.await_calm_leader();
    end_now(world, pod)
}

fn end_now(world: &World, (mut agent, mut sidecar): (Agent, Sidecar)) -> String {
    begin_ending(world, &sidecar);
    assert!(sidecar.wait().success());
    agent.wait();
    world.renew_own_pod();
    sidecar.log()
}

fn is_bridged(world: &World) -> bool {
    world.entry()["Node"]["Meta"]["tender-bridge"] == "true"
}

/// The catalog's services that have no check but passing ones.
fn passing(world: &World) -> Vec<String> {
    let failing: Vec<_> = world.checks().into_iter().filter(|check| check["Status"] != "passing").collect();
    let fails =
        |id: &String| failing.iter().any(|check| check["ServiceID"] == *id || check["ServiceID"] == "");
    world.catalog().into_iter().filter(|id| !fails(id)).collect()
}

fn while_passing<T>(world: &World, ids: &[String], work: impl FnOnce() -> T) -> T {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let passing = passing(world);
                assert_eq!(ids.iter().find(|id| !passing.contains(id)), None, "it left discovery");
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let _done = Done(&done);
        work()
    })
}

/// Every field but those that a rewrite changes and the agent derives.
fn definitions(world: &World) -> Value {
    let mut services = world.entry()["Services"].take();
    for service in services.as_object_mut().unwrap().values_mut() {
        let is_derived = |key: &String| key.ends_with("Index") || key.contains("an_ipv");
        let tagged = service["TaggedAddresses"].take().as_object().cloned().unwrap_or_default();
        service["TaggedAddresses"] = tagged.into_iter().filter(|(key, _)| !is_derived(key)).collect();
        service.as_object_mut().unwrap().retain(|key, _| !is_derived(key));
    }
    services
}

fn await_real_checks(world: &World, agent: &Agent) {
    eventually("the bridge and every placeholder's guard to go", || {
        let all = json!([agent.get("agent/checks"), world.snapshot()]).to_string();
        !all.contains("tender-gate:") && !all.contains("tender-bridge")
    });
}

/// A pod that registers itself, with a check that the agent runs.
fn application(world: &World, agent: &Agent, name: &str, host: u8, check: &str) {
    world.pods.run_old(name, &world.ip(host));
    let check = json!({"TCP": check, "Interval": "1h", "Status": "passing"});
    let tagged = json!({"wan": {"Address": "192.0.2.99", "Port": 443}});
    let service = json!({"Name": name, "Address": world.ip(host), "Meta": {"a": "b"}, "TaggedAddresses": tagged, "Check": check});
    agent.put("agent/service/register", service);
}

#[test]
fn what_is_serving_crosses_to_the_successor_from_all_three_sources() {
    let world = prepared(World::new(1));
    let pods = &world.pods;
    let mut ids: Vec<_> =
        (0..70).map(|n| pods.serve(&format!("a{n}"), "web", &format!("192.0.2.{n}"))).collect();
    ids.extend([&pods.id("p", "web"), "app", "m-mesh", "m-mesh-sidecar-proxy"].map(String::from));
    let [dying, drained, _, _] =
        ["dying", "drained", "unready", "ending"].map(|pod| pods.serve(pod, "web", "192.0.2.100"));
    pods.set_status("unready", "192.0.2.100", false);
    pods.expose("mesh", json!({}));
    pods.inject("m", "mesh", json!({"connect-service-upstreams": "db:1234"}));
    pods.set_status("m", &world.ip(21), true);
    let _envoy = std::net::TcpListener::bind((world.ip(21), 20000)).unwrap();
    let (agent, sidecar) = ready_pod(&world, 10);
    application(&world, &agent, "app", 22, &world.server().address());
    application(&world, &agent, "failing", 23, &world.server().address());
    agent.put("agent/check/register", json!({"Name": "own", "ServiceID": "failing", "TTL": "1h"}));
    agent.put(&format!("agent/service/maintenance/{drained}?enable=true"), Value::Null);
    let check = json!({"TTL": "1h", "Status": "passing"});
    agent
        .put("agent/service/register", json!({"Name": "of-no-pod", "Address": "db.example", "Check": check}));
    eventually("all to pass, and to be in the journal", || {
        ids.iter().all(|id| passing(&world).contains(id)) && sidecar.metric("services", "wanted") == 80.0
    });
    let before = definitions(&world);
    pods.begin_deleting("ending");

    assert!(end(&world, (agent, sidecar)).contains("the catalog has only the bridge"));
    let mut bridged = [&ids[..], &[dying.clone(), "of-no-pod".into()]].concat();
    bridged.sort();
    assert_eq!((world.catalog(), passing(&world)), (bridged.clone(), bridged));
    assert_eq!((world.health("serfHealth"), world.health(&dying)), ("".into(), "passing".into()));
    let as_before = || {
        let now = definitions(&world);
        ids.iter().for_each(|id| assert_eq!(now[id], before[id]));
    };
    as_before();

    pods.delete("dying");
    let client = world.client(11);
    let (agent, _sidecar) = while_passing(&world, &ids, || {
        // The worst case: the agent's first sync comes before any registration.
        let sidecar = world.start_at_gate(&client, &bridging(&world, &client));
        sidecar.signal(Signal::SIGSTOP);
        let agent = client.start(&world);
        eventually("the first sync", || agent.log().contains("Synced node info"));
        assert!(!agent.services().contains(&dying));
        sidecar.signal(Signal::SIGCONT);
        sidecar.await_state("ready");
        await_real_checks(&world, &agent);
        (agent, sidecar)
    });
    eventually("the dead pod's entry to go", || !world.catalog().contains(&dying));
    // Connect is off by default before 1.14, and then every proxy is refused, whatever its token.
    let is_denied =
        |line: &str| line.contains("Intention.Match") && !line.contains("Connect must be enabled");
    assert!(!agent.log().lines().any(is_denied), "a proxy ran without a token");
    assert!(!passing(&world).contains(&drained));
    assert_eq!(agent.get("agent/checks")["service:app"]["Type"], "tcp");
    as_before();
}

#[test]
fn on_a_host_path_no_check_that_the_agent_runs_starts_critical() {
    let world = prepared(World::new(1));
    let pods = &world.pods;
    pods.expose("mesh", json!({}));
    pods.inject("m", "mesh", json!({}));
    pods.set_status("m", &world.ip(21), true);
    let _listeners = [20000, 8080].map(|port| std::net::TcpListener::bind((world.ip(21), port)).unwrap());
    let [probed, drained] = ["probed", "drained"].map(|pod| {
        let asks = json!({"consul-tender/service": "web", "consul-tender/check": "tcp", "consul-tender/check-interval": "1m"});
        pods.run(pod, &world.ip(21), json!({"metadata": {"annotations": asks}}));
        pods.id(pod, "web")
    });
    let ids = [&probed, &pods.id("p", "web"), "m-mesh", "m-mesh-sidecar-proxy"].map(String::from);
    let (agent, sidecar) = ready_pod(&world, 10);
    agent.put(&format!("agent/service/maintenance/{drained}?enable=true"), Value::Null);
    eventually("all to pass", || ids.iter().all(|id| passing(&world).contains(id)));
    let client = agent.spec.clone();
    end(&world, (agent, sidecar));

    let (agent, _sidecar) = while_passing(&world, &ids, || {
        let sidecar = world.start_at_gate(&client, &bridging(&world, &client));
        sidecar.signal(Signal::SIGSTOP);
        let agent = client.start(&world);
        eventually("the first sync", || agent.log().contains("Synced node info"));
        sidecar.signal(Signal::SIGCONT);
        sidecar.await_state("ready");
        await_real_checks(&world, &agent);
        (agent, sidecar)
    });
    let checks = keys(&agent.get("agent/checks"));
    for kept in [
        format!("_service_maintenance:{drained}"),
        format!("tender-check:{probed}"),
        "service:m-mesh-sidecar-proxy:1".into(),
    ] {
        assert!(checks.iter().any(|id| id.starts_with(&kept)), "{kept} is not in {checks:?}");
    }
}

#[test]
fn a_proxy_that_the_catalog_refuses_stops_no_other() {
    let world = prepared(World::new(1));
    world.pods.expose("mesh", json!({}));
    // A transparent proxy gets this as an upstream with no port.
    if consul_is_at_least(10) {
        let defaults = json!({"Defaults": {"ConnectTimeoutMs": 1000}});
        world
            .server()
            .put("config", json!({"Kind": "service-defaults", "Name": "mesh", "UpstreamConfig": defaults}));
    }
    let mut ids = vec![world.pods.id("p", "web")];
    let start = |n: u8| {
        world.pods.inject(&format!("m{n}"), "mesh", json!({}));
        world.pods.set_status(&format!("m{n}"), &world.ip(21 + n), true);
        ids.extend([format!("m{n}-mesh"), format!("m{n}-mesh-sidecar-proxy")]);
        std::net::TcpListener::bind((world.ip(21 + n), 20000)).unwrap()
    };
    let _envoys: Vec<_> = (0..10).map(start).collect();
    ids.sort();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(bridging(&world, &client));
    let pod = world.start_gated_pod(&client, &spec);
    pod.1.await_state("ready");
    eventually("all to pass", || passing(&world) == ids);

    let spoil = |all: &mut Value| all["m0-mesh-sidecar-proxy"]["Proxy"]["DestinationServiceName"] = json!("");
    proxy.treat(move |request| {
        if request == "GET /v1/agent/services" {
            Treatment::Rewrite(Box::new(spoil))
        } else {
            Treatment::Pass
        }
    });
    let log = end(&world, pod);
    assert!(log.contains("the catalog has only the bridge") && log.contains("refused 1 more"), "{log}");
    ids.retain(|id| id != "m0-mesh-sidecar-proxy");
    assert_eq!(passing(&world), ids);
}

#[test]
fn a_placeholder_that_meets_a_reserved_name_is_replaced() {
    let world = prepared(World::new(1));
    world.pods.expose("mesh", json!({}));
    world.pods.inject("m", "mesh", json!({}));
    world.pods.set_status("m", &world.ip(21), true);
    let (mut old, mut sidecar) = ready_pod(&world, 10);
    application(&world, &old, "app", 22, &world.server().address());
    let saved = || {
        world
            .pods
            .plane
            .call(Method::GET, &world.pods.path(&format!("secrets/{}", world.node)), &Value::Null)
            .1
    };
    eventually("its health to be saved", || {
        let journal: ByteString =
            serde_json::from_value(saved()["data"]["journal.json"].take()).unwrap_or_default();
        String::from_utf8_lossy(&journal.0).contains("passing")
    });
    sidecar.stop(Signal::SIGKILL);

    let client = world.client(10);
    let spec = bridging(&world, &client).args(&["--node-id=clear"]);
    let (agent, sidecar) = world.at_once(|| {
        old.stop(Signal::SIGKILL);
        let sidecar = world.start_at_gate(&client, &spec);
        sidecar.signal(Signal::SIGSTOP);
        (client.start(&world), sidecar)
    });
    eventually("the first sync to fail", || agent.log().contains("is reserved by node"));
    sidecar.signal(Signal::SIGCONT);
    eventually("Ready", || sidecar.is_ready());
    await_real_checks(&world, &agent);
    crate::kept::await_real_checks(&agent);
    assert_eq!(agent.get("agent/checks")["service:app"]["Type"], "tcp");
}

#[test]
fn a_successor_with_a_new_id_takes_the_bridge_over() {
    let world = prepared(World::new(1));
    end(&world, ready_pod(&world, 10));
    let client = world.client(11);
    while_passing(&world, &[world.pods.id("p", "web")], || {
        let (agent, sidecar) =
            world.start_gated_pod(&client, &bridging(&world, &client).args(&["--node-id=clear"]));
        sidecar.await_state("ready");
        await_real_checks(&world, &agent);
        assert_eq!(world.entry()["Node"]["ID"], agent.node_id());
    });
}

#[test]
fn the_agents_last_sync_is_undone_and_with_no_successor_the_leader_removes_the_bridge() {
    let world = prepared(World::new(1));
    let (agent, mut sidecar) = ready_pod(&world, 10);
    let last_sync = json!({"ID": agent.node_id(), "Node": world.node, "Address": agent.spec.ip, "Service": {"Service": "late"}});
    world.await_calm_leader();
    begin_ending(&world, &sidecar);
    eventually("the bridge", || is_bridged(&world));
    world.server().put("catalog/register", last_sync);
    assert!(sidecar.wait().success());
    assert!(is_bridged(&world) && world.catalog() == [world.pods.id("p", "web")]);
    within(secs(60) + PATIENCE, "the leader's reconcile", || world.entry().is_null());
}

#[test]
fn it_is_kept_true_but_not_beyond_its_lifetime() {
    let world = prepared(World::new(1));
    let [kept, drained] = ["kept", "drained"].map(|pod| world.pods.serve(pod, "web", "192.0.2.2"));
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(bridging(&world, &client).args(&["--leave-timeout=1h"]));
    let (agent, sidecar) = world.start_gated_pod(&client, &spec);
    sidecar.await_state("ready");
    // So the path to the servers stays open, and the test plays the leader.
    proxy.treat(|request| if request == "PUT /v1/agent/leave" { Treatment::Hang } else { Treatment::Pass });
    let remove = || world.server().put("catalog/deregister", json!({"Node": world.node}));
    let await_bridge = |ids: &[&str]| {
        eventually(&format!("a bridge with {ids:?}"), || {
            // The agent is in truth alive, and may sync its node back.
            let node = world.entry()["Node"].take();
            if node.is_object() && node["Meta"]["tender-bridge"].is_null() {
                remove();
            }
            is_bridged(&world) && world.catalog() == ids
        });
    };
    world.await_calm_leader();
    begin_ending(&world, &sidecar);
    eventually("the call", || sidecar.log().contains("calling leave"));
    let prepared_by = Instant::now();
    await_bridge(&[&drained, &kept, &world.pods.id("p", "web")]);

    world.pods.begin_deleting("p");
    agent.put(&format!("agent/service/maintenance/{drained}?enable=true"), Value::Null);
    agent.register("late");
    await_bridge(&[&kept]);
    world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": kept}));
    await_bridge(&[&kept]);
    remove();
    await_bridge(&[&kept]);

    std::thread::sleep(secs(10).saturating_sub(prepared_by.elapsed()));
    remove();
    let looks = || proxy.requests("GET /v1/catalog/node/").len();
    let before = looks();
    eventually("more looks at the catalog", || looks() > before + 3);
    assert!(!is_bridged(&world));
}

#[test]
fn an_agent_that_exits_early_leaves_the_servers_as_a_path() {
    let world = prepared(World::new(1));
    let client = world.client(10);
    let spec = bridging(&world, &client).args(&[
        "--consul-servers",
        &world.ip(1),
        "--consul-servers-tls-name=server.dc1.consul",
    ]);
    let (proxy, spec) = world.proxy_agent(spec);
    let (_agent, mut sidecar) = world.start_gated_pod(&client, &spec);
    sidecar.await_state("ready");
    proxy.treat(|request| match request == "PUT /v1/txn" {
        true => Treatment::Reply(500, "rpc error: shutdown".into()),
        false => Treatment::Pass,
    });
    world.await_calm_leader();
    begin_ending(&world, &sidecar);
    assert!(sidecar.wait().success());
    assert!(is_bridged(&world) && world.catalog() == [world.pods.id("p", "web")]);
}

#[test]
fn a_node_that_is_going_or_unknown_gets_none() {
    let world = prepared(World::new(1));
    let assert_none = |pod, why: &str| {
        let log = end_now(&world, pod);
        assert!(log.contains(&format!("no bridge: {why}")) && log.contains("leave confirmed"), "{log}");
        assert_eq!(world.entry(), json!(null));
    };
    let pod = ready_pod(&world, 10);
    let node = format!("/api/v1/nodes/{}", world.node);
    world.pods.plane.must(Method::PATCH, &node, json!({"spec": {"unschedulable": true}}));
    assert_none(pod, "the node is cordoned");

    world.pods.plane.must(Method::PATCH, &node, json!({"spec": {"unschedulable": false}}));
    world.pods.grant_on_pods(&["list", "watch"]);
    let client = world.client(11);
    let pod =
        world.start_gated_pod(&client, &world.sidecar(&client).args(&["--bridge", "--leave-timeout=30"]));
    pod.1.await_state("degraded");
    pod.1.await_condition("Forbidden", "get nodes");
    assert_none(pod, "Kubernetes does not let us get nodes");
}

#[test]
fn a_service_that_our_token_may_not_write_spoils_no_other() {
    let world = prepared(World::secured(1, json!({})));
    world.server().set_rules("tender", &printed_policy(&["--node", &world.node, "--service-prefix=web"]));
    let (agent, sidecar) = ready_pod(&world, 10);
    world.pods.run_old("db", &world.ip(22));
    agent.put("agent/service/register", json!({"Name": "db", "Address": world.ip(22)}));
    eventually("the sidecar to know it", || {
        ["wanted", "catalog"].iter().all(|view| sidecar.metric("services{", view) == 2.0)
    });
    assert!(end(&world, (agent, sidecar)).contains("Consul refused 1 more"));
    assert_eq!(passing(&world), [world.pods.id("p", "web")]);
}

#[test]
fn a_name_that_our_token_may_not_register_gets_no_file() {
    let world = prepared(World::secured(1, json!({})));
    world.server().set_rules("tender", &printed_policy(&["--node", &world.node, "--service-prefix=web"]));
    world.pods.serve("d", "db", "192.0.2.2");
    let client = world.client(10);
    let (agent, sidecar) = world.start_gated_pod(&client, &bridging(&world, &client));
    sidecar.await_state("degraded");
    assert_eq!(agent.services(), [world.pods.id("p", "web")]);
}

/// As an earlier client pod has left it: each is a service of the pod `app`, with more fields.
fn store_journal<const N: usize>(world: &World, services: [(&str, Value); N]) {
    let uid = world.pods.run("app", &world.ip(22), json!({}));
    let entries = services.map(|(id, more)| {
        let mut service = json!({"Name": id, "Address": world.ip(22)});
        json_merge(&mut service, more);
        json!({"id": id, "pod": {"namespace": world.pods.name, "name": "app", "uid": uid}, "service": service})
    });
    let journal = ByteString(json!({"version": 1, "entries": &entries[..]}).to_string().into());
    let secret = json!({"metadata": {"name": world.node}, "type": "consul-tender/journal", "data": {"journal.json": journal}});
    world.pods.plane.must(Method::POST, &world.pods.path("secrets"), secret);
}

#[test]
fn no_entry_of_the_journal_stops_the_agent_or_the_other_entries() {
    let world = prepared(World::new(1));
    store_journal(
        &world,
        [
            ("app", json!({})),
            ("bad-family", json!({"TaggedAddresses": {"lan_ipv4": {"Address": "::1"}}})),
            ("bad-type", json!({"Port": "eighty"})),
            ("no-destination", json!({"Kind": "connect-proxy"})),
            ("no-name", json!({"Name": ""})),
        ],
    );
    let client = world.client(10);
    let (_agent, sidecar) = world.start_gated_pod(&client, &bridging(&world, &client));
    world.await_catalog(&["app", &world.pods.id("p", "web")]);
    eventually("the three that would stop it to be named", || {
        sidecar.condition("Withheld").lines().count() == 3
    });
    sidecar.await_condition("ServicesMissing", "bad-type");
}

#[test]
fn a_kubernetes_services_endpoint_crosses_too() {
    use crate::kubernetes_services::{ID, world};
    let world = world();
    let start = |host| {
        let client = world.client(host);
        let pod = world.start_gated_pod(&client, &bridging(&world, &client).args(&["--services"]));
        pod.1.await_state("ready");
        pod
    };
    end(&world, start(10));
    let _pod = while_passing(&world, &[ID.into()], || start(11));
    assert!(!is_bridged(&world));
}

#[test]
fn a_throttled_read_of_the_node_is_repeated() {
    let world = prepared(World::new(1));
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(bridging(&world, &client));
    let (agent, sidecar) = world.start_gated_pod(&client, &spec);
    sidecar.await_state("ready");
    let reads = crate::throttling::throttle_once(&proxy, 1, |request| request.contains("/nodes/"));
    let log = end(&world, (agent, sidecar));
    assert!(log.contains("bridged 1 service") && reads.lock().unwrap().len() == 2, "{log}");
}
