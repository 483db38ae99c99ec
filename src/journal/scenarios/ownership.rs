//! Which pod a registration belongs to, and when it becomes a ghost.

use jiff::SignedDuration;
use serde_json::json;

use super::{IP, Node, node};
use crate::model::kubernetes::Pod;

#[test]
fn a_registration_that_is_newer_than_the_pod_list_is_no_ghost() {
    let mut node = node();
    // The list still shows `web` when its successor, at the same address, registers from a postStart hook.
    node.after(300);
    node.start("successor", None);
    node.register("a", IP);
    node.after(1);
    node.pods.remove(0);
    assert!(!node.has_ghost_in_time());
    node.pods[0].ip = Some(IP.into());
    assert!(!node.has_ghost_in_time());
    node.pods.clear();
    assert!(node.has_ghost_in_time());
    assert_eq!(node.ghosts(), ["its pod shop/successor is gone"]);
}

#[test]
fn the_next_client_pod_settles_an_owner_as_this_one_would_have() {
    let is_restored = |started_after: i64, replaced_after| {
        let mut node = Node { seconds: 100, ..Node::default() };
        let started = node.start("stale", Some(IP)).started + SignedDuration::from_secs(started_after);
        node.after(60);
        node.register("a", IP);
        node.after(1);
        node.after(replaced_after);
        node.pods.clear();
        node.start("holder", Some(IP)).started = started;
        node.replace_agent();
        node.to_restore() == ["a"]
    };
    assert!(is_restored(50, 90), "a stalled watch had not shown it");
    assert!(!is_restored(70, 90), "it started after the registration");
    assert!(!is_restored(-1, 90), "it was waiting for an address");
    assert!(!is_restored(50, 120), "by then the pod list was current");
}

#[test]
fn a_later_pod_does_not_inherit_an_entry_with_its_address() {
    let mut node = node();
    node.register("unbound", "192.0.2.2");
    node.after(1);
    node.pods.clear();
    node.start("other", Some(IP));
    node.start("another", Some("192.0.2.2"));
    assert!(node.has_ghost_in_time());
    assert_eq!(node.ghosts().len(), 1, "what never had a pod is never a ghost");
    node.replace_agent();
    assert!(node.to_restore().is_empty());
    assert!(node.withheld().contains("shop/web is gone") && node.withheld().contains("pod shop/another"));
    node.after(600);
    assert!(node.stored.entries.is_empty());
}

#[test]
fn pods_that_swap_addresses_in_a_reboot_do_not_swap_services() {
    let mut node = node();
    node.pods.push(Pod { uid: "other".into(), ip: Some("192.0.2.2".into()), ..Pod::default() });
    node.after(300);
    (node.pods[0].ip, node.pods[1].ip) = (Some("192.0.2.2".into()), Some(IP.into()));
    assert!(node.has_ghost_in_time());
    node.replace_agent();
    assert!(node.withheld().contains("now belongs to pod"));
}

#[test]
fn the_nodes_own_address_is_no_pods() {
    let mut node = Node::default();
    node.pods.push(Pod { ip: Some(IP.into()), host_network: true, ..Pod::default() });
    node.register("a", IP);
    node.after(1);
    assert!(node.stored.entries["a"].owner.is_none());
}

#[test]
fn a_service_registered_again_after_its_pod_has_gone_keeps_its_owner_unless_it_moved() {
    for (address, is_ghost) in [(IP, true), ("192.0.2.2", false)] {
        let mut node = node();
        node.pods.clear();
        node.register("a", address);
        assert_eq!(node.has_ghost_in_time(), is_ghost);
    }
}

