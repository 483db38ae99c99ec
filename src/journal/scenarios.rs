//! The journal's decisions over time, with data directory, Secret and pod list as values.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::{Document, MAX_JOURNAL};
use super::history::DataDirHistory;
use super::merge::{Facts, Heard};
use super::review::Review;
use crate::disk::{Contents, Found};
use crate::model::consul::{Health, Json};
use crate::model::kubernetes::{Pod, PodName, Pods};
use crate::model::{Allow, Rules};
use crate::plan::CheckNeed;
use crate::util::clock::secs;

const IP: &str = "192.0.2.1";

#[derive(Default)]
struct Node {
    disk: Contents,
    history: DataDirHistory,
    stored: Document,
    heard: Heard,
    departing: bool,
    /// Restores that the ledger has yet to hear of.
    restored: BTreeMap<String, Timestamp>,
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

    fn start(&mut self, name: &str, ip: Option<&str>) -> &mut Pod {
        let (uid, ip) = (format!("uid-{name}"), ip.map(Into::into));
        let name = PodName { namespace: "shop".into(), name: name.into() };
        self.pods.push_mut(Pod { name, uid, ip, ready: true, started: self.time(), ..Pod::default() })
    }

    fn register(&mut self, id: &str, address: &str) {
        self.register_as(id, json!({"Name": "web", "Address": address}), json!({"TTL": 1}));
    }

    fn register_as(&mut self, id: &str, service: Value, mut check: Value) {
        check["CheckID"] = id.into();
        let found = Found {
            file: format!("services/{id}"),
            modified: self.time(),
            address: service["Address"].as_str().unwrap_or_default().into(),
            service: Some(text(service)),
            checks: [(id.into(), text(check))].into(),
            check_files: [(id.into(), format!("checks/{id}"))].into(),
            ..Found::default()
        };
        self.disk.found.insert(id.into(), found);
    }

    /// Lets time pass, then looks and saves.
    fn after(&mut self, seconds: u64) {
        self.seconds += seconds;
        let (pods, time, departing) = (&Pods::listing(self.pods.clone()), self.time(), self.departing);
        let Self { disk, history, stored, heard, allow, review, restored, .. } = self;
        *history = history.after(disk, pods, Some(stored), time);
        history.note_restores(&std::mem::take(restored), stored, time);
        history.note_health(disk, &heard.health);
        let facts = Facts { stored, disk, history, heard, pods, allow, departing, time };
        *review = review.next(&facts, secs(self.seconds));
        *stored = Document::decode(&review.to_save.encode()).unwrap();
    }

    fn replace_agent(&mut self) {
        (self.disk, self.history, self.review, self.heard) = Default::default();
        self.after(1);
    }

    fn to_restore(&self) -> Vec<&str> {
        self.review.view.to_restore.iter().map(|to_restore| to_restore.wanted.id.as_str()).collect()
    }

    fn withheld(&self) -> String {
        self.review.view.withheld.iter().map(|withheld| withheld.why.as_str()).collect()
    }

    fn ghosts(&self) -> Vec<&str> {
        self.review.view.ended.iter().filter(|ended| ended.is_ghost).map(|ended| ended.why.as_str()).collect()
    }

    fn mistakes(&self) -> String {
        self.review.conditions.iter().map(|condition| condition.message.as_str()).collect()
    }

