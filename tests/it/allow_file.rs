//! `--allow-file`: a change needs no restart, and takes nothing that serves off the agent.

use serde_json::json;

use crate::support::*;

#[test]
fn a_change_admits_a_new_team_and_neither_a_typo_nor_a_broken_file_drops_one() {
    let world = World::new(1);
    let (web, db) = (world.pods.serve("a", "web", "192.0.2.1"), world.pods.serve("b", "db", "192.0.2.2"));
    let client = world.client(10);
    let spec = world.sidecar(&client).env("TENDER_ALLOW_FILE", world.file("rules", "ns-*=web\n"));
    let (_agent, mut sidecar) = world.start_pod(&client, &spec);
    sidecar.await_condition("InvalidPod", "\"db\"");
    world.await_catalog(&[&web]);
    let change = |sidecar: &Sidecar, rules: &str| {
        world.file("rules", rules);
        sidecar.await_fresh_pass();
    };

    change(&sidecar, "\u{feff}# Teams\r\nns-*=web\r\nns-* = db # new\r\n");
    world.await_catalog(&[&web, &db]);
    sidecar.await_state("ready");

    change(&sidecar, "sn-*=web\nns-*=db\nns-*=cart");
    sidecar.await_condition("NoLongerAllowed", &format!("{}=web", world.pods.name));
    world.pods.set_status("a", "192.0.2.1", false);
    world.await_health(&web, "critical");

    for broken in ["", "ns-*"] {
        change(&sidecar, broken);
        sidecar.await_condition("InvalidAllowFile", "the last rules stay in force");
    }
    assert_eq!(sidecar.count("deregister"), 0);
    sidecar.stop(Signal::SIGKILL);
    sidecar = spec.start(&world);
    let cart = world.pods.serve("c", "cart", "192.0.2.3");
    world.await_catalog(&[&web, &db, &cart]);
    assert!(sidecar.is_ready());

    world.pods.delete("a");
    world.await_catalog(&[&db, &cart]);
    eventually("nothing to be spared", || sidecar.condition("NoLongerAllowed").is_empty());
    world.pods.serve("d", "web", "192.0.2.4");
    sidecar.await_condition("InvalidPod", "\"web\"");
}

#[test]
fn a_new_pod_that_has_never_read_it_allows_nothing_and_is_not_ready() {
    let world = World::new(1);
    let web = world.pods.serve("a", "web", "192.0.2.1");
    let client = world.client(10);
    let spec = world.sidecar(&client).env("TENDER_ALLOW_FILE", world.path("rules").display());
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_condition("InvalidPod", "web");
    assert!(sidecar.condition("InvalidAllowFile").contains("No such file") && !sidecar.is_ready());
    assert_eq!(json!(agent.services()), json!([]));

    world.file("rules", "*=*");
    sidecar.await_fresh_pass();
    sidecar.await_state("ready");
    assert_eq!(world.catalog(), [web]);
}
