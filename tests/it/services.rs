//! Annotated pods are registered, mirrored, restored and removed.

use serde_json::json;

use crate::support::*;

#[test]
fn a_service_follows_its_pod_from_start_to_end() {
    let world = World::new(1);
    let (agent, sidecar) = world.ready_pod(&world.client(10));
    let annotations = json!({
        "consul-tender/service": " web, admin,\n", "consul-tender/port": "http, 9090",
        "consul-tender/tags": "blue, a\\,b", "consul-tender/meta-team": "shop", "consul-tender/weight": "5"});
    let uid = world.pods.create("p", json!({"metadata": {"annotations": annotations}}));
    let (web, admin) = (world.pods.id("p", "web"), world.pods.id("p", "admin"));

    world.pods.set_status("p", "192.0.2.1", false);
    world.await_catalog(&[&web, &admin]);
    assert_eq!(world.health(&format!("service:{web}")), "critical");
    let services = &world.entry()["Services"];
    let meta = json!({"managed-by": "consul-tender", "pod-name": "p", "pod-namespace": world.pods.name, "pod-uid": uid, "team": "shop"});
    let service = &services[&web];
    assert_eq!(
        json!([
            service["Service"],
            service["Address"],
            service["Port"],
            service["Tags"],
            service["Meta"],
            service["Weights"]["Passing"]
        ]),
        json!(["web", "192.0.2.1", 8080, ["blue", "a,b"], meta, 5])
    );
    assert_eq!(services[&admin]["Port"], 9090);

    world.pods.set_status("p", "192.0.2.1", true);
    world.await_health(&web, "passing");

    // An operator's drain outlives a change of definition.
    agent.put(&format!("agent/service/maintenance/{web}?enable=true"), json!(null));
    world.pods.annotate("p", json!({"consul-tender/service": "web", "consul-tender/port": "81"}));
    world.await_catalog(&[&web]);
    eventually("the new port", || world.entry()["Services"][&web]["Port"] == 81);
    assert_eq!(world.health(&format!("_service_maintenance:{web}")), "critical");

    world.pods.begin_deleting("p");
    world.await_health(&format!("tender-hide:{web}"), "passing");
    world.set_sibling("web", &["blue", "a,b"], "passing");
    world.await_health(&format!("tender-hide:{web}"), "critical");
    world.pods.set_status("p", "192.0.2.1", false);
    world.await_health(&format!("service:{web}"), "critical");
    assert_eq!(world.catalog(), [web]);
    world.pods.delete("p");
    world.await_catalog(&[]);

    let job = world.pods.serve("job", "job", "192.0.2.2");
    world.await_catalog(&[&job]);
    world.pods.patch_status("job", json!({"phase": "Succeeded"}));
    world.await_catalog(&[]);
    sidecar.await_state("ready");
}

#[test]
fn services_return_to_an_empty_agent_but_not_a_dead_pods() {
    let world = World::new(1);
    let (stays, dies) =
        (world.pods.serve("a", "web", "192.0.2.1"), world.pods.serve("b", "web", "192.0.2.2"));
    let (mut agent, sidecar) = world.ready_pod(&world.client(10));
    assert_eq!(world.catalog(), [&*stays, &*dies], "Ready came before the services");
    let id = agent.node_id();
    let empty = || world.client(10).with(json!({"node_id": id}));

    agent.stop(Signal::SIGTERM);
    world.pods.delete("b");
    agent = empty().start(&world);
    world.await_catalog(&[&stays]);

    // This time nothing at all happens in Kubernetes.
    agent.stop(Signal::SIGKILL);
    agent = empty().start(&world);
    eventually("the service on the agent", || agent.services() == [&*stays]);
    world.await_health(&stays, "passing");
    sidecar.await_state("ready");
}

