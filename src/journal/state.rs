//! Reads the agent's files, keeps the ledger and the notes beside them, and holds the last review.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::format::Document;
use super::history::{DataDirHistory, SeenService};
use super::merge::Facts;
use super::notes::{Notes, SEEN_EVERY};
use super::review::{Review, has_ended};
use super::secret::Stored;
use crate::disk::{
    Contents, DataDir, Found, Home, LEDGER_FILE, NOTES_FILE, Unreadable, boot_id, take_restores,
};
use crate::kubernetes::{Secret, SecretName};
use crate::model::consul::{Registrations, Service};
use crate::model::kubernetes::{Pod, PodName, Pods};
use crate::model::{Allow, Condition, Reason};
use crate::plan::JournalView;
use crate::util::maps::only;
use crate::util::{clock, files};

const MAX_RECORD: u64 = 16 << 20;

pub fn read_history(home: &Path) -> DataDirHistory {
    let path = home.join(LEDGER_FILE);
    files::read_json::<DataDirHistory>(&path, MAX_RECORD).migrated(files::read_json(&path, MAX_RECORD))
}

pub fn read_notes(home: &Path) -> Notes {
    files::read_json(&home.join(NOTES_FILE), MAX_RECORD)
}

pub struct State {
    pub allow: Allow,
    pub data_dir: PathBuf,
    pub home: Home,
    /// The home outlives its pod and has been used before, so it lacks nothing that a journal could have.
    pub is_whole: bool,
    reader: DataDir,
    pub disk: Result<Contents, Unreadable>,
    pub history: DataDirHistory,
    pub notes: Notes,
    notes_have_changed: bool,
    /// By what could not be written.
    pub storage_errors: BTreeMap<&'static str, Condition>,
    /// Pods for the next review, each with the time before it was read.
    pub looked_up: Vec<(Pod, Timestamp)>,
    /// `None` without `--journal-namespace`.
    pub stored: Option<Stored>,
    /// The next pod depends on the journal.
    pub is_saving: bool,
    pub own_token: Option<Uuid>,
    /// `None` while the data directory or the pods are unknown.
    pub review: Option<Review>,
    /// The last review has seen the disk as it was last read.
    is_reviewed: bool,
}

impl State {
    pub fn new(secret: Option<SecretName>, data_dir: &Path) -> Self {
        Self {
            allow: Allow::default(),
            data_dir: data_dir.into(),
            home: Home::default(),
            is_whole: false,
            reader: DataDir::new(data_dir.into()),
            disk: Err(Unreadable::NotYetRead),
            history: DataDirHistory::default(),
            notes: Notes::default(),
            notes_have_changed: false,
            storage_errors: BTreeMap::new(),
            looked_up: Vec::new(),
            stored: secret.map(Stored::new),
            is_saving: false,
            own_token: None,
            review: None,
            is_reviewed: true,
        }
    }

    pub fn open(&mut self, home: Home, node_name: &str) {
        (self.history, self.notes) = (read_history(&home.path), read_notes(&home.path));
        self.history.note_removed(take_restores(&home.path), Timestamp::now());
        if self.notes.has_rebooted(&boot_id()) {
            self.history.settle_all();
        }
        self.is_whole = home.is_kept && self.notes.seen_at.is_some();
        (self.is_saving, self.home) = (self.stored.is_some() && !home.is_kept, home);
        if self.note(|notes| &mut notes.node_name, node_name.into()) {
            self.notes.id = Uuid::new_v4();
        }
    }

    /// Sets one field of the notes, and returns whether that is news.
    pub fn note<T: PartialEq>(&mut self, field: fn(&mut Notes) -> &mut T, value: T) -> bool {
        let is_news = *field(&mut self.notes) != value;
        *field(&mut self.notes) = value;
        self.notes_have_changed |= is_news;
        self.mark_unsaved(is_news);
        is_news
    }

    pub fn mark_unsaved(&mut self, is_unsaved: bool) {
        self.stored.iter_mut().for_each(|stored| stored.pacing.dirty |= is_unsaved);
    }

    /// Of the directory, if that outlives the pod.
    pub fn kept_id(&self) -> Option<Uuid> {
        self.home.is_kept.then_some(self.notes.id)
    }

    /// Returns true if the Secret has changed, other than by our own save.
    pub fn saw_secret(&mut self, secret: Option<Secret>) -> bool {
        let digest = secret.as_ref().and_then(|secret| secret.content.as_deref()).map(Notes::digest);
        if self.home.is_kept && digest.is_some() && digest != self.notes.journal {
            (self.notes.journal, self.notes_have_changed) = (digest, true);
            self.save_notes();
        }
        self.stored.as_mut().is_some_and(|stored| stored.saw(secret))
    }

    /// How many files a look at the disk would read, if it needs one.
    pub fn disk_to_read(&self) -> Option<usize> {
        self.reader.may_have_changed().then(|| self.reader.size())
    }

