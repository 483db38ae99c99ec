//! The journal's local side: reads the data directory, keeps its history, and says when a save is due.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::format::Document;
use super::history::{DataDirHistory, SeenService};
use super::merge::{Facts, Heard};
use super::pacing::{Difference, Pacing};
use super::review::{Review, has_ended};
use crate::disk::{Contents, DataDir, Found, HISTORY_FILE};
use crate::kubernetes::{Secret, SecretHead};
use crate::model::consul::{Registrations, Service};
use crate::model::kubernetes::{KubeError, OwnPod, Pod, PodName, Pods, Refusal};
use crate::model::{Allow, Condition, Farewell, Reason};
use crate::plan::JournalView;
use crate::util::maps::only;
use crate::util::{clock, files};

const FOREIGN: &str = "is some other Secret";

const MAX_HISTORY: u64 = 16 << 20;

pub fn read_history(data_dir: &Path) -> DataDirHistory {
    files::read_json(&data_dir.join(HISTORY_FILE), MAX_HISTORY)
}

/// The Secret as last read or written.
struct Stored {
    /// `None` if there is no Secret.
    head: Option<SecretHead>,
    document: Result<Document, String>,
}

pub struct State {
    /// "namespace/name", for messages.
    secret: String,
    allow: Allow,
    data_dir: DataDir,
    disk: Result<Contents, String>,
    history: DataDirHistory,
    history_file: PathBuf,
    history_error: Option<String>,
    heard: Heard,
    /// Pods for the next review, each with the time before it was read.
    pub looked_up: Vec<(Pod, Timestamp)>,
    stored: Option<Stored>,
    /// `None` while journal, data directory or pods are unknown.
    review: Option<Review>,
    /// The last review has seen the disk as it was last read.
    is_reviewed: bool,
    pub pacing: Pacing,
    pub read_error: Option<KubeError>,
    pub save_error: Option<KubeError>,
    pub owner_error: Option<KubeError>,
}

impl State {
    pub fn new(secret: String, data_dir: &Path, allow: Allow) -> Self {
        Self {
            secret,
            allow,
            data_dir: DataDir::new(data_dir.into()),
            disk: Err(String::new()),
            history: read_history(data_dir),
            history_file: data_dir.join(HISTORY_FILE),
            history_error: None,
            heard: Heard::default(),
            looked_up: Vec::new(),
            stored: None,
            review: None,
            is_reviewed: true,
            pacing: Pacing::default(),
            read_error: None,
            save_error: None,
            owner_error: None,
        }
    }

    /// Returns whether it is news, which the echo of our own save is not.
    pub fn saw_secret(&mut self, secret: Option<Secret>) -> bool {
        if self.head().is_some() && self.head() == secret.as_ref().map(|secret| &secret.head) {
            return false;
        }
        self.stored = None; // so that there are never two in memory
        let (head, document) = match secret {
            None => (None, Ok(Document::default())),
            Some(Secret { head, content: Some(json) }) => (Some(head), Document::decode(&json)),
            Some(Secret { head, content: None }) => (Some(head), Err(FOREIGN.into())),
        };
        self.stored = Some(Stored { head, document });
        true
    }

    pub fn has_saved(&mut self, head: SecretHead, document: Document) {
        self.stored = Some(Stored { head: Some(head), document: Ok(document) });
    }

    /// How many files a look at the disk would read, if it needs one.
    pub fn disk_to_read(&self) -> Option<usize> {
        self.data_dir.may_have_changed().then(|| self.data_dir.size())
    }

    /// How many entries a review judges.
    pub fn size(&self) -> usize {
        self.history.services.len().max(self.document().map_or(0, |document| document.entries.len()))
    }

    /// The IDs that belong to one of these pods.
    pub fn owned_by(&self, uids: &BTreeSet<String>) -> impl Iterator<Item = &String> {
        let is_owned =
            |(_, seen): &(&String, &SeenService)| seen.owner.pods().any(|pod| uids.contains(&pod.uid));
        self.history.services.iter().filter(is_owned).map(|(id, _)| id)
    }

    /// Calls `judge` with the facts about these services alone, and their files as they are now.
    fn with_facts_of<T>(
        &mut self,
        ids: &BTreeSet<String>,
        pods: &Pods,
        judge: impl FnOnce(&Facts) -> T,
    ) -> Option<T> {
        let files = |state: &Self| {
            let found = ids.iter().filter_map(|id| state.disk.as_ref().ok()?.found.get_key_value(id));
            Vec::from_iter(found.map(|(id, found)| (id.clone(), state.data_dir.is_as_read(&found.file))))
        };
        if files(self).iter().any(|(_, is_as_read)| *is_as_read == Some(false)) {
            self.data_dir.forget_folder_times();
            self.read_disk();
        }
        let there = files(self).into_iter().filter_map(|(id, is_there)| is_there.and(Some(id))).collect();
        let all = self.facts(pods)?;
        // Those that are gone are left out of all three, so that none looks lost.
        let (disk, stored) = (
            &all.disk.only(&there),
            &Document { entries: only(&all.stored.entries, &there), ..Document::default() },
        );
        Some(judge(&Facts { disk, stored, history: &all.history.only(&there), ..all }))
    }

