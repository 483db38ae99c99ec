//! `--services`: this node's pods of Kubernetes Services. `tests/sync` compares them with the real catalog sync.

use std::net::TcpListener;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// With the Service `web`, which has opted in, and its pod `p`.
pub fn world() -> World {
    let world = World::new(1);
    world.allow_every_feature();
    world.pods.expose("web", json!({}));
    world.pods.annotate_service(
        "web",
        json!({"consul.hashicorp.com/service-sync": "true", "consul.hashicorp.com/service-name": "web"}),
    );
    world.pods.run("p", "192.0.2.1", json!({"metadata": {"labels": {"app": "web"}}}));
    world
}

/// The start of `printf web-192.0.2.1 | sha1sum`.
pub const ID: &str = "web-be81da8f0168";

fn new_pod(world: &World, flags: &[&str]) -> (Agent, Sidecar) {
    let client = world.client(10);
    world.start_pod(
        &client,
        &world.sidecar(&client).args(&["--journal-namespace", &world.pods.name]).args(flags),
    )
}

fn replace(world: &World, (mut agent, mut sidecar): (Agent, Sidecar), flags: &[&str]) -> (Agent, Sidecar) {
    sidecar.stop(Signal::SIGKILL);
    agent.stop(Signal::SIGTERM);
    new_pod(world, flags)
}

fn journal(world: &World) -> String {
    let mut secret = world
        .pods
        .plane
        .call(Method::GET, &world.pods.path(&format!("secrets/{}", world.node)), &Value::Null)
        .1;
    let bytes: k8s_openapi::ByteString =
        serde_json::from_value(secret["data"]["journal.json"].take()).unwrap_or_default();
    String::from_utf8(bytes.0).unwrap()
}

#[test]
fn an_endpoint_follows_its_pod_and_its_service() {
    let world = world();
    let zone = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "a"}}});
    world.pods.plane.must(Method::PATCH, &format!("/api/v1/nodes/{}", world.node), zone);
    world.pods.expose("quiet", json!({"selector": {"app": "web"}}));
    let (_agent, sidecar) = new_pod(&world, &["--services", "--node-labels=topology.kubernetes.io/zone"]);
    sidecar.await_state("ready");
    assert_eq!(world.catalog(), [ID], "Ready came before the services");
    assert_eq!(world.entry()["Services"][ID]["Meta"]["zone"], "a");
    sidecar.spec.exec(&["status", "svc/web"]).shows(0, &["by the Service", "passing"]);
    sidecar
        .spec
        .exec(&["status", "quiet"])
        .shows(1, &["lacks the annotation consul.hashicorp.com/service-sync"]);

    for (ready, health) in [(false, "critical"), (true, "passing")] {
        world.pods.set_status("p", "192.0.2.1", ready);
        world.await_health(ID, health);
        sidecar.await_fresh_pass();
        // Catalog sync copies a service into Kubernetes if this list lacks its tag.
        assert_eq!(world.server().get("catalog/services")["web"], json!(["k8s"]));
    }
    world.pods.annotate_service("web", json!({"consul.hashicorp.com/service-port": "81"}));
    eventually("the new port", || world.entry()["Services"][ID]["Port"] == 81);
    assert!(journal(&world).contains(r#""entries":[]"#), "it is not self-registered");

    world.pods.annotate_service("web", json!({"consul.hashicorp.com/service-sync": "false"}));
    world.await_catalog(&[]);
    world.pods.annotate_service("web", json!({"consul.hashicorp.com/service-sync": "true"}));
    world.await_health(ID, "passing");
    world.pods.begin_deleting("p");
    world.await_health(&format!("tender-hide:{ID}"), "passing");
    assert!(world.is_listed(ID), "it is the last instance");
    world.set_sibling(world.entry()["Services"][ID]["Service"].as_str().unwrap(), &["k8s"], "passing");
    eventually("it to be hidden", || !world.is_listed(ID));
    world.pods.delete("p");
    world.await_catalog(&[]);
}

#[test]
fn every_port_can_be_found_whatever_the_type() {
    let world = world();
    let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "198.51.100.1"}]}});
    world.pods.plane.must(Method::PATCH, &format!("/api/v1/nodes/{}/status", world.node), addresses);
    let ports = json!([{"name": "http", "port": 80, "targetPort": "http"}, {"name": "admin", "port": 90, "targetPort": 9090}]);
    let [node_ports, _] = [("node", "NodePort"), ("balanced", "LoadBalancer")].map(|(name, kind)| {
        world.pods.expose(name, json!({"type": kind, "selector": {"app": "web"}, "ports": ports}));
        let annotations =
            json!({"consul.hashicorp.com/service-name": name, "consul-tender/all-ports": "true"});
        let service = world.pods.annotate_service(name, annotations);
        [0, 1].map(|n| service["spec"]["ports"][n]["nodePort"].as_u64().unwrap())
    });
    let (_agent, sidecar) = new_pod(&world, &["--services-default", "--services-load-balancer"]);
    sidecar.await_state("ready");
    for (name, address, [http, admin]) in
        [("node", "198.51.100.1", node_ports), ("balanced", "192.0.2.1", [8080, 9090])]
    {
        for (suffix, port) in [("", http), ("-http", http), ("-admin", admin)] {
            let found =
                world.server().get(&format!("health/service/{name}{suffix}?passing"))[0]["Service"].take();
            assert_eq!(json!([found["Address"], found["Port"]]), json!([address, port]), "{name}{suffix}");
            assert_eq!(found["Meta"]["tender-port-admin"], admin.to_string());
        }
    }
    world.pods.annotate_service("node", json!({"consul-tender/all-ports": null}));
    eventually("two of the seven to go", || world.catalog().len() == 5);

    world.pods.annotate_service("node", json!({"consul.hashicorp.com/service-name": "web"}));
    sidecar
        .await_condition("InvalidService", "/node: consul.hashicorp.com/service-name: web is registered at");
    assert_eq!(world.entry()["Services"][ID]["Port"], 8080);
}