    /// How many entries a review judges.
    pub fn size(&self) -> usize {
        self.history.services.len().max(self.document().map_or(0, |document| document.entries.len()))
    }

    pub fn read_disk(&mut self) {
        let linked = self.home.restore_links(&self.data_dir);
        self.note_storage(
            "links",
            linked.map_err(|error| {
                format!("cannot link the data directory to {}: {error}", self.home.path.display())
            }),
        );
        let Some(disk) = self.reader.read(clock::now()).transpose() else { return };
        let changed = disk != self.disk;
        self.disk = disk;
        self.mark_unsaved(changed);
        self.is_reviewed &= !changed;
    }

    pub fn read_every_file(&mut self) {
        self.reader.forget_folder_times();
        self.read_disk();
    }

    /// Reads the disk too. A file that is damaged in place leaves its folder's time as it was, and shows only in
    /// what a restarted agent lacks.
    pub fn saw_agent(&mut self, on_agent: &Registrations) {
        let is_lacking = |(id, found): (&String, &Found)| {
            found.service.is_some() && !on_agent.services.contains_key(id)
                || !found.checks.keys().all(|check| on_agent.checks.contains_key(check))
        };
        if self.disk.iter().flat_map(|disk| &disk.found).any(is_lacking) {
            self.reader.forget_folder_times();
        }
        self.read_disk();
        if on_agent.filtered || self.notes.needs_reload {
            return;
        }
        let health = on_agent.checks.values().map(|check| (check.id.clone(), check.status));
        self.note(|notes| &mut notes.health, health.collect());
        let now = Timestamp::now();
        let is_due = self.notes.seen_at.is_none_or(|at| now.duration_since(at).abs() >= SEEN_EVERY);
        if is_due || self.notes.boot_id != boot_id() {
            (self.notes.seen_at, self.notes.boot_id, self.notes_have_changed) = (Some(now), boot_id(), true);
        }
    }

    /// `in_catalog` was read after `asked_at`. Returns whether it has news.
    pub fn saw_catalog(&mut self, in_catalog: &Registrations, asked_at: Timestamp) -> bool {
        let with_role = |(id, service): (&String, &Service)| Some((id.clone(), service.role_tags.clone()?));
        self.notes.tags.1 = asked_at;
        self.note(|notes| &mut notes.tags.0, in_catalog.services.iter().filter_map(with_role).collect())
    }

    pub fn review_is_due(&self) -> bool {
        let next_look = self.review.as_ref().and_then(|review| review.next_look);
        !self.is_reviewed || next_look.is_some_and(|due| due <= clock::now())
    }

    pub fn review(&mut self, pods: &Pods) {
        self.review_with(pods, |_, _| ());
    }

    /// `amend` may change the ledger before it is saved and judged by.
    pub fn review_with(&mut self, pods: &Pods, amend: impl FnOnce(&mut DataDirHistory, &Contents)) {
        pods.own_deleted_at.inspect(|at| self.depart(Some(*at)));
        self.is_reviewed = true;
        let (earlier, empty) = (self.review.take().unwrap_or_default().into_clocks(), Document::default());
        if let Ok(disk) = &self.disk {
            let (stored, now) =
                (self.stored.as_ref().map_or(Some(&empty), Stored::document), Timestamp::now());
            let mut history = self.history.after(disk, pods, stored, now);
            history.note_health(disk, &self.notes.health, now);
            for (pod, asked_at) in std::mem::take(&mut self.looked_up) {
                history.note_pod(&pod, asked_at, pods);
            }
            amend(&mut history, disk);
            self.mark_unsaved(history != self.history);
            if history != self.history || self.storage_errors.contains_key(LEDGER_FILE) {
                let json = encode(&history);
                self.write(LEDGER_FILE, &json);
                self.history = history;
            }
            self.review = self.facts(pods, &empty).map(|facts| earlier.next(&facts, clock::now()));
        }
        self.save_notes();
        if let Some((stored, review)) = self.stored.as_mut().zip(self.review.as_ref())
            && stored.is_saved(&review.to_save)
        {
            (stored.pacing.dirty, stored.save_error) = (false, None);
        }
    }

    /// The sidecar is stopping. `pod_ended_at` is when its pod began to end, if it has.
    pub fn depart(&mut self, pod_ended_at: Option<Timestamp>) {
        self.stored.iter_mut().for_each(|stored| stored.pacing.departing = true);
        self.note(|notes| &mut notes.ended_at, self.notes.ended_at.into_iter().chain(pod_ended_at).min());
    }

    pub fn save_notes(&mut self) {
        if std::mem::take(&mut self.notes_have_changed) || self.storage_errors.contains_key(NOTES_FILE) {
            self.write(NOTES_FILE, &encode(&self.notes));
        }
    }

    fn write(&mut self, name: &'static str, json: &[u8]) {
        let path = self.home.path.join(name);
        let written = files::replace(&path, json, files::PRIVATE);
        self.note_storage(name, written.map_err(|error| format!("cannot write {}: {error}", path.display())));
    }

