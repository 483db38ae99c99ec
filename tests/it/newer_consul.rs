//! What later versions of Consul do differently, and servers in the middle of an upgrade.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::*;

fn add_fields(value: &mut Value) {
    let is_record = ["ID", "CheckID", "Name", "Config", "NodeID"].iter().any(|key| value.get(key).is_some());
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_fields),
        Value::Object(fields) => fields.values_mut().for_each(add_fields),
        _ => {}
    }
    // A multi-port service: the agent shows its default port, and the catalog none.
    if value.get("Service").is_some() && value.get("CreateIndex").is_some() {
        value["Port"] = json!(0);
    }
    if is_record {
        json_merge(
            value,
            json!({"Partition": "default", "PeerName": "", "Locality": null, "Ports": [], "xDS": {"Port": 8502}}),
        );
    }
}

#[test]
fn added_fields_and_404_for_an_unknown_service_change_nothing() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let agent = std::sync::Arc::new(client.start(&world));
    let racer = std::sync::Arc::downgrade(&agent);
    proxy.treat(move |request| match request.strip_prefix("PUT /v1/agent/service/deregister/") {
        // Someone else was first.
        Some(id) => {
            racer.upgrade().unwrap().put(&format!("agent/service/deregister/{id}"), json!(null));
            Treatment::Reply(404, format!("Unknown service ID {id:?}"))
        }
        None if request.starts_with("GET /v1/") => Treatment::Rewrite(Box::new(add_fields)),
        None => Treatment::Pass,
    });
    let sidecar = spec.start(&world);
    sidecar.await_state("ready");
    assert_eq!(world.catalog(), [web]);

    world.pods.delete("p");
    eventually("the deregistration", || sidecar.count("deregister") == 1);
    assert_eq!((sidecar.count("register"), sidecar.metric("actions_total", "failed")), (1, 0.0));
}

#[test]
fn mixed_versions_and_replies_that_fail_by_turns_disturb_nothing() {
    let world = World::new(3);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let upgrade_one = || {
        Treatment::Rewrite(Box::new(|members| {
            let server =
                members.as_array_mut().unwrap().iter_mut().find(|member| member["Name"] == "server-1");
            server.into_iter().for_each(|server| server["Tags"]["build"] = json!("1.21.4:abcdef"));
        }))
    };
    proxy.treat(move |request| if request.contains("/members") { upgrade_one() } else { Treatment::Pass });
    let (mut agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("degraded");
    let version = world.server().get("agent/self")["Config"]["Version"].as_str().unwrap().to_owned();
    sidecar
        .await_condition("VersionSkew", &format!("server-0 {version}, server-1 1.21.4, server-2 {version}"));

    let turn = AtomicUsize::new(0);
    proxy.treat(move |_| match turn.fetch_add(1, Ordering::Relaxed) % 12 {
        1 => Treatment::Reply(500, "rpc error making call: rpc: can't find method".into()),
        3 => {
            Treatment::Reply(429, "rate limit exceeded, try again later or against a different server".into())
        }
        5 => Treatment::Reply(
            503,
            "rate limit exceeded for operation that can only be performed by the leader".into(),
        ),
        7 => Treatment::Close,
        _ => Treatment::Pass,
    });
    let before = world.snapshot();
    throughout(secs(15), "it is Ready, and the catalog is untouched", || {
        proxy.cut();
        sidecar.is_ready() && world.snapshot() == before
    });
    assert!(agent.is_running() && agent.services() == [&*web]);
    assert!(
        proxy
            .requests("PUT")
            .iter()
            .all(|put| !put.contains("leave") && !put.contains("deregister") && !put.contains("txn"))
    );

    // Its work goes on even when every other reply fails.
    let turn = AtomicUsize::new(0);
    proxy.treat(move |_| match turn.fetch_add(1, Ordering::Relaxed) % 2 {
        0 => Treatment::Reply(500, "rpc error".into()),
        _ => Treatment::Pass,
    });
    let db = world.pods.serve("q", "db", "192.0.2.2");
    eventually("the new service", || {
        assert!(sidecar.is_ready());
        world.catalog() == [&*web, &*db]
    });
}

#[test]
fn an_agent_that_cannot_dial_itself_and_says_so_in_lower_case_turns_ready() {
    let world = World::new(1);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let _agent = client.start(&world);
    let url = format!("http://{}:8500/v1/agent/join/127.0.0.1:0", client.ip);
    // Every join goes to a closed port, as the agent's own does without hairpin NAT.
    proxy.treat(move |request| match request.contains("/agent/join/") {
        true => {
            let reply =
                http().build().unwrap().put(&url).header("X-Consul-Token", ROOT_TOKEN).send().unwrap();
            Treatment::Reply(reply.status().as_u16(), reply.text().unwrap().to_lowercase())
        }
        false => Treatment::Pass,
    });
    spec.start(&world).await_state("ready");
    assert!(!proxy.requests("PUT /v1/agent/join/127.0.0.1:0").is_empty());
}
