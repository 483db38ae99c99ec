//! Gets the saved files ready for the agent to load: mends them, adds what they lack, and sets how each starts.

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;
use serde_json::json;
use tracing::warn;
use uuid::Uuid;

use super::format::Entry;
use super::judge::{Verdict, judge};
use super::replay::{Replay, loose_check};
use super::review::wanted;
use super::start::Outlook;
use super::state::State;
use crate::disk::{Contents, Home, Naming, Preparation, SavedFiles, boot_id};
use crate::model::Ending;
use crate::model::consul::{Fields, Health, Registrations, Token, text};
use crate::model::kubernetes::{Pod, Pods};
use crate::util::text::quoted;

const FILES: &str = "saved files";

/// The agent that is to load the files.
#[derive(Clone)]
pub struct Loader<'a> {
    /// What it has already, if it runs.
    pub loaded: &'a Registrations,
    pub naming: Naming,
    pub may_write: &'a dyn Fn() -> bool,
    /// No agent of this pod has loaded the files yet.
    pub is_new_pod: bool,
    pub follow_pods: bool,
    /// Our token, or none where there are no ACLs. `None` while we wait for a login, and then nothing is added.
    pub token: Option<Option<Token>>,
    /// The fingerprint of the last pod's token.
    pub former_token: Option<Uuid>,
}

impl State {
    /// `derived` has the registrations that come from the pods. Returns the IDs that the journal has brought back.
    pub fn prepare(
        &mut self,
        loader: &Loader,
        derived: impl Iterator<Item = Fields>,
        pods: &Pods,
    ) -> Vec<String> {
        let mut restored = Vec::new();
        let outcome = Home::require_agents_user(&self.data_dir).and_then(|()| {
            self.read_every_file();
            self.review(pods);
            let added = self.add(loader, derived, pods, &mut restored);
            self.read_every_file();
            self.review_with(pods, |history, disk| {
                for (id, found) in
                    disk.found.iter().filter(|(id, _)| !loader.loaded.services.contains_key(*id))
                {
                    history.hand_to_agent(id, found, loader.is_new_pod || restored.contains(id));
                }
            });
            let rewritten = self.rewrite(loader, pods);
            self.note(|notes| &mut notes.ended_at, None);
            self.read_every_file();
            self.review(pods);
            added.and(rewritten)
        });
        let describe =
            |error| format!("cannot prepare the agent's files in {}: {error}", self.home.path.display());
        self.note_storage(FILES, outcome.map_err(describe));
        restored
    }

    /// One file that cannot be written costs only that file. Returns the first error.
    fn add(
        &mut self,
        loader: &Loader,
        derived: impl Iterator<Item = Fields>,
        pods: &Pods,
        restored: &mut Vec<String>,
    ) -> io::Result<()> {
        let files = SavedFiles::new(&self.data_dir).for_writing(loader.naming, loader.may_write);
        let mut outcome = self.mend(files);
        let Some(token) = loader.token.as_ref().map(Option::as_ref) else { return outcome };
        let has_stayed = self.has_stayed();
        let health = &mut self.notes.health;
        // Files of version 0.2 have no notes, and its journal has their statuses.
        for entry in self
            .review
            .iter()
            .filter(|_| self.notes.seen_at.is_none())
            .flat_map(|it| it.to_save.entries.values())
        {
            let status = last_status(entry, pods, has_stayed);
            health.extend(entry.health.keys().map(|check| (check.clone(), status(check))));
        }
        for body in derived {
            outcome = outcome.and(files.add_service(body, None, token, health));
        }
        let mut entries = Vec::from_iter(self.review.iter().flat_map(|review| &review.to_carry));
        // A check needs its service, and the agent deletes one that comes without.
        entries.sort_by_key(|entry| entry.service.is_none());
        for entry in entries.into_iter().filter(|entry| !loader.loaded.services.contains_key(&entry.id)) {
            let is_there =
                |id: &str| id.is_empty() || files.has_service(id) || loader.loaded.services.contains_key(id);
            let added = match (Replay::of(entry), loose_check(entry)) {
                (Ok(replay), _) => {
                    let registered = entry.registered.map(|at| at.min(Timestamp::now()).into());
                    files.add_service(
                        replay.body(last_status(entry, pods, has_stayed)),
                        registered,
                        token,
                        health,
                    )
                }
                (_, Ok((service, check))) if is_there(&service) => {
                    files.add_check(&service, check, token, health)
                }
                _ => continue,
            };
            restored.extend(added.is_ok().then(|| entry.id.clone()));
            outcome = outcome.and(added);
        }
        outcome
    }

