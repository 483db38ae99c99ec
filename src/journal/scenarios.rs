//! The journal's decisions over time, with data directory, Secret and pod list as values.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::{Document, MAX_JOURNAL};
use super::history::DataDirHistory;
use super::review::{Facts, Review};
use crate::disk::{Contents, Found};
use crate::model::consul::{Health, Json};
use crate::model::kubernetes::{Pod, PodName, Pods};
use crate::model::{Allow, Rules};
use crate::util::clock::secs;

const IP: &str = "192.0.2.1";

#[derive(Default)]
struct Node {
    disk: Contents,
    history: DataDirHistory,
    stored: Document,
    health: BTreeMap<String, Health>,
    pods: Vec<Pod>,
    allow: Allow,
    review: Review,
    seconds: u64,
}

fn text(value: Value) -> Json {
    Json::of(&serde_json::from_value(value).unwrap())
}

impl Node {
    fn time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + secs(self.seconds)
    }

    fn start(&mut self, name: &str, ip: Option<&str>) {
        let (uid, ip) = (format!("uid-{name}"), ip.map(Into::into));
        let name = PodName { namespace: "shop".into(), name: name.into() };
        self.pods.push(Pod { name, uid, ip, ready: true, started: self.time(), ..Pod::default() });
    }

    fn register(&mut self, id: &str, address: &str) {
        let found = Found {
            file: format!("services/{id}"),
            modified: self.time(),
            address: address.into(),
            service: Some(text(json!({"Name": "web", "Address": address}))),
            checks: [(id.into(), text(json!({"CheckID": id, "TTL": 1})))].into(),
            maintenance: None,
        };
        self.disk.found.insert(id.into(), found);
    }

    /// Lets time pass, then looks and saves.
    fn after(&mut self, seconds: u64) {
        self.seconds += seconds;
        let (pods, now) = (&Pods::listing(self.pods.clone()), self.time());
        let Self { disk, history, stored, health, allow, review, .. } = self;
        *history = history.after(disk, pods, Some(stored), now);
        *review = review.next(&Facts { stored, disk, history, health, pods, allow }, secs(self.seconds));
        *stored = Document::decode(&review.to_save.encode()).unwrap();
    }

    fn replace_agent(&mut self) {
        (self.disk, self.history, self.review, self.health) = Default::default();
        self.after(1);
    }

    fn to_restore(&self) -> Vec<&str> {
        self.review.view.to_restore.iter().map(|to_restore| to_restore.wanted.id.as_str()).collect()
    }

    fn withheld(&self) -> String {
        self.review.view.withheld.iter().map(|(_, why)| why.as_str()).collect()
    }

    fn has_ghost_in_time(&mut self) -> bool {
        self.after(0);
        self.after(10);
        !self.review.view.ghosts.is_empty()
    }
}

/// The pod `web` has registered `a`.
fn node() -> Node {
    let mut node = Node::default();
    node.start("web", Some(IP));
    node.register("a", IP);
    node.after(1);
    node
}

#[test]
fn every_later_release_opens_version_1() {
    let stored = Document::decode(include_bytes!("../../tests/fixtures/journal-v1.json")).unwrap();
    let mut node = Node { stored, ..Node::default() };
    node.start("web", Some(IP));
    node.after(0);
    let maintenance: Vec<_> =
        node.review.view.maintenance.iter().map(|d| (&*d.service, &*d.reason)).collect();
    assert_eq!(maintenance, [("", "kernel upgrade"), ("web-1", "deploying")]);
    assert_eq!(node.to_restore(), ["db", "web-1"]);
    let status =
        |node: &Node| node.review.view.to_restore[1].definition.body()["Checks"][0]["Status"].clone();
    assert_eq!(status(&node), "critical", "it would get traffic until its maintenance mode is back");

    node.stored.entries.retain(|_, entry| entry.maintenance.is_none());
    node.after(0);
    let check =
        json!({"CheckID": "service:web-1", "Name": "Heartbeat", "TTL": 30e9 as u64, "Status": "passing"});
    assert_eq!(
        node.review.view.to_restore[1].definition.body(),
        json!({"ID": "web-1", "Name": "web", "Address": IP, "Port": 8080, "Tags": ["blue"],
            "Meta": {"team": "shop"}, "Weights": {"Passing": 3, "Warning": 1}, "Checks": [check]})
    );
    node.pods[0].ready = false;
    node.after(0);
    assert_eq!(status(&node), "critical");
}

#[test]
fn a_half_finished_restore_survives_a_second_replacement() {
    let mut node = node();
    node.register("b", IP);
    node.after(1);
    node.replace_agent();
    node.register("a", IP);
    node.after(1);
    assert_eq!(node.to_restore(), ["b"]);
    node.replace_agent();
    assert_eq!(node.to_restore(), ["a", "b"]);
}

#[test]
fn a_predecessors_late_save_does_not_undo_a_deregistration() {
    let mut node = node();
    let late = node.stored.clone();
    node.disk.found.clear();
    node.after(1);
    node.after(60);
    node.stored = late;
    node.after(1);
    assert_eq!((node.to_restore().len(), node.stored.entries.len()), (0, 0));
}

#[test]
fn a_wiped_folder_or_a_damaged_file_is_no_deregistration() {
    let (mut wiped, mut damaged) = (node(), node());
    wiped.disk.folders[0] = Some((7, None));
    wiped.after(1);
    wiped.disk = Contents::default();
    damaged.disk = Contents { damaged: ["services/a".into()].into(), ..Contents::default() };
    for node in [&mut wiped, &mut damaged] {
        node.after(1);
        assert_eq!(node.to_restore(), ["a"]);
    }
}

#[test]
fn a_damaged_check_file_does_not_strip_a_service_of_its_check() {
    let mut node = node();
    node.disk.found.get_mut("a").unwrap().checks.clear();
    node.disk.damaged.insert("checks/a".into());
    node.after(1);
    assert_eq!(node.stored.entries["a"].checks.len(), 1);
}

#[test]
fn registering_the_same_again_changes_nothing() {
    let mut node = node();
    node.register("unbound", "db.example.com");
    node.after(1);
    let before = node.stored.clone();
    node.register("a", IP);
    node.register("unbound", "db.example.com");
    node.after(1);
    assert_eq!(node.stored, before);
}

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
    assert_eq!(node.review.view.ghosts[0].why, "its pod shop/successor is gone");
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
    assert_eq!(node.review.view.ghosts.len(), 1, "what never had a pod is never a ghost");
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
    assert_eq!(node.stored.entries["a"].pod, None);
}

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
fn past_the_limits_what_was_saved_stays_and_the_rest_is_named() {
    let mut node = node();
    for (id, size) in (0..20).map(|n| (format!("big-{n:02}"), 60 << 10)).chain([("Huge".into(), 65 << 10)]) {
        node.register(&id, IP);
        node.disk.found.get_mut(&id).unwrap().service = Some(text(json!({"Name": "x".repeat(size)})));
    }
    node.after(1);
    assert!(node.stored.entries.contains_key("a") && node.stored.encode().len() <= MAX_JOURNAL);
    assert!(node.review.conditions[0].message.contains("Huge, big-14"), "{:?}", node.review.conditions);
}
