//! What the journal keeps, and what it lets go.

use serde_json::json;

use super::{IP, Node, node, text};
use crate::disk::{Contents, Found};
use crate::journal::format::MAX_JOURNAL;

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
    assert!(node.stored.entries["a"].checks.is_empty());
}

#[test]
fn node_maintenance_outlives_a_client_pod_only_if_it_was_there_before_that_began_to_go() {
    for (ended_at, is_saved) in [(11, true), (9, false)] {
        let mut node = Node { seconds: 10, ..Node::default() };
        let drained = Found { maintenance: Some("x".into()), modified: node.time(), ..Found::default() };
        node.disk.found.insert("_node_maintenance".into(), drained);
        node.notes.ended_at = jiff::Timestamp::from_second(ended_at).ok();
        node.after(2);
        assert_eq!(!node.stored.entries.is_empty(), is_saved);
    }
}

#[test]
fn the_ledger_does_not_grow_with_ids_that_come_and_go() {
    let mut node = node();
    for n in 0..400 {
        node.disk.found.retain(|id, _| id == "a");
        node.register(&format!("job-{n}"), IP);
        node.after(1);
    }
    assert!(node.history.services.len() < 110 && node.history.was_deregistered("job-398"));
    assert_eq!(Vec::from_iter(node.stored.entries.keys()), ["a", "job-399"]);
}