#[test]
fn an_agent_that_crashes_reloads_our_checks_as_passing() {
    let world = World::new(1);
    let web = world.pods.serve("a", "web", "192.0.2.1");
    let (mut agent, mut sidecar) = world.ready_pod(&world.client(10));
    eventually("the check to be renewed", || sidecar.count("keep-alive") == 1);
    sidecar.stop(Signal::SIGKILL);
    agent.stop(Signal::SIGKILL);
    agent = agent.spec.start(&world);
    assert_eq!(agent.get("agent/checks")[format!("service:{web}")]["Status"], "passing");
}

#[test]
fn names_and_addresses_that_collide_stay_apart() {
    let world = World::new(1);
    let other = world.pods.plane.namespace(&format!("{}-b", world.pods.name), &world.node);
    let elsewhere = world.pods.plane.namespace(&format!("{}-c", world.pods.name), "another-node");
    let (ours, theirs) = (world.pods.serve("p", "web", "192.0.2.1"), other.serve("p", "web", "2001:db8::1"));
    elsewhere.serve("p", "web", "192.0.2.9");
    let on_host = json!({"metadata": {"annotations": {"consul-tender/service": "node"}}, "spec": {"hostNetwork": true}});
    let hosts = ["h1", "h2"]
        .map(|pod| (world.pods.run(pod, "192.0.2.10", on_host.clone()), world.pods.id(pod, "node")).1);
    let (_agent, mut sidecar) = world.ready_pod(&world.client(10));
    world.await_catalog(&[&ours, &theirs, &hosts[0], &hosts[1]]);
    assert_eq!(world.entry()["Services"][&theirs]["Address"], "2001:db8::1");
    assert_eq!(world.entry()["Services"][&hosts[1]]["Address"], "192.0.2.10");

    // Unseen by the sidecar, a pod is replaced under its name and its address passes to another.
    sidecar.stop(Signal::SIGKILL);
    world.pods.delete("p");
    world.pods.delete("h1");
    let uid = world.pods.create("p", json!({"metadata": {"annotations": {"consul-tender/service": "web"}}}));
    world.pods.set_status("p", "192.0.2.2", false);
    let heir = world.pods.serve("heir", "db", "192.0.2.1");
    let _sidecar = sidecar.spec.start(&world);
    world.await_catalog(&[&ours, &theirs, &hosts[1], &heir]);
    eventually("the new pod's entry", || world.entry()["Services"][&ours]["Meta"]["pod-uid"] == uid);
    assert_eq!(world.entry()["Services"][&ours]["Address"], "192.0.2.2");
    assert_eq!((world.health(&ours), world.health(&theirs)), ("critical".into(), "passing".into()));
}

#[test]
fn a_bad_pod_is_named_and_harms_nothing() {
    let world = World::new(1);
    let good = world.pods.serve("good", "web", "192.0.2.1");
    world.pods.serve("grabby", "db", "192.0.2.2");
    world.pods.serve("impostor", "consul", "192.0.2.3");
    world.pods.serve("hostile", "a\u{1b}[2J\"b", "192.0.2.4");
    world.pods.run(
        "typo",
        "192.0.2.5",
        json!({"metadata": {"annotations": {"consul-tender/servce": "web"}}}),
    );
    let client = world.client(10);
    let allow = format!("{0}=web*, {0}=consul, other=db", world.pods.name);
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client).env("TENDER_ALLOW", allow));
    sidecar.await_state("degraded");
    assert!(sidecar.is_ready());
    assert_eq!(world.catalog(), [&*good]);
    let invalid = sidecar.condition("InvalidPod");
    for expected in [
        "/grabby: consul-tender/service: --allow",
        "/impostor: ",
        "/hostile: ",
        "/typo: consul-tender/servce: is not",
    ] {
        assert!(invalid.contains(expected), "{invalid}");
    }
    assert!(!(sidecar.log() + &sidecar.get("/readyz").1).contains('\u{1b}'));

    // A working registration outlives a bad edit, and its health still follows the pod.
    world.pods.annotate("good", json!({"consul-tender/port": "70000"}));
    sidecar.await_condition("InvalidPod", "/good: consul-tender/port: \"70000\" is not from 1 to 65535");
    world.pods.set_status("good", "192.0.2.1", false);
    world.await_health(&good, "critical");
    assert_eq!(world.entry()["Services"][&good]["Port"], 8080);

    world.pods.annotate("good", json!({"consul-tender/port": null, "consul-tender/service": null}));
    world.await_catalog(&[]);
}

