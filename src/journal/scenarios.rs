//! The journal's decisions over time, with data directory, Secret and pod list as values.

mod ownership;
mod releases;
mod saving;
mod succession;
mod verdicts;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::Document;
use super::history::DataDirHistory;
use super::merge::{Facts, Heard};
use super::review::Review;
use crate::disk::{Contents, Found};
use crate::model::Allow;
use crate::model::consul::Json;
use crate::model::kubernetes::{Pod, PodName, Pods};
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
        history.note_health(disk, &heard.health, time);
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