    /// Removes torn files. A service must not pass without a check, so that gets the journal's copy, or fails.
    fn mend(&self, files: SavedFiles) -> io::Result<()> {
        let mut outcome = Ok(());
        for file in self.disk.iter().flat_map(|disk| &disk.damaged).filter(|file| files.remove_if_torn(file))
        {
            warn!("removed the damaged file {file}");
            for (service, seen) in &self.history.services {
                let Some((id, _)) = seen.check_files.iter().find(|(_, its)| *its == file) else { continue };
                let copy = self.document().and_then(|journal| Replay::of(journal.entries.get(service)?).ok());
                let copy =
                    copy.into_iter().flat_map(|copy| copy.checks).find(|check| text(check, "CheckID") == id);
                let check = copy.unwrap_or_else(|| {
                    warn!(
                        "{} is critical until its check {} is registered again",
                        quoted(service),
                        quoted(id)
                    );
                    let name = "This check's file was damaged: register the service again";
                    serde_json::from_value(json!({"CheckID": id, "Name": name, "TTL": "1m"}))
                        .unwrap_or_default()
                });
                let token = files.token_of(service);
                outcome = outcome.and(files.add_check(service, check, token.as_ref(), &mut BTreeMap::new()));
            }
        }
        outcome
    }

    fn has_stayed(&self) -> bool {
        self.view().farewell.is_some_and(|farewell| farewell.ended == Ending::Stayed)
    }

    fn rewrite(&self, loader: &Loader, pods: &Pods) -> io::Result<()> {
        let (notes, boot_id, no_files) = (&self.notes, boot_id(), Contents::default());
        let (disk, view) = (self.disk.as_ref().unwrap_or(&no_files), self.view());
        let outlook = Outlook {
            pods,
            history: &self.history,
            ended: view.ended.iter().map(|ended| (&*ended.id, ended)).collect(),
            follow_pods: loader.follow_pods,
            is_new_pod: loader.is_new_pod,
            has_stayed: self.has_stayed(),
            is_recent: notes.is_recent(&boot_id, Timestamp::now()),
            has_rebooted: notes.has_rebooted(&boot_id),
        };
        let (mut tags, read_at) = notes.tags.clone();
        tags.retain(|id, _| disk.found.get(id).is_some_and(|found| found.modified < read_at));
        let preparation = Preparation {
            files: SavedFiles::new(&self.data_dir).for_writing(loader.naming, loader.may_write),
            disk,
            loaded: loader.loaded,
            start_of: &|service| outlook.start_of(service),
            health: &notes.health,
            tags: &tags,
            tokens: loader.former_token.zip(loader.token.clone().flatten()),
            last_pod_ended: notes.ended_at.filter(|_| loader.is_new_pod),
        };
        preparation.run()
    }
}

/// The journal does not say how old a status is, so it holds only while the service's pod is Ready, and no role
/// can have moved.
pub(super) fn last_status(entry: &Entry, pods: &Pods, has_stayed: bool) -> impl Fn(&str) -> Health {
    let serves = matches!(judge(entry, pods), Verdict::Lives(pod) if pod.is_some_and(Pod::serves))
        && (has_stayed || !wanted(entry, None).has_role);
    move |check| entry.health.get(check).copied().filter(|_| serves).unwrap_or(Health::Critical)
}