    fn has_ghost_in_time(&mut self) -> bool {
        self.after(0);
        self.after(10);
        !self.ghosts().is_empty()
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
    assert_eq!(node.review.view.checks[0].need, CheckNeed::PutBack);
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
    assert_eq!(node.ghosts(), ["its pod shop/successor is gone"]);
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

#[test]
fn a_check_that_is_deregistered_stays_so_beside_anothers_damaged_file() {
    let mut node = node();
    node.disk
        .found
        .entry("a".into())
        .and_modify(|found| (found.checks, found.check_files) = Default::default());
    node.disk.damaged.insert("checks/other".into());
    node.after(1);
    assert!(node.stored.entries["a"].checks.is_empty() && node.review.view.checks.is_empty());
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
fn each_kind_of_evidence_finds_the_owner_and_no_later_pod_inherits() {
    const NODE: &str = "198.51.100.1";
    let ttl = json!({"TTL": 1});
    for (service, check) in [
        (json!({"Address": "192-0-2-1.shop.pod.cluster.local."}), &ttl),
        (json!({"Address": "Shared"}), &ttl),
        (json!({"Port": 9000}), &ttl),
        (json!({"Address": NODE, "Port": 9000}), &ttl),
        (json!({"Address": "web.shop.svc"}), &json!({"HTTP": format!("http://{IP}/health")})),
        (json!({"Address": "web.shop.svc"}), &json!({"GRPC": format!("{NODE}:9000/web")})),
    ] {
        let start = |node: &mut Node, name| {
            let pod = node.start(name, Some(IP));
            (pod.host_ports, pod.node_addresses) = (vec![9000], vec![NODE.into()]);
            pod.host_name = Some("shared".into());
        };
        let (mut node, mut named) = (Node::default(), service.clone());
        named["Name"] = "web".into();
        start(&mut node, "first");
        node.register_as("a", named, check.clone());
        node.after(1);
        node.replace_agent();
        assert_eq!(node.review.view.to_restore[0].wanted.pod.as_deref(), Some("shop/first"), "{service}");
        node.pods.clear();
        start(&mut node, "later");
        node.after(1);
        assert_eq!(
            (node.to_restore().len(), &*node.withheld()),
            (0, "its pod shop/first is gone"),
            "{service}"
        );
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
    assert_eq!(node.review.view.to_restore[0].wanted.pod.as_deref(), Some("shop/two"));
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
fn a_restored_service_with_no_owner_must_pass_once() {
    for (status, is_ghost) in [(Health::Critical, true), (Health::Passing, false)] {
        let mut node = Node::default();
        node.register("a", "web.shop.svc");
        node.restored.insert("a".into(), node.time());
        node.heard.health.insert("a".into(), status);
        node.after(1);
        node.heard.health.insert("a".into(), Health::Critical);
        node.after(580);
        assert!(!node.has_ghost_in_time());
        node.after(20);
        assert_eq!(node.has_ghost_in_time(), is_ghost);
    }
}

#[test]
fn a_restored_service_with_no_owner_ends_when_a_later_pod_takes_its_address() {
    let mut node = Node::default();
    node.register("a", IP);
    node.restored.insert("a".into(), node.time());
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
fn a_service_with_a_role_starts_critical_with_the_catalogs_last_tags() {
    let mut node = node();
    let service = |role| json!({"Name": "db", "Address": IP, "Tags": [role], "EnableTagOverride": true});
    node.register_as("a", service("primary"), json!({"TTL": 1}));
    node.heard.health.insert("a".into(), Health::Passing);
    node.heard.tags = ([("a".into(), vec!["moved".into()])].into(), node.time() + secs(1));
    node.after(2);
    let stored = node.stored.clone();
    node.register_as("a", service("replica"), json!({"TTL": 1}));
    node.after(1);
    assert_eq!(node.stored.entries["a"].tags, None, "a registration outdates an earlier read of the catalog");

    node.stored = stored;
    node.replace_agent();
    let body = node.review.view.to_restore[0].definition.body();
    assert_eq!((&body["Tags"], &body["Checks"][0]["Status"]), (&json!(["moved"]), &json!("critical")));
}

#[test]
fn node_maintenance_outlives_a_client_pod_only_if_it_was_there_before_that_began_to_go() {
    for departing in [false, true] {
        let mut node = Node { departing, ..Node::default() };
        node.disk
            .found
            .insert("_node_maintenance".into(), Found { maintenance: Some("x".into()), ..Found::default() });
        node.after(1);
        node.departing = true;
        node.after(1);
        assert_eq!(node.stored.entries.is_empty(), departing);
    }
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

/// The first release wrote `written`. It opened `upgraded`, which is ours, and made `rolled-back` of it.
#[test]
fn journals_and_ledgers_pass_whole_to_and_from_the_first_release() {
    for folder in ["written", "upgraded", "rolled-back"] {
        let read = |name| {
            std::fs::read_to_string(format!("tests/fixtures/first-release/{folder}/{name}.json")).unwrap()
        };
        let journal = Document::decode(read("journal").as_bytes()).unwrap();
        assert_eq!((journal.entries.len(), journal.encode()), (3, read("journal").into()));
        let ledger: DataDirHistory = serde_json::from_str(&read("ledger")).unwrap();
        assert_eq!(serde_json::to_string(&ledger).unwrap(), read("ledger").replace(r#""pod":null,"#, ""));
    }
}
