//! The journal's decisions over time, with data directory, Secret and pod list as values.

mod ownership;
mod releases;
mod saving;
mod starts;
mod succession;
mod verdicts;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::Document;
use super::history::DataDirHistory;
use super::merge::Facts;
use super::notes::Notes;
use super::preparing::last_status;
use super::replay::Replay;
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
    notes: Notes,
    /// The node's disk keeps the files, so there is no journal.
    is_kept: bool,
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
        let (pods, time, is_saving) = (&Pods::listing(self.pods.clone()), self.time(), !self.is_kept);
        let Self { disk, history, stored, notes, allow, review, .. } = self;
        *history = history.after(disk, pods, Some(stored), time);
        history.note_health(disk, &notes.health, time);
        let facts = Facts { stored, disk, history, notes, pods, allow, is_saving, own_token: None, time };
        *review = review.next(&facts, secs(self.seconds));
        *stored = Document::decode(&review.to_save.encode()).unwrap();
    }

    fn replace_agent(&mut self) {
        (self.disk, self.history, self.review, self.notes) = Default::default();
        self.after(1);
    }

    fn to_restore(&self) -> Vec<&str> {
        self.review.view.to_restore.iter().map(|to_restore| to_restore.id.as_str()).collect()
    }

    /// The registration that the journal would bring back.
    fn carried(&self, id: &str) -> Value {
        let entry = self.review.to_carry.iter().find(|entry| entry.id == id).unwrap();
        Replay::of(entry).unwrap().body(last_status(entry, &Pods::listing(self.pods.clone()), false)).into()
    }

    /// As when a new pod's agent is about to load the files.
    fn inherit(&mut self) {
        self.after(0);
        self.disk.found.iter().for_each(|(id, found)| self.history.hand_to_agent(id, found, true));
        self.after(0);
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
