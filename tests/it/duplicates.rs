//! Two live agents claim one name, one ID, or both. Nothing of the owner's is ours to remove.

use serde_json::json;

use crate::support::*;

const ID: &str = "11111111-2222-4333-8444-555555555555";

#[track_caller]
fn await_duplicate(sidecar: &Sidecar, limit: u64, mut meanwhile: impl FnMut()) -> String {
    within(secs(limit), "DuplicateNode", || {
        meanwhile();
        !sidecar.condition("DuplicateNode").is_empty()
    });
    sidecar.condition("DuplicateNode")
}

#[test]
fn a_newcomer_with_the_owners_name_is_refused_and_evicts_nobody() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let (owner, owners) = world.ready_pod(&world.client(10));
    owner.register("owned");
    world.await_catalog(&[&web, "owned"]);
    let before = world.snapshot();

    let client = world.client(11);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client).env("TENDER_HOST_IP", "192.0.2.11"));
    let (mut newcomer, sidecar) = world.start_pod(&client, &spec);
    let message = await_duplicate(&sidecar, 120, || assert!(!sidecar.is_ready() && owners.is_ready()));
    assert!(message.contains(&owner.node_id()) && message.contains(&newcomer.node_id()), "{message}");
    assert_eq!(world.snapshot(), before);

    let later = world.pods.serve("q", "web", "192.0.2.2");
    world.await_catalog(&[&web, &later, "owned"]);
    eventually("the refused one to see the pod", || sidecar.metric("services", "wanted") == 2.0);
    sidecar.await_fresh_pass();
    assert!(newcomer.is_running() && !newcomer.services().contains(&later));
    assert!(
        ["PUT /v1/txn", "PUT /v1/catalog", "PUT /v1/agent/leave"]
            .iter()
            .all(|call| proxy.requests(call).is_empty())
    );
}

#[test]
fn a_name_in_another_case_is_the_same_name() {
    let world = World::new(1);
    let owner = world.client(10).with(json!({"node_name": world.node.to_uppercase()})).start(&world);
    owner.register("owned");
    world.await_catalog(&["owned"]);

    let client = world.client(11);
    let (_newcomer, sidecar) = world.start_pod(&client, &world.sidecar(&client));
    let message = await_duplicate(&sidecar, 120, || assert!(!sidecar.is_ready()));
    assert!(message.contains(&world.node.to_uppercase()), "{message}");
    assert_eq!(sidecar.count("takeover"), 0);
    assert_eq!(
        (world.entry()["Node"]["ID"].clone(), world.catalog()),
        (json!(owner.node_id()), vec!["owned".into()])
    );
}

#[test]
fn with_name_and_id_both_copied_the_owner_keeps_its_entry() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let (owner, owners) = world.ready_pod(&world.client(10).with(json!({"node_id": ID})));
    owner.register("owned");

    let client = world.client(11).with(json!({"node_id": ID}));
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let (newcomer, sidecar) = world.start_pod(&client, &spec);
    // Each sync of the newcomer overwrites the entry. A new agent token brings one on at once.
    let mut syncs = 0;
    let message = await_duplicate(&owners, 180, || {
        assert!(owners.is_ready() && !sidecar.is_ready());
        syncs += 1;
        if syncs % 10 == 0 {
            newcomer.put("agent/reload", json!(null));
        }
    });
    assert!(message.contains(&client.ip) && message.contains("carries on"), "{message}");
    assert!(await_duplicate(&sidecar, 60, || ()).contains("is the newcomer"));
    world.await_catalog(&[&web, "owned"]);
    eventually("the owner's address", || world.entry()["Node"]["Address"] == owner.spec.ip);
    assert!(
        ["PUT /v1/txn", "PUT /v1/catalog", "PUT /v1/agent/leave"]
            .iter()
            .all(|call| proxy.requests(call).is_empty())
    );
}

#[test]
fn one_id_under_two_names_is_named_by_both_sides() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let (mut owner, owners) = world.ready_pod(&world.client(10).with(json!({"node_id": ID})));

    let client = world.client(11).with(json!({"node_id": ID, "node_name": "clone"}));
    let spec = world.sidecar(&client).env("TENDER_CONSUL_SERVERS", &world.server().spec.ip);
    let (_clone, sidecar) = world.start_pod(&client, &spec);
    // Only a refused join tells the clone that it came second. With ACLs its sidecar may not ask for one until
    // gossip has let the clone in after all.
    let knows_it_is_second = !secured_run();
    let message = await_duplicate(&sidecar, 360, || {
        assert!(owners.is_ready() && !(knows_it_is_second && sidecar.is_ready()));
    });
    assert!(message.contains(&world.node), "{message}");
    assert!(message.contains("is the newcomer") || !knows_it_is_second, "{message}");
    let message = await_duplicate(&owners, 240, || assert!(owners.is_ready()));
    assert!(message.contains("clone") && message.contains("carries on"), "{message}");

    // Consul renames the one entry back and forth by itself. Neither sidecar adds to that. The first rename can fall
    // between the reads of node and checks, and Consul then refuses the compare-and-swap of a `restore-node`.
    let restored = |sidecar: &Sidecar| {
        sidecar.metric("actions_total", r#"action="restore-node",reason="CatalogDrift",result="ok""#)
    };
    assert_eq!((owners.count("takeover"), sidecar.count("takeover"), restored(&owners)), (0, 0, 0.0));
    assert!(restored(&sidecar) == 0.0 || !knows_it_is_second);
    assert!(owner.is_running() && owner.services() == [web]);
}

#[test]
fn a_live_owner_on_another_port_of_our_address_is_left_alone() {
    let world = World::new(1);
    let ports = json!({"ports": {"serf_lan": 9301, "http": 9500, "https": -1}, "retry_join": [format!("{}:8301", world.ip(1))]});
    let _owner = world.client(10).with(ports).spawn(&world);
    world.await_health("serfHealth", "passing");
    let owner_id = world.entry()["Node"]["ID"].take();

    let client = world.client(10);
    let (_newcomer, sidecar) = world.start_pod(&client, &world.sidecar(&client));
    sidecar.await_condition("GossipDown", "");
    assert_eq!((sidecar.count("takeover"), world.entry()["Node"]["ID"].take()), (0, owner_id));
}