    pub fn note_storage(&mut self, what: &'static str, outcome: Result<(), String>) {
        match outcome {
            Ok(()) => self.storage_errors.remove(what),
            Err(error) => {
                self.storage_errors.insert(what, Condition::new(Reason::StorageError, error).about(what))
            }
        };
    }

    /// `empty` stands for a journal that is off or has not been read.
    fn facts<'a>(&'a self, pods: &'a Pods, empty: &'a Document) -> Option<Facts<'a>> {
        let Self { history, notes, allow, .. } = self;
        // Under a wrong node name the pods and the Secret are another node's.
        let disk = self.disk.as_ref().ok().filter(|_| pods.is_this_nodes())?;
        let (stored, is_saving, own_token) =
            (self.document().unwrap_or(empty), self.is_saving, self.own_token);
        Some(Facts {
            stored,
            disk,
            history,
            notes,
            pods,
            allow,
            is_saving,
            own_token,
            time: Timestamp::now(),
        })
    }

    pub fn pods_to_look_up(&self, pods: &Pods) -> BTreeSet<PodName> {
        self.review.as_ref().map(|_| self.history.pods_to_look_up(pods)).unwrap_or_default()
    }

    /// Judges one service by its file as it is now, at no cost for the others. `None` if that file is gone.
    pub fn has_ended(&mut self, id: &str, modified: Timestamp, pods: &Pods) -> Option<bool> {
        let is_as_read =
            |state: &Self| state.reader.is_as_read(&state.disk.as_ref().ok()?.found.get(id)?.file);
        if !is_as_read(self)? {
            self.read_every_file();
            is_as_read(self)?;
        }
        let (empty, ids) = (Document::default(), [id.into()].into());
        let all = self.facts(pods, &empty)?;
        let stored = &Document { entries: only(&all.stored.entries, &ids), ..Document::default() };
        let (disk, history) = (&all.disk.only(&ids), &all.history.only(&ids));
        Some(has_ended(id, modified, &Facts { disk, stored, history, ..all }))
    }

    pub fn document(&self) -> Option<&Document> {
        self.stored.as_ref()?.document()
    }

    pub fn view(&self) -> JournalView {
        let mut view = self.review.as_ref().map(|review| review.view.clone()).unwrap_or_default();
        let needed = self.stored.as_ref().filter(|_| !self.is_whole);
        let journal = needed.map(Stored::document);
        // With nothing in the journal or on a node's disk, nothing can be missing.
        view.complete |= !self.is_whole && journal.is_none_or(|read| read.is_some_and(Document::is_empty));
        view.complete &= journal.is_none_or(|read| read.is_some());
        view.lacks_permission = needed.is_some_and(Stored::lacks_permission);
        (view.needs_reload, view.is_saving) = (self.notes.needs_reload, self.is_saving);
        view.is_kept = match &self.stored {
            _ if self.home.is_kept => self.notes.seen_at.is_some(),
            Some(stored) => stored.is_proven && stored.save_error.is_none(),
            None => self.disk.as_ref().is_ok_and(|disk| disk.found.is_empty()),
        };
        let damaged = |seen: &SeenService| {
            seen.check_files.clone().into_iter().filter(|(_, file)| self.is_damaged(file))
        };
        view.damaged_checks = self
            .history
            .services
            .values()
            .filter(|_| self.has_damage())
            .flat_map(damaged)
            .map(|(id, _)| id)
            .collect();
        let journal = journal.flatten();
        view.served =
            self.notes.served.iter().chain(journal.map(|it| &it.served)).flatten().cloned().collect();
        view.farewell = journal.and_then(|journal| journal.farewell).or(self.notes.farewell);
        view
    }

    fn has_damage(&self) -> bool {
        self.disk.as_ref().is_ok_and(|disk| !disk.damaged.is_empty())
    }

    fn is_damaged(&self, file: &str) -> bool {
        self.disk.as_ref().is_ok_and(|disk| disk.damaged.contains(file))
    }

    /// A data directory is empty until its agent has started, which is no fault.
    pub fn conditions(&self, agent_answers: bool) -> Vec<Condition> {
        let mut conditions = Vec::from_iter(self.stored.iter().flat_map(Stored::conditions));
        let trouble = match &self.disk {
            Err(Unreadable::TooManyFiles(message)) => Some((
                message,
                "Register fewer services or checks on this node. Until then their pods are not followed.",
            )),
            Err(Unreadable::Failed(message)) => Some((
                message,
                "Mount the agent's data volume at --data-dir, and run the sidecar as the agent's user.",
            )),
            _ => None,
        };
        if let Some((message, hint)) = trouble.filter(|_| agent_answers) {
            conditions.push(Condition::new(Reason::JournalError, message).about("data directory").next(hint));
        }
        conditions.extend(self.storage_errors.values().cloned());
        conditions.extend(self.review.iter().flat_map(|review| review.conditions.iter().cloned()));
        conditions
    }
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).unwrap_or_default()
}
