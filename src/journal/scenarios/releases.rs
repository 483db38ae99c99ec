//! What other releases stored.

use serde_json::json;

use super::{IP, Node};
use crate::journal::format::Document;
use crate::journal::history::DataDirHistory;
use crate::journal::replay::loose_check;

#[test]
fn every_later_release_opens_version_1() {
    let stored = Document::decode(include_bytes!("../../../tests/fixtures/journal-v1.json")).unwrap();
    let mut node = Node { stored, ..Node::default() };
    node.start("web", Some(IP));
    node.after(0);
    let maintenance = node
        .review
        .to_carry
        .iter()
        .filter_map(|entry| loose_check(entry).ok().filter(|_| entry.service.is_none()));
    let maintenance = Vec::from_iter(maintenance.map(|(service, check)| json!([service, check["Notes"]])));
    assert_eq!(maintenance, [json!(["", "kernel upgrade"]), json!(["web-1", "deploying"])]);
    assert_eq!(node.to_restore(), ["db", "web-1"]);
    let check =
        json!({"CheckID": "service:web-1", "Name": "Heartbeat", "TTL": 30e9 as u64, "Status": "passing"});
    assert_eq!(
        node.carried("web-1"),
        json!({"ID": "web-1", "Name": "web", "Address": IP, "Port": 8080, "Tags": ["blue"],
            "Meta": {"team": "shop"}, "Weights": {"Passing": 3, "Warning": 1}, "Checks": [check]})
    );
    node.pods[0].ready = false;
    node.after(0);
    assert_eq!(node.carried("web-1")["Checks"][0]["Status"], "critical");
}

/// Version 0.1 wrote the files in `written`, and version 0.2 those in `upgraded`.
#[test]
fn every_owner_of_an_earlier_release_is_read_and_then_written_one_way() {
    for (folder, owned) in [("written", &["by-ip"][..]), ("upgraded", &["by-ip", "by-name"])] {
        let read =
            |name| std::fs::read(format!("tests/fixtures/first-release/{folder}/{name}.json")).unwrap();
        let journal = Document::decode(&read("journal")).unwrap();
        let ledger = serde_json::from_slice::<DataDirHistory>(&read("ledger")).unwrap();
        let ledger = ledger.migrated(serde_json::from_slice(&read("ledger")).unwrap());
        assert_eq!(journal.entries.len(), 3);
        for id in owned {
            assert!(journal.entries[*id].owner.is_some(), "{folder}: {id}");
            assert_eq!(journal.entries[*id].owner, ledger.services[*id].owner);
        }
        let written = String::from_utf8(journal.encode()).unwrap();
        assert!(!written.contains(r#""pod":"#));
        assert_eq!(Document::decode(written.as_bytes()).unwrap(), journal);
    }
}
