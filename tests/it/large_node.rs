//! A node with many services that keep changing does not burden the Consul servers.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// At this size the catalog is read every five seconds under churn.
const SERVICES: usize = 200;

fn large_node(world: &World) -> (Proxy, Agent, Sidecar) {
    world.allow_every_feature();
    let filler = Value::from_iter((0..SERVICES).map(|n| json!({"name": format!("filler-{n}")})));
    let client = world.client(10).with(json!({"services": filler}));
    let (proxy, spec) = world.proxy_agent(world.sidecar_with_every_feature(&client).args(&["--services"]));
    let (agent, sidecar) = world.start_gated_pod(&client, &spec);
    within(3 * PATIENCE, "Ready", || sidecar.status()["state"] == "ready");
    (proxy, agent, sidecar)
}

#[test]
fn each_source_follows_its_pod_while_the_catalog_is_seldom_read() {
    let world = World::new(1);
    let (proxy, agent, sidecar) = large_node(&world);
    let pods = &world.pods;
    pods.expose("mesh", json!({}));
    pods.expose("synced", json!({}));
    pods.annotate_service("synced", json!({"consul.hashicorp.com/service-sync": "true"}));
    let reaches = |name: &str, code| {
        eventually(&format!("{code} for {name}"), || {
            agent.call(Method::GET, &format!("agent/health/service/name/{name}"), &Value::Null).0 == code
        })
    };
    let (began, whole_reads) = (std::time::Instant::now(), || {
        proxy
            .requests("GET /v1/health/node/")
            .iter()
            .filter(|r| r.contains("consistent") && !r.contains("wait="))
            .count()
    });
    let before = whole_reads();
    for round in 0..6 {
        let [annotated, synced, mesh, own] =
            ["annotated", "synced", "mesh", "own"].map(|kind| format!("{kind}-{round}"));
        pods.serve(&annotated, "annotated", "192.0.2.1");
        pods.run(&synced, "192.0.2.2", json!({"metadata": {"labels": {"app": "synced"}}}));
        pods.inject(&mesh, "mesh", json!({"connect-service": mesh}));
        pods.set_status(&mesh, &world.ip(30), true);
        for (pod, ip, name) in [
            (&annotated, "192.0.2.1", "annotated"),
            (&synced, "192.0.2.2", &*format!("synced-{}", pods.name)),
            (&mesh, &world.ip(30), &mesh),
        ] {
            reaches(name, 200);
            for (ready, code) in [(false, 503), (true, 200)] {
                pods.set_status(pod, ip, ready);
                reaches(name, code);
            }
            pods.delete(pod);
            reaches(name, if *pod == mesh { 503 } else { 404 });
        }
        if round == 5 {
            pods.run(&own, "192.0.2.3", json!({}));
            agent.put("agent/service/register", json!({"Name": "own", "Address": "192.0.2.3"}));
            eventually("the journal to have it", || sidecar.get("/status").1.contains("\"journal\""));
            world.set_sibling("own", &[], "passing");
            pods.begin_deleting(&own);
            reaches("own", 503);
            pods.delete(&own);
            reaches("own", 404);
        }
    }
    // A read that meets a change is followed by another, so the budget's rate alone is no bound.
    // With no budget there would be five reads a second.
    let allowed = 5 + began.elapsed().as_secs() as usize;
    assert!(
        whole_reads() - before <= allowed,
        "{} whole reads, and {allowed} allowed",
        whole_reads() - before
    );
    assert_eq!(sidecar.condition("ServiceRefused"), "");
}

#[test]
fn under_churn_the_catalog_is_still_mended_and_the_status_catches_up() {
    let world = World::new(1);
    let (_proxy, _agent, sidecar) = large_node(&world);
    let id = world.pods.serve("web-0", "web", "192.0.2.1");
    let mut ready = true;
    let mut under_churn = |what: &str, holds: &dyn Fn() -> bool| {
        eventually(what, || {
            ready = !ready;
            world.pods.set_status("web-0", "192.0.2.1", ready);
            holds()
        })
    };
    under_churn("the budget to be spent", &|| sidecar.count("set-health") > 40);
    world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": "filler-7"}));
    under_churn("the service to be copied", &|| {
        sidecar.get("/status").1.contains(r#""copy-to-catalog","target":"filler-7""#)
    });
    // This pod's changes cause no write, which would bring a read of the catalog with it.
    world.pods.run("job", "192.0.2.2", json!({}));
    let flap = || world.pods.set_status("job", "192.0.2.2", fastrand::bool());
    throughout(secs(12), "the node was whole", || {
        flap();
        world.catalog().len() > SERVICES
    });
    world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": "filler-8"}));
    within(secs(30), "the copy, before the catalog's watch times out", || {
        flap();
        sidecar.get("/status").1.contains(r#""copy-to-catalog","target":"filler-8""#)
    });

    world.pods.delete("web-0");
    eventually("the status to lack it", || {
        sidecar.status()["services"].as_array().unwrap().iter().all(|s| s["id"] != id)
    });
}

#[test]
fn a_registration_that_keeps_changing_is_saved_within_the_budget_and_once_more_at_the_end() {
    let world = World::new(1);
    world.allow_every_feature();
    world.pods.run("app", "192.0.2.1", json!({}));
    let client = world.client(10);
    let (api, spec) = world.proxy_api(world.sidecar_with_every_feature(&client));
    let (agent, mut sidecar) = world.start_gated_pod(&client, &spec);
    sidecar.await_state("ready");
    let register = |tag: &str| {
        agent.put("agent/service/register", json!({"Name": "own", "Address": "192.0.2.1", "Tags": [tag]}));
    };
    let (began, saves) = (std::time::Instant::now(), || api.requests("PUT /api/v1/namespaces").len());
    throughout(secs(15), "saves were within the budget", || {
        register(&fastrand::u64(..).to_string());
        saves() <= 3 + began.elapsed().as_secs() as usize / 6
    });
    assert!(saves() >= 2);
    register("the-last-word");
    sidecar.stop(Signal::SIGTERM);
    let secret =
        world.pods.plane.must(Method::GET, &world.pods.path(&format!("secrets/{}", world.node)), Value::Null);
    let journal: k8s_openapi::ByteString =
        serde_json::from_value(secret["data"]["journal.json"].clone()).unwrap();
    assert!(String::from_utf8(journal.0).unwrap().contains("the-last-word"));
}