#[test]
fn a_writer_that_keeps_deleting_an_instance_is_reported() {
    let world = world();
    let (_agent, sidecar) = new_pod(&world, &["--services"]);
    sidecar.await_state("ready");
    eventually("SyncConflict", || {
        // As another cluster's catalog sync does, which knows the name and not the ID.
        world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": ID}));
        world.await_catalog(&[ID]);
        sidecar.await_fresh_pass();
        sidecar.condition("SyncConflict").contains(ID)
    });
    assert!(sidecar.is_ready() && sidecar.status().to_string().contains("--services-tag"));
}

#[test]
fn doctor_names_what_a_later_sync_registers_and_the_sidecars_would_not() {
    let world = world();
    let ips = json!({"podIPs": [{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}]});
    world.pods.patch_status("p", ips);
    // The second ID is from `printf web-2001:db8::1 | sha1sum`.
    for (id, address) in [(ID, "192.0.2.1"), ("web-b4adb567c414", "2001:db8::1")] {
        let meta = json!({"external-k8s-ns": world.pods.name});
        let service = json!({"ID": id, "Service": "web", "Address": address, "Tags": ["k8s"], "Meta": meta});
        world
            .server()
            .put("catalog/register", json!({"Node": "k8s-sync", "Address": "sync", "Service": service}));
    }
    let agent = world.client(10).start(&world);
    eventually("a leader", || agent.has_leader());
    let (proxy, spec) = world.proxy_agent(world.sidecar(&agent.spec));
    // The tests' Consul is too old to store the list.
    let add_ports = |node: &mut Value| {
        node["Services"][ID]["Ports"] =
            json!([{"Name": "a", "Port": 8080, "Default": true}, {"Name": "b", "Port": 9090}]);
    };
    proxy.treat(move |request| match request.contains("/catalog/node/k8s-sync") {
        true => Treatment::Rewrite(Box::new(add_ports)),
        false => Treatment::Pass,
    });
    let report = spec.exec(&["doctor", "--services", "--json"]).out;
    assert!(
        report.contains("not sync's list of 2") && report.contains("only its first IP family"),
        "{report}"
    );
}

#[test]
fn a_bad_service_gets_an_event_and_keeps_its_entry() {
    let world = world();
    let (_agent, sidecar) = new_pod(&world, &["--services-default"]);
    sidecar.await_state("ready");
    let service = world.pods.annotate_service("web", json!({"consul.hashicorp.com/service-port": "htpp"}));
    let message = format!(
        "Service {}/web: consul.hashicorp.com/service-port: the Service has no port named",
        world.pods.name
    );
    sidecar.await_condition("InvalidService", &message);
    let events = format!(
        "events?fieldSelector=involvedObject.kind=Service,involvedObject.uid={}",
        service["metadata"]["uid"].as_str().unwrap()
    );
    eventually("an Event on the Service", || {
        world
            .pods
            .plane
            .must(Method::GET, &world.pods.path(&events), Value::Null)
            .to_string()
            .contains(&message)
    });
    sidecar.spec.exec(&["status", "web"]).shows(0, &["InvalidService"]);

    world.pods.expose("other", json!({"selector": {"app": "web"}}));
    eventually("the other Service", || world.catalog().len() == 2);
    assert!(sidecar.is_ready() && world.health(ID) == "passing" && sidecar.count("deregister") == 0);
}

