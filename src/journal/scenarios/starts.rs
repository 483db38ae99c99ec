//! How a service that the node's disk has kept starts on the next agent.

use serde_json::{Value, json};

use super::{IP, Node, node};
use crate::journal::start::Outlook;
use crate::model::kubernetes::Pods;
use crate::model::{Allow, Rules, Start};

/// The start's name, in a new pod that comes at once, unless `change` says otherwise.
fn start(node: &mut Node, service: &Value, change: fn(&mut Outlook)) -> String {
    node.inherit();
    let pods = &Pods::listing(node.pods.clone());
    let mut outlook = Outlook {
        pods,
        history: &node.history,
        ended: node.review.view.ended.iter().map(|ended| (&*ended.id, ended)).collect(),
        follow_pods: true,
        is_new_pod: true,
        has_stayed: false,
        is_recent: true,
        has_rebooted: false,
    };
    change(&mut outlook);
    let start: Start = outlook.start_of(service.as_object());
    format!("{start:?}").split('(').next().unwrap().into()
}

fn without_pods(outlook: &mut Outlook) {
    outlook.pods = Box::leak(Box::default());
    outlook.ended.clear();
}

fn rebooted(outlook: &mut Outlook) {
    (outlook.is_recent, outlook.has_rebooted) = (false, true);
}

type Case = (&'static str, fn(&mut Node), fn(&mut Outlook));

fn assert_starts(service: Value, cases: &[Case]) {
    for (number, (expected, meanwhile, change)) in cases.iter().enumerate() {
        let mut node = Node { is_kept: true, ..node() };
        meanwhile(&mut node);
        assert_eq!(start(&mut node, &service, *change), *expected, "case {number}");
    }
}

#[test]
fn a_self_registered_service_is_removed_only_if_its_pod_is_proved_dead() {
    assert_starts(
        json!({"ID": "a"}),
        &[
            ("AsLastKnown", |_| (), |_| ()),
            ("AsLastKnown", |node| node.pods[0].ready = false, |_| ()),
            ("AsLastKnown", |node| node.pods[0].terminating = true, |_| ()),
            ("AsLastKnown", |_| (), |it| it.is_recent = false),
            ("AsLastKnown", |node| node.pods.clear(), without_pods),
            ("AsSaved", |node| node.pods[0].ready = false, |it| it.is_recent = false),
            ("AsSaved", |_| (), rebooted),
            ("Hidden", |node| (node.pods[0].terminating, node.pods[0].ready) = (true, false), |_| ()),
            ("Hidden", |node| node.pods[0].ip = None, rebooted),
            ("Hidden", |_| (), |it| (rebooted(it), without_pods(it)).1),
            ("Hidden", |node| node.pods.clear(), |it| it.is_new_pod = false),
            ("Removed", |node| node.pods.clear(), |_| ()),
            ("Removed", |node| node.pods[0].ip = Some("192.0.2.2".into()), rebooted),
        ],
    );
}

#[test]
fn a_role_starts_critical_unless_its_session_has_lasted() {
    assert_starts(
        json!({"ID": "a", "EnableTagOverride": true}),
        &[
            ("Critical", |_| (), |_| ()),
            ("AsLastKnown", |_| (), |it| it.has_stayed = true),
            ("AsLastKnown", |_| (), |it| it.is_new_pod = false),
        ],
    );
}

#[test]
fn a_pods_service_passes_only_while_that_pod_is_ready_at_its_address() {
    let ours = json!({"managed-by": "consul-tender", "pod-namespace": "shop", "pod-name": "web", "pod-uid": "uid-web"});
    let controllers = json!({"managed-by": "consul-k8s-endpoints-controller", "pod-name": "web"});
    for meta in [ours, controllers] {
        assert_starts(
            json!({"ID": "shop_web_web", "Service": "web", "Address": IP, "Meta": meta}),
            &[
                ("AsLastKnown", |_| (), |_| ()),
                ("AsLastKnown", |node| node.pods.clear(), without_pods),
                ("Critical", |node| node.pods[0].ready = false, |_| ()),
                ("Critical", |node| node.pods[0].ip = Some("192.0.2.2".into()), |it| it.is_new_pod = false),
                ("Critical", |_| (), |it| (rebooted(it), without_pods(it)).1),
                ("Removed", |node| node.pods.clear(), |_| ()),
            ],
        );
    }
}

#[test]
fn the_disk_needs_no_journal_and_no_setting_loses_anything() {
    let mut node =
        Node { is_kept: true, allow: Allow::new(&[Rules::parse("bank=*").unwrap()]), ..Node::default() };
    node.start("web", Some(IP));
    node.register_as("a", json!({"Name": "web", "Address": IP}), json!({"ScriptArgs": true, "Interval": 1}));
    node.inherit();
    assert_eq!(
        (node.review.view.kept.len(), node.withheld(), node.stored.entries.len()),
        (1, String::new(), 0)
    );
}