#[test]
fn the_sidecars_own_death_changes_nothing() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let (mut agent, mut sidecar) = world.start_pod(&client, &spec);
    // Another writer's services, one of them under an ID that a pod then asks for.
    let taken = world.pods.id("q", "web");
    agent.register("foreign");
    agent.register(&taken);
    world.pods.serve("q", "web", "192.0.2.2");
    world.await_catalog(&[&web, "foreign", &taken]);
    sidecar.await_condition("ServiceRefused", "another writer");
    sidecar.await_state("degraded");
    let (before, id) = (world.snapshot(), agent.node_id());

    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT] {
        let exit = sidecar.stop(signal);
        assert!(
            signal == Signal::SIGKILL
                || exit.success() && sidecar.log().contains("only the sidecar is stopping")
        );
        sidecar = spec.start(&world);
        eventually("a renewal of the check", || sidecar.count("keep-alive") == 1);
    }
    assert!(agent.is_running());
    assert_eq!(world.snapshot(), before);
    assert_eq!(std::fs::read_to_string(client.data_dir.join("node-id")).unwrap(), id);
    assert_eq!(proxy.requests("PUT /v1/agent/service").len(), 1);
    assert_eq!(proxy.requests("PUT /v1/agent/leave").len(), 0);
}

#[test]
fn a_service_that_consul_refuses_stops_no_other_and_is_retried() {
    let world = World::new(1);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    // Consul will not register this address.
    let refused = world.pods.serve("a", "web", "0.0.0.0");
    let good = world.pods.serve("b", "web", "192.0.2.1");
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("degraded");
    assert!(sidecar.condition("ServiceRefused").contains("Invalid service address"));
    assert_eq!(world.catalog(), [&*good]);
    assert!((3..20).contains(&proxy.requests("PUT /v1/agent/service/register").len()));

    world.pods.set_status("a", "192.0.2.2", true);
    world.await_catalog(&[&refused, &good]);
    sidecar.await_state("ready");
}

#[test]
fn an_observer_reports_and_writes_nothing() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (proxy, spec) =
        world.proxy_agent(world.sidecar(&client).env("TENDER_OBSERVE", "True").args(&["--leave=always"]));
    let mut sidecar = spec.start(&world);
    sidecar.await_condition("AgentDown", "");
    assert!(sidecar.is_ready());
    assert!(client.data_dir.join("node-id").exists() && spec.state_dir.join("go").exists());

    let agent = client.start(&world);
    sidecar.await_state("ready");
    let actions = &sidecar.status()["actions"];
    assert_eq!(
        json!([actions[0]["action"], actions[0]["target"], actions[0]["result"]]),
        json!(["register", web, "observed"])
    );
    assert_eq!(sidecar.count("register"), 1, "it was reported on every pass");
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert_eq!((agent.services(), proxy.requests("PUT")), (vec![], vec![]));
}

#[test]
fn no_name_or_key_is_special() {
    let world = World::secured(1, json!({}));
    let unready = world.pods.serve("a", "0-any-service", "192.0.2.1");
    world.pods.set_status("a", "192.0.2.1", false);
    let marked = json!({"consul-tender/service": "web", "consul-tender/meta-tender-seed": "true"});
    world.pods.run("b", "192.0.2.2", json!({"metadata": {"annotations": marked}}));
    let (agent, sidecar) = world.ready_pod(&world.client(10));
    let check = json!({"Name": "consul-tender seed", "TTL": "1h"});
    agent.put("agent/service/register", json!({"Name": "own", "Check": check}));
    let later = world.pods.serve("c", "web", "192.0.2.3");
    world.await_catalog(&[&unready, &world.pods.id("b", "web"), &later, "own"]);
    sidecar.await_fresh_pass();
    assert_eq!(["register", "deregister", "drop-check"].map(|action| sidecar.count(action)), [3, 0, 0]);
}
