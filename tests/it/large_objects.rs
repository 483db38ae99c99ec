//! Whatever the API server takes, one object harms only itself.

use reqwest::Method;
use serde_json::{Value, json};

use crate::limits::{CAP_MIB, capped};
use crate::support::*;

/// The API server writes each `<` as six bytes, so this is served as 6 MB.
fn xml() -> String {
    "<".repeat(1_000_000)
}

fn asking_for(service: &str, mut more: Value) -> Value {
    json_merge(&mut more, json!({"metadata": {"annotations": {"consul-tender/service": service}}}));
    more
}

fn container(more: Value) -> Value {
    let mut container = json!({"name": "app", "image": "app", "ports": [{"containerPort": 80}]});
    json_merge(&mut container, more);
    json!({"spec": {"containers": [container]}})
}

fn many_keys(count: usize) -> Value {
    Value::from_iter((0..count).map(|n| (format!("{n:x}"), "")))
}

fn await_catalog(world: &World, mut ids: Vec<String>) {
    ids.sort_unstable();
    within(3 * PATIENCE, &format!("the catalog to hold {ids:?}"), || world.catalog() == ids);
}

#[test]
fn pods_that_are_served_as_many_megabytes_are_followed_like_any_other() {
    let world = World::new(1);
    let run = |n| {
        let manifest = asking_for("web", container(json!({"env": [{"name": "XML", "value": xml()}]})));
        world.pods.run(&format!("xml-{n}"), &format!("192.0.2.{n}"), manifest);
        world.pods.id(&format!("xml-{n}"), "web")
    };
    // Together they are more than the sidecar may hold.
    let mut ids = Vec::from_iter((1..=6).map(run));
    let client = world.client(10);
    let (_agent, sidecar) = world.start_gated_pod(&client, &capped(&world, &client, CAP_MIB));
    await_catalog(&world, ids.clone());

    ids.push(run(7));
    await_catalog(&world, ids.clone());
    world.pods.set_status("xml-7", "192.0.2.7", false);
    world.await_health(&ids[6], "critical");
    world.pods.patch_status("xml-1", json!({"phase": "Succeeded"}));
    world.pods.delete("xml-2");
    await_catalog(&world, ids.split_off(2));
    sidecar.await_state("ready");
    assert!(!sidecar.log().contains("KubernetesUnreachable"));
}

#[test]
fn a_pod_whose_fields_in_use_cannot_be_read_is_unknown_and_not_gone() {
    let world = World::new(1);
    let mut ids = Vec::from(["grows", "late"].map(|pod| world.pods.serve(pod, "web", "192.0.2.1")));
    let client = world.client(10);
    let (_agent, mut sidecar) = world.start_gated_pod(&client, &capped(&world, &client, CAP_MIB));
    await_catalog(&world, ids.clone());

    // With no managed fields the API server tracks no key's owner, which for so many would take it many seconds.
    let labels = json!({"metadata": {"managedFields": [{}], "labels": many_keys(60_000)}});
    world.pods.plane.must(Method::PATCH, &world.pods.path("pods/grows"), labels);
    world.pods.patch_status("late", json!({"startTime": "9999-12-31T23:59:59Z"}));
    let ports = Value::from_iter((1..20_000).map(|port| json!({"containerPort": port})));
    let probe = json!({"httpGet": {"path": xml(), "port": 80}});
    for (pod, manifest) in [
        ("annotations", json!({"metadata": {"annotations": many_keys(50_000)}})),
        ("ports", container(json!({"ports": ports}))),
        ("probe", container(json!({"readinessProbe": probe}))),
    ] {
        world.pods.run(pod, "192.0.2.2", manifest);
    }
    let original = json!({"spec": {"containers": vec![json!({}); 80_000]}});
    world.pods.inject("injected", "mesh", json!({"original-pod": original.to_string()}));

    // First from the watch, and then from a list.
    for (other, ready, health) in [("first", false, "critical"), ("second", true, "passing")] {
        ids.push(world.pods.serve(other, "web", "192.0.2.3"));
        world.pods.set_status("grows", "192.0.2.1", ready);
        await_catalog(&world, ids.clone());
        world.await_health(&ids[0], health);
        for pod in ["grows", "late", "annotations", "ports", "probe"] {
            sidecar.await_condition("LimitExceeded", &format!("/{pod} are not read"));
        }
        assert_eq!(sidecar.count("deregister"), 0);
        sidecar.stop(Signal::SIGKILL);
        sidecar = sidecar.spec.start(&world);
    }
    world.pods.delete("grows");
    await_catalog(&world, ids.split_off(1));
}

#[test]
fn a_few_heavy_pods_leave_room_for_the_others() {
    let world = World::new(1);
    // Each kind would fill what the one before it has left.
    for (count, labels) in [(7, 20_000), (3, 5000), (4, 1200)] {
        for n in 0..count {
            world
                .pods
                .create(&format!("heavy-{labels}-{n}"), json!({"metadata": {"labels": many_keys(labels)}}));
        }
    }
    let client = world.client(10);
    let (_agent, sidecar) = world.start_gated_pod(&client, &capped(&world, &client, CAP_MIB));
    sidecar.await_condition("LimitExceeded", "are not read");
    let usual = |n| {
        let pod = format!("usual-{n}");
        world.pods.run(&pod, "192.0.2.1", asking_for("web", json!({"metadata": {"labels": many_keys(600)}})));
        world.pods.id(&pod, "web")
    };
    await_catalog(&world, (0..10).map(usual).collect());
}

#[test]
fn a_large_service_or_node_is_read_and_a_service_that_cannot_be_keeps_what_it_has() {
    let world = World::new(1);
    let client = world.client(10);
    let spec = capped(&world, &client, CAP_MIB);
    let images = json!({"status": {"images": [{"names": [xml()]}]}});
    world.pods.plane.must(Method::PATCH, &format!("/api/v1/nodes/{}/status", world.node), images);
    let expose = |name, ip| {
        world.pods.run(name, ip, json!({"metadata": {"labels": {"app": name}}}));
        world.pods.expose(name, json!({}));
        world.pods.annotate_service(name, json!({"consul.hashicorp.com/service-sync": "true"}));
    };
    let patch = |path, body| world.pods.plane.must(Method::PATCH, &world.pods.path(path), body);
    expose("wordy", "192.0.2.1");
    let condition = |n| {
        json!({"type": format!("T{n}"), "status": "True", "reason": "R", "message": "<".repeat(30_000),
            "lastTransitionTime": "2020-01-01T00:00:00Z"})
    };
    patch(
        "services/wordy/status",
        json!({"status": {"conditions": Value::from_iter((0..30).map(condition))}}),
    );
    expose("grows", "192.0.2.2");
    world.pods.inject("injected", "grows", json!({}));
    world.pods.set_status("injected", &world.ip(21), true);
    let (agent, sidecar) = world.start_gated_pod(&client, &spec);
    eventually("both Services, and the mesh's two", || agent.services().len() >= 4);
    sidecar.await_state("ready");
    let before = agent.services();

    patch(
        "services/grows",
        json!({"metadata": {"managedFields": [{}]}, "spec": {"selector": many_keys(60_000)}}),
    );
    sidecar.await_condition("InvalidService", "/grows: its definition: is too large to read");
    expose("later", "192.0.2.3");
    eventually("a later Service", || agent.services().len() > before.len());
    sidecar.await_fresh_pass();
    assert_eq!(sidecar.count("deregister"), 0);
}
