//! A service stays with what lasts of its pod, and passes to no stranger.

use super::*;
use crate::events::await_event;

#[test]
fn a_service_at_a_statefulsets_name_returns_with_its_pod_on_any_node() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &["--follow-pods"]);
    let start = |pods: &Namespace, host| {
        pods.run("db-0", &world.ip(host), json!({"spec": {"hostname": "db-0", "subdomain": "db"}}));
    };
    start(&world.pods, 21);
    register(&agent, "db", &format!("db-0.db.{}.svc.cluster.local", world.pods.name), json!({}));
    await_saved(&world, &["db"]);

    let far =
        Namespace { plane: world.pods.plane.clone(), name: world.pods.name.clone(), node: "far".into() };
    for (pods, host) in [(&world.pods, 22), (&far, 23)] {
        world.pods.delete("db-0");
        world.await_health("tender-hide:db", "critical");
        start(pods, host);
        eventually("the service to pass again", || world.is_listed("db"));
    }
    sidecar.await_state("ready");
}

#[test]
fn a_static_pods_service_outlasts_its_mirror_pod() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &["--follow-pods"]);
    let mirror = |hash| {
        let metadata = json!({"annotations": {"kubernetes.io/config.mirror": hash}});
        world.pods.run("static", &world.ip(21), json!({"metadata": metadata}))
    };
    mirror("first");
    register(&agent, "static", &world.ip(21), json!({}));
    await_saved(&world, &["static"]);

    world.pods.begin_deleting("static");
    sidecar.await_fresh_pass();
    world.pods.delete("static");
    sidecar.await_fresh_pass();
    let uid = mirror("first");
    eventually("the journal to have the new mirror pod", || journal(&world).contains(&uid));
    assert!(world.is_listed("static") && sidecar.metric("actions_total", "") == 0.0);

    world.pods.delete("static");
    mirror("edited");
    world.await_catalog(&[]);
}

#[test]
fn a_pod_that_was_waiting_for_an_ip_does_not_inherit_a_service_with_it() {
    let world = world();
    let client = world.client(10);
    let (agent, _sidecar) = world.start_pod(&client, &sidecar_for(&world, &client).args(&["--follow-pods"]));
    world.pods.create("waiting", json!({}));
    application(&world, &agent, "web", 21);
    eventually("the owner to be confirmed, which otherwise takes two minutes", || {
        let ledger = std::fs::read_to_string(client.data_dir.join("consul-tender.ledger"));
        ledger.is_ok_and(|ledger| ledger.contains(r#""settled":true"#))
    });
    world.pods.delete("web");
    world.pods.set_status("waiting", &world.ip(21), true);
    world.await_catalog(&[]);
}

#[test]
fn replicas_that_share_an_address_each_end_with_the_pod_in_their_id() {
    let world = world();
    let pod = new_pod(&world, &["--follow-pods"]);
    let names = ["web-0", "web-1", "web-x7k2p"];
    for (name, host) in names.into_iter().zip(21..) {
        world.pods.run(name, &world.ip(host), json!({}));
        register(&pod.0, "web", "web.shop.svc", json!({"ID": name}));
    }
    await_saved(&world, &names);
    names[1..].iter().for_each(|name| world.pods.delete(name));
    eventually("only the live one to pass", || names.map(|id| world.is_listed(id)) == [true, false, false]);

    let (agent, sidecar) = replace(&world, pod, &["--follow-pods"]);
    eventually("Ready", || sidecar.is_ready());
    assert_eq!(agent.services(), ["web-0"]);
}

#[test]
fn a_wrong_address_and_a_reaped_service_are_events_on_their_pods() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &["--follow-pods"]);
    world.pods.run("reaped", &world.ip(21), json!({}));
    let check = json!({"DeregisterCriticalServiceAfter": "1m"});
    register(&agent, "reaped", &world.ip(21), json!({"Check": check}));
    agent.put("agent/check/fail/service:reaped", Value::Null);

    world.pods.run("local", &world.ip(22), json!({}));
    let check = json!({"TCP": format!("{}:80", world.ip(22)), "Interval": "1h"});
    register(&agent, "local", "localhost", json!({"Check": null, "Checks": [check]}));
    register(&agent, "nowhere", "", json!({"Port": 80}));
    await_event(&world, "local", "InvalidRegistration", "has the address localhost");
    sidecar.await_condition("InvalidRegistration", "\"nowhere\" has no address");

    // Consul waits for a minute at least, and looks every 30 s.
    await_event(&world, "reaped", "InvalidRegistration", "DeregisterCriticalServiceAfter");
    assert!(!agent.services().contains(&"reaped".into()));
}
