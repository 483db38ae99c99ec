//! With no flag, the agent stays for a pod that can take its place, and otherwise leaves.

use super::*;
use crate::with_node::{lives, lock, stop_pod};

fn on_the_hosts_network() -> Node {
    let mut node = Node::new();
    node.template["hostNetwork"] = true.into();
    node.roll_out(json!({"hostNetwork": true}));
    node.next_own_pod();
    node.pods.serve("p", "web", "192.0.2.1");
    node
}

fn start(node: &Node, args: &[&str]) -> ClientPod {
    let client = node.client(10).with(json!({"leave_on_terminate": false}));
    node.start_gated_pod(&client, &node.spec(&client).env("TENDER_HOST_IP", &client.ip).args(args))
}

#[test]
fn with_its_address_kept_a_replacement_costs_no_session_and_no_dip() {
    let node = on_the_hosts_network();
    let (pod, (_server, check)) = (start(&node, &[]), http_check(&node.ip(21), "20h"));
    pod.1.await_state("ready");
    node.application(&pod.0, "app", 21, check);
    node.application(
        &pod.0,
        "db",
        22,
        json!({"EnableTagOverride": true, "Check": {"TTL": "1h", "Status": "passing"}}),
    );
    node.await_noted("service:db", "passing");
    let tied = json!({"Node": node.node, "Checks": ["serfHealth", "service:app"]});
    let sessions = [lock(&node), node.server().put("session/create", tied)["ID"].as_str().unwrap().into()];

    node.pods.begin_deleting(OWN_POD);
    let (_pod, seen) = node.passing_during(["web", "app", "db"], || {
        let pod = node.at_once(|| {
            assert!(stop_pod(pod).contains("stops without a leave"));
            node.next_own_pod();
            start(&node, &[])
        });
        pod.1.await_state("ready");
        await_real_checks(&pod.0);
        pod
    });
    assert!(seen == counts([1, 1, 1]) && sessions.iter().all(|session| lives(&node, session)), "{seen:?}");
}

#[test]
fn for_any_other_successor_it_leaves_under_a_bridge() {
    let (consul, tender) = (
        json!({"name": "consul", "image": "consul:1"}),
        json!({"name": "consul-tender", "image": "tender:2"}),
    );
    for (next, args, why) in [
        (json!({"containers": [consul, tender]}), &[][..], "an image to pull"),
        (json!({"containers": [consul]}), &["--leave=with-node"], "has no sidecar"),
    ] {
        let node = on_the_hosts_network();
        let pod = start(&node, args);
        pod.1.await_state("ready");
        node.roll_out(next);
        node.pods.begin_deleting(OWN_POD);
        let log = stop_pod(pod);
        assert!(log.contains(why) && log.contains("the catalog has only the bridge"), "{log}");
    }
}

#[test]
fn when_no_pod_comes_the_node_is_gone_at_once() {
    for (is_uninstalled, args) in [(true, &["--leave=with-node"][..]), (false, &[])] {
        let node = on_the_hosts_network();
        let pod = start(&node, args);
        pod.1.await_state("ready");
        match is_uninstalled {
            true => drop(node.pods.plane.must(Method::DELETE, &node.daemon_sets("/client"), Value::Null)),
            false => node.roll_out(json!({"nodeSelector": {"pool": "other"}})),
        }
        node.pods.begin_deleting(OWN_POD);
        let log = stop_pod(pod);
        assert!(log.contains("no bridge: the DaemonSet") && node.entry().is_null(), "{log}");
    }
}

#[test]
fn with_a_new_address_the_bridge_is_on_unless_it_is_turned_off() {
    let node = Node::new();
    let (annotated, pod) = (node.pods.serve("p", "web", "192.0.2.1"), node.start_ready(10));
    let (_server, check) = http_check(&node.ip(21), "20h");
    node.application(&pod.0, "app", 21, check);
    pod.0.put("agent/service/register", json!({"Name": "outside", "Address": "db.example.com"}));
    eventually("all to be known", || pod.1.metric("services", "catalog") == 3.0);
    node.await_calm_leader();
    node.end(pod);
    assert_eq!(node.catalog(), ["app", &annotated, "outside"]);

    let client = node.client(11);
    let (pod, seen) = node.passing_during(["web", "app", "outside"], || {
        let pod = node.start_gated_pod(&client, &node.spec(&client).args(&["--bridge=false"]));
        pod.1.await_state("ready");
        await_real_checks(&pod.0);
        pod
    });
    assert_eq!(seen, counts([1, 1, 1]));
    node.end(pod);
    assert!(node.entry().is_null());
}
