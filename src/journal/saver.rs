//! Follows the journal's Secret, keeps it equal to what it should hold, and removes it once the disk has taken over.

use std::cell::RefMut;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::format::Document;
use super::secret::Stored;
use super::task::Journal;
use crate::kubernetes::SecretName;
use crate::model::kubernetes::{Change, KubeError, Refusal};
use crate::util::clock::{self, Backoff, millis, secs};

/// The wait before a save, so that a burst of registrations or the wiping of a directory is seen whole.
const SETTLE: Duration = millis(150);

impl Journal {
    fn stored(&self) -> Option<RefMut<'_, Stored>> {
        RefMut::filter_map(self.state.borrow_mut(), |state| state.stored.as_mut()).ok()
    }

    /// A predecessor's last save can come after our first read.
    pub(super) async fn follow_secret(&self, name: &SecretName) -> Infallible {
        let on = |change| {
            let saw = |secret| self.state.borrow_mut().saw_secret(secret);
            let failed = |error: Option<KubeError>| {
                self.stored().is_some_and(|mut stored| {
                    std::mem::replace(&mut stored.read_error, error.clone()) != error
                })
            };
            let is_news = match change {
                Change::Listed(mut secrets) => saw(Vec::pop(&mut secrets)),
                Change::Applied(secret) => saw(Some(secret)),
                Change::Deleted(_) => saw(None),
                Change::Watching => failed(None),
                Change::Failed(error) => failed(Some(error)),
            };
            let has_owner =
                self.stored().is_some_and(|stored| stored.head.as_ref().is_some_and(|head| head.has_owner()));
            self.had_owner.set(self.had_owner.get() || has_owner);
            if is_news {
                self.review();
            }
        };
        self.api.follow(&name.selection(), &Some, on).await
    }

    pub(super) async fn keep_saved(&self, name: &SecretName) -> Infallible {
        let mut backoff = Backoff::new(secs(1), secs(60));
        loop {
            let _ = timeout(millis(500), self.reviewed.notified()).await;
            if self.due(false).is_some() {
                sleep(SETTLE).await;
                self.save(name, false).await;
            } else if !self.remove_if_spent(name).await {
                sleep(backoff.next_pause()).await;
            }
        }
    }

    /// Returns false if that has failed. It waits until this pod is Ready, so that a rollback finds the journal.
    async fn remove_if_spent(&self, name: &SecretName) -> bool {
        let spent = {
            let state = self.state.borrow();
            let is_spent = !state.is_saving
                && !state.notes.needs_reload
                && state.document().is_some_and(|journal| journal.unreadable.is_empty())
                && state
                    .review
                    .as_ref()
                    .is_some_and(|review| review.view.complete && review.awaited.is_empty());
            let stored = state.stored.as_ref().filter(|stored| stored.is_proven && !stored.pacing.departing);
            stored.filter(|_| is_spent).and_then(|stored| stored.head.clone())
        };
        let Some(head) = spent else { return true };
        let removed = self.api.delete_secret(name, &head).await;
        match &removed {
            Ok(()) => {
                info!("removed the journal, since the node's disk has taken over");
                self.state.borrow_mut().saw_secret(None);
            }
            // The watch brings what has come in between.
            Err(error) if matches!(error.code, Some(404 | 409)) => return false,
            Err(_) => {}
        }
        self.stored().into_iter().for_each(|mut stored| stored.save_error = removed.clone().err());
        self.review();
        removed.is_ok()
    }

    /// What to write now, if anything.
    fn due(&self, last: bool) -> Option<Document> {
        let state = self.state.borrow();
        let (stored, review) =
            state.stored.as_ref().zip(state.review.as_ref()).filter(|_| state.is_saving)?;
        stored
            .pacing
            .is_due(stored.difference(&review.to_save), last, clock::now())
            .then(|| review.to_save.clone())
    }

    pub async fn save_last(&self, patience: Duration) {
        self.state.borrow_mut().read_disk();
        self.review();
        let Some(name) = &self.secret else { return };
        if timeout(patience, self.save(name, true)).await.is_err() || self.due(true).is_some() {
            warn!("the journal's last changes may not have been saved");
        }
    }

    /// A compare-and-swap. If another writer was first, merges with what that wrote and tries again.
    async fn save(&self, name: &SecretName, last: bool) -> Option<()> {
        let _only_one = self.saving.lock().await;
        for tries_left in (0..3).rev() {
            self.state.borrow_mut().read_disk();
            self.review();
            let document = self.due(last)?;
            let (difference, size) = (self.stored()?.difference(&document), document.entries.len());
            let was_dirty = self.stored()?.pacing.begin(difference, clock::now());
            let written = self.write(name, document).await;
            let raced = written.as_ref().is_err_and(|error| matches!(error.code, Some(404 | 409)));
            if raced
                && tries_left > 0
                && let Ok(secret) = self.api.read_secret(name).await
            {
                self.state.borrow_mut().saw_secret(secret);
                self.stored()?.pacing.undo(was_dirty);
                continue;
            }
            let mut stored = self.stored()?;
            stored.pacing.end(was_dirty, written.is_ok().then_some(size), clock::now());
            stored.save_error = written.err();
            break;
        }
        self.review();
        Some(())
    }

    async fn write(&self, name: &SecretName, document: Document) -> Result<(), KubeError> {
        let as_read = self.stored().and_then(|stored| stored.head.clone());
        let mut head = as_read.clone().unwrap_or_else(|| name.new_head());
        let mut owner_error = None;
        if !head.has_owner() && !self.owner_is_refused.get() {
            // Read afresh each time: a Secret whose owner has another UID is deleted at once.
            match self.api.node(&name.name).await {
                Ok(node) => head.set_owner(&name.name, &node.uid),
                // The Secret went with its Node, and nothing would ever remove a new one.
                Err(error) if error.code == Some(404) && self.had_owner.get() => return Err(error),
                Err(error) if error.code == Some(404) => {}
                // A journal that outlives its node is better than none.
                Err(error) => owner_error = Some(error),
            }
        }
        let is_saved = self.stored().is_some_and(|mut stored| {
            stored.owner_error = owner_error;
            stored.is_saved(&document)
        });
        if is_saved && as_read.as_ref() == Some(&head) {
            return Ok(());
        }
        debug!(entries = document.entries.len(), "saving the journal");
        // Otherwise the next pod would take our own copy for a journal that is newer than the node's disk.
        let json = || document.encode_as_copy(self.state.borrow().kept_id());
        let without_owner = as_read.filter(|as_read| *as_read != head);
        let head = match (self.api.write_secret(name, head, json()).await, without_owner) {
            // With OwnerReferencesPermissionEnforcement, adding an owner needs `delete`.
            (Err(error), Some(head)) if error.refusal == Some(Refusal::Admission) => {
                let head = self.api.write_secret(name, head, json()).await?;
                warn!("the journal is saved without an owner, and will outlive its Node: {}", error.detail);
                self.owner_is_refused.set(true);
                head
            }
            (written, _) => written?,
        };
        if let Some(mut stored) = self.stored() {
            stored.has_saved(head, document);
        }
        Ok(())
    }
}