#[test]
fn a_forbidden_watch_of_services_deletes_nothing_and_stops_a_rollout() {
    let world = world();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&["--services", "--ready-timeout=0"]));
    let (mut agent, mut sidecar) = world.start_pod(&client, &spec);
    world.await_health(ID, "passing");
    sidecar.await_state("ready");
    proxy.treat(|request| {
        if request.contains("/services") { Treatment::Reply(403, String::new()) } else { Treatment::Pass }
    });
    proxy.cut();
    for _ in 0..2 {
        sidecar.await_condition("Forbidden", "services");
        sidecar.await_fresh_pass();
        assert!(sidecar.is_ready() && world.health(ID) == "passing");
        sidecar.stop(Signal::SIGKILL);
        sidecar = spec.start(&world);
    }
    world.pods.set_status("p", "192.0.2.1", false);
    world.await_health(ID, "critical");

    sidecar.stop(Signal::SIGKILL);
    agent.stop(Signal::SIGTERM);
    let (_agent, sidecar) =
        world.start_pod(&client, &SidecarSpec { state_dir: world.new_path("state"), ..spec });
    sidecar.await_condition("Starting", "a missing permission");
    proxy.heal();
    sidecar.await_state("ready");
}

#[test]
fn turning_the_source_off_stops_a_rollout() {
    let world = world();
    let pod = new_pod(&world, &["--services"]);
    eventually("the service to be noted", || journal(&world).contains("/web web "));
    let pod = replace(&world, pod, &["--ready-timeout=0"]);
    pod.1.await_condition(
        "ServicesDropped",
        &format!("--services or to one of its settings drops {}/web,", world.pods.name),
    );
    assert!(!pod.1.is_ready());
    let pod = replace(&world, pod, &["--services"]);
    pod.1.await_state("ready");
    assert_eq!(world.catalog(), [ID]);
}

#[test]
fn an_observer_says_what_it_would_register() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &["--services", "--observe"]);
    eventually("a report", || sidecar.log().contains(&format!("would register {ID}")));
    assert!(agent.services().is_empty());
}

#[test]
fn a_dead_pod_leaves_discovery_while_the_api_server_is_out_of_reach() {
    let world = World::new(1);
    world.allow_every_feature();
    let application = TcpListener::bind((world.ip(21), 8080)).unwrap();
    let check = json!({"consul-tender/check": "tcp", "consul-tender/check-interval": "1s"});
    world.pods.expose("web", json!({}));
    world.pods.annotate_service("web", check.clone());
    world.pods.run("p", &world.ip(21), json!({"metadata": {"labels": {"app": "web"}}}));
    world.pods.annotate("p", json!({"consul-tender/service": "own", "consul-tender/check": "https:http/ok"}));
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&["--services-default"]));
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    let probes = |kind: &str, status: &str| {
        world.checks().iter().filter(|c| c["Type"] == kind && c["Status"] == status).count()
    };
    eventually("an HTTP check", || world.checks().iter().any(|check| check["Type"] == "http"));
    world.pods.annotate("p", check);
    eventually("only TCP checks", || {
        probes("tcp", "passing") == 2 && world.checks().iter().all(|c| c["Type"] != "http")
    });

    proxy.treat(|_| Treatment::Close);
    proxy.cut();
    sidecar.await_condition("KubernetesUnreachable", "");
    drop(application);
    eventually("both services to fail", || probes("tcp", "critical") == 2);
}

#[test]
fn an_agent_that_can_is_told_to_follow_no_redirect() {
    let world = World::new(1);
    let check = json!({"consul-tender/service": "web", "consul-tender/check": "/ok"});
    world.pods.run("p", &world.ip(21), json!({"metadata": {"annotations": check}}));
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    for (version, told) in [
        ("1.10.9", Value::Null),
        ("1.10.10", json!(true)),
        ("1.11.4", Value::Null),
        ("2.0.3+ent", json!(true)),
    ] {
        proxy.treat(move |request| match request.ends_with("agent/self") {
            true => Treatment::Rewrite(Box::new(move |own| own["Config"]["Version"] = version.into())),
            false => Treatment::Pass,
        });
        sidecar.await_fresh_pass();
        world.pods.annotate("p", json!({"consul-tender/tags": version}));
        let sent = || proxy.writes().into_iter().find(|(_, body)| body["Tags"] == json!([version]));
        eventually("a registration", || sent().is_some());
        assert_eq!(sent().unwrap().1["Checks"][1]["DisableRedirects"], told);
    }
    assert_eq!(agent.services().len(), 1);
}
