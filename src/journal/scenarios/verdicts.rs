//! How an entry comes back, and what is said of one that would not.

use serde_json::json;

use super::{IP, Node, node};
use crate::model::consul::Health;
use crate::model::{Allow, Rules};
use crate::util::clock::secs;

#[test]
fn what_allow_forbids_is_kept_while_its_pod_runs() {
    let mut node = node();
    node.register("unbound", "db.example.com");
    node.after(1);
    node.allow = Allow::new(&[Rules::parse("bank=*").unwrap()]);
    node.replace_agent();
    assert!(node.to_restore().is_empty());
    node.after(600);
    node.allow = Allow::new(&[Rules::parse("shop=web").unwrap()]);
    node.replace_agent();
    assert_eq!((node.to_restore(), node.stored.entries.len()), (vec!["a"], 1));
}

#[test]
fn what_would_not_come_back_is_named_from_its_registration_on() {
    let mut node = node();
    node.start("starting", None);
    node.register("early", "192.0.2.2");
    node.allow = Allow::new(&[Rules::parse("bank=*").unwrap()]);
    node.after(1);
    let withheld = |node: &Node| node.review.view.withheld.iter().map(|w| w.id.clone()).collect::<Vec<_>>();
    assert_eq!(withheld(&node), ["a"], "a pod with no address yet may own `early`");
    node.pods[1].ip = Some("192.0.2.2".into());
    node.after(0);
    let before = (withheld(&node), node.withheld());
    node.replace_agent();
    assert_eq!((before.0.len(), before), (2, (withheld(&node), node.withheld())));
}

#[test]
fn a_service_with_a_role_starts_critical_with_the_catalogs_last_tags() {
    let mut node = node();
    let service = |role| json!({"Name": "db", "Address": IP, "Tags": [role], "EnableTagOverride": true});
    node.register_as("a", service("primary"), json!({"TTL": 1}));
    node.notes.health.insert("a".into(), Health::Passing);
    node.notes.tags = ([("a".into(), vec!["moved".into()])].into(), node.time() + secs(1));
    node.after(2);
    let stored = node.stored.clone();
    node.register_as("a", service("replica"), json!({"TTL": 1}));
    node.after(1);
    assert_eq!(node.stored.entries["a"].tags, None, "a registration outdates an earlier read of the catalog");

    node.stored = stored;
    node.replace_agent();
    let body = node.carried("a");
    assert_eq!((&body["Tags"], &body["Checks"][0]["Status"]), (&json!(["moved"]), &json!("critical")));
}

#[test]
fn an_applications_mistakes_are_named_with_their_cure() {
    let says = |mistake: fn(&mut Node)| {
        let mut node = node();
        mistake(&mut node);
        node.after(1);
        node.mistakes()
    };
    assert_eq!(says(|_| ()), "");
    assert!(says(|node| node.register("a", "web")).contains("prefer-ip-address"));
    assert!(says(|node| node.register("b", IP)).contains("is also registered as b"));
    assert!(says(|node| node.register("http://x", "db")).contains("no URL"));
    let shared = says(|node| {
        node.start("next", Some("192.0.2.2"));
        node.register("a", "192.0.2.2");
        node.after(1);
        node.disk.found.clear();
    });
    assert!(shared.starts_with("\"a\" of pod shop/next was also the ID of pod shop/web"), "{shared}");
    let succeeded = says(|node| {
        node.pods.clear();
        node.start("next", Some("192.0.2.2"));
        node.register("a", "192.0.2.2");
    });
    assert_eq!(succeeded, "");
}

#[test]
fn an_address_that_is_not_the_pods_own_is_named() {
    let says = |service| {
        let mut node = node();
        (node.pods[0].host_ports, node.pods[0].node_addresses) =
            (vec![(9000, 80)], vec!["198.51.100.1".into()]);
        node.register_as("b", service, json!({"TTL": 1}));
        node.after(1);
        node.mistakes()
    };
    assert!(says(json!({"Name": "b", "Port": 80})).contains("has no address, so callers get the agent's"));
    for address in ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"] {
        assert!(
            says(json!({"Name": "b", "Address": address})).contains("leads each caller to itself"),
            "{address}"
        );
    }
    for port in [0, 8500, 9000] {
        assert_eq!(says(json!({"Name": "b", "Port": port})), "", "no port, the agent's, and a host port");
    }
}

#[test]
fn any_port_of_a_list_can_lead_to_the_owner() {
    for default in [9000, 9001] {
        let mut node = node();
        (node.pods[0].host_ports, node.pods[0].node_addresses) =
            (vec![(9000, 80)], vec!["198.51.100.1".into()]);
        let ports = [9000, 9001]
            .map(|port| json!({"Name": port.to_string(), "Port": port, "Default": port == default}));
        node.register_as(
            "b",
            json!({"Name": "b", "Address": "198.51.100.1", "Ports": ports}),
            json!({"TTL": 1}),
        );
        node.after(1);
        assert_eq!(node.stored.entries["b"].owner.as_ref().unwrap().pods[0].name, "web");
    }
}

#[test]
fn a_reaped_service_is_named_while_its_pod_runs_without_it() {
    let says = |critical_for, afterwards: fn(&mut Node)| {
        let mut node = node();
        let check = json!({"TTL": 1, "DeregisterCriticalServiceAfter": 90_000_000_000_u64});
        node.register_as("a", json!({"Name": "web", "Address": IP}), check);
        node.notes.health.insert("a".into(), Health::Critical);
        node.after(1);
        node.after(critical_for);
        node.disk.found.clear();
        node.after(1);
        afterwards(&mut node);
        node.after(3600);
        node.mistakes().contains("DeregisterCriticalServiceAfter")
    };
    assert!(says(90, |_| ()));
    assert!(!says(10, |_| ()), "the application deregistered it");
    assert!(!says(90, |node| node.register("another-id", IP)));
    assert!(!says(90, |node| node.pods[0].terminating = true));
}
