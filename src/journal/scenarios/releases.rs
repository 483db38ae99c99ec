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