#[test]
fn each_kind_of_evidence_finds_the_owner_and_only_a_lasting_address_passes_to_a_later_pod() {
    const NODE: &str = "198.51.100.1";
    let ttl = json!({"TTL": 1});
    for (service, check, lasts) in [
        (json!({"Address": "192-0-2-1.shop.pod.cluster.local."}), &ttl, false),
        (json!({"Address": "Shared"}), &ttl, true),
        (json!({"Port": 9000}), &ttl, true),
        (json!({"Address": NODE, "Port": 9000}), &ttl, true),
        (json!({"Address": "web.shop.svc"}), &json!({"HTTP": format!("http://{IP}/health")}), false),
        (json!({"Address": "web.shop.svc"}), &json!({"GRPC": format!("{NODE}:9000/web")}), true),
    ] {
        let start = |node: &mut Node, name| {
            let pod = node.start(name, Some(IP));
            (pod.host_ports, pod.node_addresses) = (vec![(9000, 9000)], vec![NODE.into()]);
            pod.host_name = Some("shared".into());
        };
        let (mut node, mut named) = (Node::default(), service.clone());
        named["Name"] = "web".into();
        start(&mut node, "first");
        node.register_as("a", named, check.clone());
        node.after(1);
        node.replace_agent();
        assert_eq!(node.review.view.to_restore[0].pod.as_deref(), Some("shop/first"), "{service}");
        node.pods.clear();
        start(&mut node, "later");
        node.after(1);
        let fate = if lasts { (1, "") } else { (0, "its pod shop/first is gone") };
        assert_eq!((node.to_restore().len(), &*node.withheld()), fate, "{service}");
    }
}

#[test]
fn a_service_of_several_pods_lives_while_any_of_them_does() {
    let mut node = Node::default();
    ["one", "two"].into_iter().for_each(|name| node.start(name, Some(IP)).host_name = Some("web".into()));
    node.register("a", "web");
    node.after(1);
    node.pods[0].terminating = true;
    node.replace_agent();
    assert_eq!(node.review.view.to_restore[0].pod.as_deref(), Some("shop/two"));
    node.pods.pop();
    node.after(1);
    assert_eq!(node.withheld(), "its pod shop/one is terminating");
}

#[test]
fn a_pod_that_was_waiting_for_an_address_does_not_adopt_a_later_pods_service() {
    let mut node = Node::default();
    node.start("waiting", None);
    node.after(1);
    node.start("later", Some(IP));
    node.register("a", IP);
    node.after(30);
    node.pods.pop();
    node.pods[0].ip = Some(IP.into());
    assert!(node.has_ghost_in_time());
}

#[test]
fn a_sidecar_proxy_that_the_agent_has_loaded_goes_with_its_service() {
    for is_loaded in [true, false] {
        let mut node = node();
        let proxy = json!({"Name": "proxy", "Address": IP, "Proxy": {"DestinationServiceID": "a"}});
        node.register_as("a-sidecar-proxy", proxy, json!({"AliasService": "a"}));
        if is_loaded {
            node.inherit()
        } else {
            node.after(0)
        }
        node.disk.found.remove("a");
        assert_eq!(node.has_ghost_in_time(), is_loaded);
    }
}

#[test]
fn a_restored_service_with_no_owner_ends_when_a_later_pod_takes_its_address() {
    let mut node = Node::default();
    node.register("a", IP);
    node.inherit();
    node.after(1);
    node.start("later", Some(IP));
    assert!(node.has_ghost_in_time());
}

#[test]
fn a_pod_without_an_address_may_get_it_back_unless_it_is_terminating() {
    for terminating in [false, true] {
        let mut node = node();
        (node.pods[0].ip, node.pods[0].terminating) = (None, terminating);
        assert_eq!(node.has_ghost_in_time(), terminating);
    }
}

#[test]
fn a_checks_target_chooses_among_pods_with_one_host_name() {
    let mut node = Node::default();
    node.start("db-0", Some(IP));
    let other = node.start("db-0", Some("192.0.2.2"));
    (other.name.namespace, other.uid) = ("bank".into(), "other".into());
    node.register_as("a", json!({"Name": "db", "Address": "db-0"}), json!({"TCP": format!("{IP}:5432")}));
    node.after(1);
    node.pods.remove(0);
    assert!(node.has_ghost_in_time());
}

#[test]
fn a_pods_last_registration_is_its_own_even_after_a_deregistration() {
    for (pause, is_ghost) in [(1, true), (60, false)] {
        let mut node = node();
        node.disk.found.clear();
        node.after(1);
        node.after(pause);
        node.register("a", IP);
        node.pods.clear();
        assert_eq!(node.has_ghost_in_time(), is_ghost);
    }
}

#[test]
fn a_service_that_was_tied_by_its_id_before_its_pod_had_an_address_ends_with_that_pod() {
    let mut node = Node::default();
    node.start("db-0", None);
    node.register("db-0", IP);
    node.after(1);
    node.pods[0].ip = Some(IP.into());
    node.after(1);
    node.pods.clear();
    node.after(1);
    assert!(!node.review.view.ended[0].may_return, "the next db-0 would pass at the old address");
}
