//! Someone else changes this node's catalog entry.

use serde_json::{Value, json};

use crate::support::*;

fn without_indexes(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        // Consul gives an empty map as `null` or `{}`, by the way that it came.
        fields.retain(|key, value| !key.ends_with("Index") && !value.is_null() && *value != json!({}));
    }
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (key, without_indexes(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_indexes).collect(),
        other => other,
    }
}

#[test]
fn what_is_deleted_or_left_in_the_catalog_is_mended() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10).with(json!({"node_meta": {"rack": "a"}}));
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let (agent, sidecar) = world.start_pod(&client, &spec.clone().args(&["--no-repair=catalog"]));
    sidecar.await_state("ready");
    // Another writer's service with an awkward ID and a proxy, on a node in maintenance.
    let odd = "a/b c?%";
    let upstreams = json!([{"DestinationName": "db", "LocalBindPort": 1}]);
    let proxied = json!({"SidecarService": {"Check": {"TTL": "1h"}, "Proxy": {"Upstreams": upstreams}}});
    agent.put(
        "agent/service/register",
        json!({"ID": odd, "Name": "odd", "Port": 1, "Tags": ["t"], "Connect": proxied}),
    );
    agent.put("agent/maintenance?enable=true&reason=drain", json!(null));
    world.await_catalog(&[&web, odd, &format!("{odd}-sidecar-proxy")]);
    world.await_health("_node_maintenance", "critical");
    let whole = without_indexes(world.snapshot());

    eventually("the drift to be reported", || {
        // Again and again, since the agent's own sync may mend it first.
        world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": web}));
        sidecar.condition("CatalogDrift").contains(&web)
    });
    assert!(sidecar.is_ready() && sidecar.count("copy-to-catalog") == 0);
    drop(sidecar);
    let sidecar = spec.start(&world);
    eventually("the service", || without_indexes(world.snapshot()) == whole);

    let stale = json!({"Node": world.node, "Address": client.ip, "SkipNodeUpdate": true, "Service": {"ID": "stale", "Service": "web"}});
    for (path, damage, action) in [
        ("catalog/deregister", json!({"Node": world.node}), "restore-node"),
        ("catalog/deregister", json!({"Node": world.node, "ServiceID": odd}), "copy-to-catalog"),
        (
            "catalog/deregister",
            json!({"Node": world.node, "CheckID": format!("service:{web}")}),
            "copy-to-catalog",
        ),
        ("catalog/deregister", json!({"Node": world.node, "CheckID": "serfHealth"}), "restore-node"),
        ("catalog/register", stale, "remove-from-catalog"),
    ] {
        // Consul's own sync mends these too, once in a minute or two. Then the damage is done again.
        let before = sidecar.count(action);
        eventually(action, || {
            world.server().put(path, damage.clone());
            eventually("the entry to be whole", || {
                let snapshot = without_indexes(world.snapshot());
                // The leader's round was first, and has made the node without its meta.
                if snapshot[0]["Node"].is_object() && snapshot[0]["Node"]["Meta"]["rack"].is_null() {
                    world.server().put(path, damage.clone());
                }
                snapshot == whole
            });
            eventually("the repair to end", || {
                sidecar.is_ready() && sidecar.condition("CatalogDrift").is_empty()
            });
            sidecar.count(action) > before
        });
    }
    assert_eq!(
        proxy.requests("PUT /v1/agent/service/register").len(),
        1,
        "a registration replaces its owner's token"
    );
    let to_catalog = proxy.writes().into_iter().filter(|(call, _)| !call.contains("/agent/"));
    let bodies: String = to_catalog.map(|(_, body)| body.to_string()).collect();
    let nodes: Vec<_> =
        bodies.split(r#""Node":""#).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(!nodes.is_empty() && nodes.iter().all(|node| *node == world.node), "{nodes:?}");
}

#[test]
fn a_read_that_acls_filtered_removes_nothing() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    agent.register("hidden");
    world.await_catalog(&[&web, "hidden"]);

    // Older agents hide without saying so.
    proxy.treat(|request| match request {
        "GET /v1/agent/services" => {
            Treatment::Rewrite(Box::new(|all| drop(all.as_object_mut().unwrap().remove("hidden"))))
        }
        "GET /v1/agent/service/hidden" => Treatment::Reply(403, "Permission denied".into()),
        _ => Treatment::Pass,
    });
    agent.register("wake");
    sidecar.await_condition("Forbidden", "service:read");

    proxy.treat(|_| Treatment::AddHeader("X-Consul-Results-Filtered-By-ACLs: true"));
    sidecar.await_condition("Forbidden", "ACLs hide");
    world.pods.delete("p");
    world.await_health(&web, "critical");
    sidecar.await_fresh_pass();
    assert_eq!(world.catalog(), ["hidden", &web, "wake"]);

    proxy.heal();
    world.await_catalog(&["hidden", "wake"]);
    sidecar.await_state("ready");
}

#[test]
fn a_check_that_the_agent_cannot_sync_is_copied() {
    let world = World::secured(1, json!({}));
    let (agent, sidecar) = world.ready_pod(&world.client(10));
    let token = format!("{SECRET}-0000-4000-8000-000000000005");
    world.server().create_token(&token, "tender");
    let service = json!({"Name": "app", "Check": {"TTL": "1h", "Status": "passing"}});
    agent.put(&format!("agent/service/register?token={token}"), service);
    world.await_health("app", "passing");
    sidecar.await_fresh_pass();

    // The agent syncs a check with the token that registered it.
    world.server().revoke(&token);
    agent.put("agent/check/fail/service:app", json!(null));
    world.await_health("app", "critical");
    eventually("it to have been our doing", || sidecar.count("copy-to-catalog") > 0);
}

#[test]
fn a_service_whose_token_is_revoked_is_not_copied_back_with_ours() {
    let world = World::secured(1, json!({}));
    let (agent, sidecar) = world.ready_pod(&world.client(10));
    let token = format!("{SECRET}-0000-4000-8000-000000000005");
    world.server().create_token(&token, "tender");
    agent.put(&format!("agent/service/register?token={token}"), json!({"Name": "app"}));
    world.await_catalog(&["app"]);

    world.server().revoke(&token);
    world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": "app"}));
    sidecar.await_condition("ServiceRefused", "the token that registered it is revoked");
    assert!(world.catalog().is_empty() && sidecar.is_ready());
}