    /// What a review would say of these services, which costs nothing for the others and changes nothing.
    pub fn view_of(&mut self, ids: &BTreeSet<String>, pods: &Pods) -> JournalView {
        let earlier = self.review.take();
        let judge = |facts: &Facts| {
            let history = &facts.history.after(facts.disk, pods, Some(facts.stored), facts.time);
            Some(earlier.as_ref()?.next(&Facts { history, ..*facts }, clock::now()).view)
        };
        let view = self.with_facts_of(ids, pods, judge).flatten();
        self.review = earlier;
        view.unwrap_or_default()
    }

    pub fn read_disk(&mut self) {
        let Some(disk) = self.data_dir.read(clock::now()).transpose() else { return };
        let changed = disk != self.disk;
        self.disk = disk;
        self.pacing.dirty |= changed;
        self.is_reviewed &= !changed;
    }

    /// Reads the disk too. A file that is damaged in place leaves its folder's time as it was, and shows only in
    /// what a restarted agent lacks.
    pub fn saw_agent(&mut self, on_agent: &Registrations) {
        let is_lacking = |(id, found): (&String, &Found)| {
            found.service.is_some() && !on_agent.services.contains_key(id)
                || !found.checks.keys().all(|check| on_agent.checks.contains_key(check))
        };
        if self.disk.iter().flat_map(|disk| &disk.found).any(is_lacking) {
            self.data_dir.forget_folder_times();
        }
        self.read_disk();
        let checks =
            self.disk.iter().flat_map(|disk| disk.found.values()).flat_map(|found| found.checks.keys());
        let health = checks.filter_map(|id| Some((id.clone(), on_agent.checks.get(id)?.status))).collect();
        self.pacing.dirty |= health != self.heard.health;
        self.heard.health = health;
    }

    /// `in_catalog` was read after `asked_at`. Returns whether it has news.
    pub fn saw_catalog(&mut self, in_catalog: &Registrations, asked_at: Timestamp) -> bool {
        let with_role = |(id, service): (&String, &Service)| Some((id.clone(), service.role_tags.clone()?));
        let tags: BTreeMap<_, _> = in_catalog.services.iter().filter_map(with_role).collect();
        let changed = tags != self.heard.tags.0;
        (self.pacing.dirty, self.heard.tags) = (self.pacing.dirty || changed, (tags, asked_at));
        changed
    }

    /// Returns whether it is news.
    pub fn saw_served(&mut self, served: BTreeSet<String>) -> bool {
        let changed = self.heard.served.as_ref() != Some(&served);
        (self.pacing.dirty, self.heard.served) = (self.pacing.dirty || changed, Some(served));
        changed
    }

    /// Returns whether it is news.
    pub fn note_farewell(&mut self, farewell: Farewell) -> bool {
        let changed = self.heard.farewell.replace(farewell) != Some(farewell);
        self.pacing.dirty |= changed;
        changed
    }

    pub fn review_is_due(&self) -> bool {
        let next_look = self.review.as_ref().and_then(|review| review.next_look);
        !self.is_reviewed || next_look.is_some_and(|due| due <= clock::now())
    }

    /// Returns whether the ledger on disk now shows what has been `restored`.
    pub fn review(&mut self, pods: &Pods, restored: &BTreeMap<String, Timestamp>) -> bool {
        self.pacing.departing |= pods.own == OwnPod::Deleted;
        self.is_reviewed = true;
        let earlier = self.review.take().unwrap_or_default();
        let Ok(disk) = &self.disk else { return false };
        let (stored, now) = (self.document(), Timestamp::now());
        let mut history = self.history.after(disk, pods, stored, now);
        stored.iter().for_each(|stored| history.note_restores(restored, stored, now));
        history.note_health(disk, &self.heard.health, now);
        for (pod, asked_at) in std::mem::take(&mut self.looked_up) {
            history.note_pod(&pod, asked_at, pods);
        }
        if history != self.history || self.history_error.is_some() {
            let json = serde_json::to_vec(&history).unwrap_or_default();
            let error = files::replace(&self.history_file, &json, files::PRIVATE).err();
            self.history_error =
                error.map(|error| format!("cannot write {}: {error}", self.history_file.display()));
            self.pacing.dirty |= history != self.history;
            self.history = history;
        }
        self.review = self.facts(pods).map(|facts| earlier.next(&facts, clock::now()));
        if self.review.is_some() && !self.is_unsaved() && self.head().is_some() {
            (self.pacing.dirty, self.save_error) = (false, None);
        }
        self.review.is_some() && self.history_error.is_none()
    }

    fn facts<'a>(&'a self, pods: &'a Pods) -> Option<Facts<'a>> {
        let Self { history, heard, allow, .. } = self;
        // Under a wrong node name the Secret is another node's.
        let (stored, disk) = (self.document().filter(|_| pods.is_this_nodes())?, self.disk.as_ref().ok()?);
        let (departing, time) = (self.pacing.departing, Timestamp::now());
        Some(Facts { stored, disk, history, heard, pods, allow, departing, time })
    }

    pub fn pods_to_look_up(&self, pods: &Pods) -> BTreeSet<PodName> {
        self.review.as_ref().map(|_| self.history.pods_to_look_up(pods)).unwrap_or_default()
    }

    pub fn seen(&self, id: &str) -> SeenService {
        self.history.services.get(id).cloned().unwrap_or_default()
    }

    /// `None` if the agent no longer has a file for it.
    pub fn has_ended(&mut self, id: &str, modified: Timestamp, pods: &Pods) -> Option<bool> {
        let judge = |facts: &Facts| facts.disk.found.contains_key(id).then(|| has_ended(id, modified, facts));
        self.with_facts_of(&[id.into()].into(), pods, judge)?
    }

    pub fn head(&self) -> Option<&SecretHead> {
        self.stored.as_ref()?.head.as_ref()
    }

    pub fn is_unsaved(&self) -> bool {
        self.review.as_ref().is_some_and(|review| Some(&review.to_save) != self.document())
    }

    fn document(&self) -> Option<&Document> {
        self.stored.as_ref()?.document.as_ref().ok()
    }

    pub fn difference(&self) -> Difference {
        let Some((review, stored)) = self.review.as_ref().zip(self.document()) else {
            return Difference::None;
        };
        let lacks_owner = self.owner_error.is_some() && !self.pacing.departing;
        if self.head().is_none() || lacks_owner || !review.to_save.equals_but_for_health(stored) {
            Difference::More
        } else if review.to_save == *stored {
            Difference::None
        } else {
            Difference::OnlyHealth
        }
    }

    /// What to write now, if anything.
    pub fn due(&self, last: bool) -> Option<&Document> {
        Some(&self.review.as_ref()?.to_save)
            .filter(|_| self.pacing.is_due(self.difference(), last, clock::now()))
    }

    pub fn view(&self) -> JournalView {
        let mut view = self.review.as_ref().map(|review| review.view.clone()).unwrap_or_default();
        // With nothing in the journal, nothing can be missing.
        view.complete |= self.document().is_some_and(Document::is_empty);
        view.lacks_permission = self.read_error.iter().chain(&self.save_error).any(KubeError::is_forbidden);
        view
    }

    /// A data directory is empty until its agent has started, which is no fault.
    pub fn conditions(&self, agent_answers: bool) -> Vec<Condition> {
        let troubles = [&self.read_error, &self.save_error, &self.owner_error];
        let mut conditions: Vec<_> =
            troubles.into_iter().flatten().map(|error| self.describe(error)).collect();
        if let Some(Err(cause)) = self.stored.as_ref().map(|stored| &stored.document) {
            let message =
                format!("the journal {} {cause}; nothing is restored, and nothing saved", self.secret);
            let condition = Condition::new(Reason::JournalError, message);
            conditions.push(match cause == FOREIGN {
                true => condition.next("Give --journal-namespace a namespace of its own."),
                false => condition,
            });
        }
        if let Some(error) = self.disk.as_ref().err().filter(|error| agent_answers && !error.is_empty()) {
            let hint = match error.contains("has more than") {
                true => {
                    "Register fewer services or checks on this node. Until then the journal stays as it is."
                }
                false => {
                    "Mount the agent's data volume at --data-dir, and run the sidecar as the agent's user."
                }
            };
            conditions.push(Condition::new(Reason::JournalError, error).about("data directory").next(hint));
        }
        conditions.extend(
            self.history_error
                .iter()
                .map(|error| Condition::new(Reason::StorageError, error).about(HISTORY_FILE)),
        );
        conditions.extend(self.review.iter().flat_map(|review| review.conditions.iter().cloned()));
        conditions
    }

    fn describe(&self, error: &KubeError) -> Condition {
        match error.code {
            // The server was reached, and objects: the namespace or the Node is missing, say.
            Some(400 | 403 | 404 | 409 | 413 | 422) if !error.is_forbidden() => {
                let message = format!("the journal {}: {}", self.secret, error.condition().message);
                let hint = "Create the namespace or the Node if the message names one. Otherwise find the admission rule or the writer in the way.";
                let hint = error.refusal.map_or(hint, Refusal::hint);
                Condition::new(Reason::JournalError, message).about(error.access.verb).next(hint)
            }
            _ => error.condition(),
        }
    }
}
