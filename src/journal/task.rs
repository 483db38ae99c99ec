//! The task that keeps the Secret equal to what the journal should hold.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::format::Document;
use super::history::SeenService;
use super::lookups::Lookups;
use super::state::State;
use crate::disk::RestoreLog;
use crate::kubernetes::{Kubernetes, SecretName, Selection, live_pod};
use crate::model::consul::Registrations;
use crate::model::kubernetes::{Change, KubeError, Pod, Pods, Refusal};
use crate::model::{Allow, Condition, Farewell};
use crate::plan::JournalView;
use crate::util::clock::{self, Budget, millis, times};

const LOOK_EVERY: Duration = millis(500);
/// On a large node that keeps changing the looks are further apart, so that they cost what they do on a small one.
const LOOKS_AT_ONCE: u32 = 3;
const LOOK_PER_FILE: Duration = millis(3);
const LOOK_PER_ENTRY: Duration = millis(10);
/// The wait before a save, so that a burst of registrations or the wiping of a directory is seen whole.
const SETTLE: Duration = millis(150);

pub struct Journal {
    api: Kubernetes,
    secret: SecretName,
    pods: watch::Receiver<Pods>,
    state: RefCell<State>,
    /// Tells the reconciler that a pass would now decide or report something else.
    changed: Rc<Notify>,
    published: RefCell<(Arc<JournalView>, Vec<Condition>)>,
    /// The services whose verdict has changed since a pass last asked.
    news: RefCell<BTreeSet<String>>,
    lookups: Lookups,
    wake: Notify,
    saving: Mutex<()>,
    had_owner: Cell<bool>,
    /// Admission lets us save the Secret, but not give it an owner.
    owner_is_refused: Cell<bool>,
    pub restores: RestoreLog,
}

impl Journal {
    pub fn new(
        api: Kubernetes,
        secret: SecretName,
        data_dir: &Path,
        allow: Allow,
        pods: watch::Receiver<Pods>,
        changed: Rc<Notify>,
    ) -> Self {
        let state = RefCell::new(State::new(secret.to_string(), data_dir, allow));
        let (published, news, wake, saving, had_owner, owner_is_refused) = Default::default();
        let restores = RestoreLog::new(data_dir);
        Self {
            api,
            secret,
            pods,
            state,
            changed,
            published,
            news,
            lookups: Lookups::default(),
            wake,
            saving,
            had_owner,
            owner_is_refused,
            restores,
        }
    }

    /// Call after `on_agent` is read, so that what has just been deregistered is not taken for lost.
    pub fn view(&self, on_agent: &Registrations) -> Arc<JournalView> {
        let mut state = self.state.borrow_mut();
        state.saw_agent(on_agent);
        let restored = self.restores.read();
        if state.review(&self.pods.borrow(), &restored) {
            self.restores.clear();
        }
        self.lookups.ask(state.pods_to_look_up(&self.pods.borrow()));
        let view = Arc::new(state.view());
        self.published.replace((view.clone(), state.conditions(false)));
        self.news.take();
        view
    }

    /// As last published, which may be older than the agent's state.
    pub fn last_view(&self) -> Arc<JournalView> {
        self.published.borrow().0.clone()
    }

    /// The services that these pods own, and those with news.
    pub fn concerned(&self, uids: &BTreeSet<String>) -> BTreeSet<String> {
        let mut ids = self.news.take();
        ids.extend(self.state.borrow().owned_by(uids).cloned());
        ids
    }

    /// Call after the agent has been asked for these services. It has nothing to restore.
    pub fn view_of(&self, ids: &BTreeSet<String>) -> Arc<JournalView> {
        self.state.borrow_mut().view_of(ids, &self.pods.borrow()).into()
    }

    pub fn saw_catalog(&self, in_catalog: &Registrations, asked_at: Timestamp) {
        if self.state.borrow_mut().saw_catalog(in_catalog, asked_at) {
            self.review();
        }
    }

    pub fn saw_served(&self, served: BTreeSet<String>) {
        if self.state.borrow_mut().saw_served(served) {
            self.review();
        }
    }

    /// What the next client pod is to hear, unless this is called again.
    pub fn note_farewell(&self, farewell: Farewell) {
        if self.state.borrow_mut().note_farewell(farewell) {
            self.review();
        }
    }

    /// Judges a service again by pods and files as they are now, since our watch may have stalled unnoticed.
    /// `None` if the agent no longer has it.
    pub async fn has_ended(&self, id: &str) -> Result<Option<bool>, KubeError> {
        let SeenService { owner, settled, modified, .. } = self.state.borrow().seen(id);
        let strip = |pod: Pod| Some(pod.stripped());
        let mut pods = match settled {
            false => {
                Pods::listing(self.api.list_cached(&Selection::pods_on(&self.secret.name), &strip).await?)
            }
            true => self.pods.borrow().clone(),
        };
        pods.list.watching = true;
        for owner in owner.pods() {
            let name = owner.pod_name();
            let now = live_pod(&self.api, &name).await?.map(|pod| (pod.uid.clone(), Arc::new(pod)));
            let by_uid = Arc::make_mut(pods.list.by_key.get_or_insert_default());
            by_uid.retain(|_, pod| pod.name != name);
            by_uid.extend(now);
        }
        Ok(self.state.borrow_mut().has_ended(id, modified, &pods))
    }

    pub fn conditions(&self, agent_answers: bool) -> Vec<Condition> {
        self.state.borrow().conditions(agent_answers)
    }

    pub async fn run(self: Rc<Self>) -> Infallible {
        let saw_pod = |pod, asked_at| {
            self.state.borrow_mut().looked_up.push((pod, asked_at));
            self.review();
        };
        tokio::select! {
            never = self.lookups.run(&self.api, saw_pod) => never,
            never = self.follow_secret() => never,
            never = self.keep_saved() => never,
        }
    }

    /// From now on a successor may be writing too.
    pub fn depart(&self) {
        self.state.borrow_mut().pacing.departing = true;
        self.wake.notify_one();
    }

    pub async fn save_last(&self, patience: Duration) {
        let _ = timeout(patience, self.save(true)).await;
        if self.saving.try_lock().is_err() || self.state.borrow().due(true).is_some() {
            warn!("the journal's last changes may not have been saved");
        }
    }

    /// A predecessor's last save can come after our first read.
    async fn follow_secret(&self) -> Infallible {
        let on = |change| {
            let mut state = self.state.borrow_mut();
            let is_news = match change {
                Change::Listed(mut secrets) => state.saw_secret(Vec::pop(&mut secrets)),
                Change::Applied(secret) => state.saw_secret(Some(secret)),
                Change::Deleted(_) => state.saw_secret(None),
                Change::Watching => state.read_error.take().is_some(),
                Change::Failed(error) => state.read_error.replace(error.clone()) != Some(error),
            };
            self.had_owner.set(self.had_owner.get() || state.head().is_some_and(|head| head.has_owner()));
            drop(state);
            if is_news {
                self.review();
                self.wake.notify_one();
            }
        };
        self.api.follow(&self.secret.selection(), &Some, on).await
    }

    async fn keep_saved(&self) -> Infallible {
        let (mut pods, mut budget) = (self.pods.clone(), Budget::default());
        loop {
            let _ = timeout(LOOK_EVERY, self.wake.notified()).await;
            if clock::now() >= budget.allowed_at() {
                let cost = self.look(&mut pods);
                budget.spend(cost, LOOKS_AT_ONCE, clock::now());
            }
            if self.state.borrow().due(false).is_some() {
                sleep(SETTLE).await;
                self.save(false).await;
            }
        }
    }

    /// Returns the time that this work should be spread over.
    fn look(&self, pods: &mut watch::Receiver<Pods>) -> Duration {
        let files = self.state.borrow().disk_to_read();
        files.inspect(|_| self.state.borrow_mut().read_disk());
        let is_due = pods.has_changed().unwrap_or(false) || self.state.borrow().review_is_due();
        if is_due {
            pods.mark_unchanged();
            self.review();
        }
        let entries = if is_due { self.state.borrow().size() } else { 0 };
        times(LOOK_PER_FILE, files.unwrap_or(0)).max(times(LOOK_PER_ENTRY, entries))
    }

    fn review(&self) {
        let mut state = self.state.borrow_mut();
        state.review(&self.pods.borrow(), &BTreeMap::new());
        self.lookups.ask(state.pods_to_look_up(&self.pods.borrow()));
        let (current, mut published) =
            ((Arc::new(state.view()), state.conditions(false)), self.published.borrow_mut());
        if *published != current {
            self.news.borrow_mut().extend(current.0.news_since(&published.0).cloned());
            *published = current;
            self.changed.notify_one();
        }
    }

    /// A compare-and-swap. If another writer was first, merges with what that wrote and tries again.
    async fn save(&self, last: bool) {
        let _only_one = self.saving.lock().await;
        for tries_left in (0..3).rev() {
            self.state.borrow_mut().read_disk();
            self.review();
            let Some(document) = self.state.borrow().due(last).cloned() else { return };
            let difference = self.state.borrow().difference();
            let was_dirty = self.state.borrow_mut().pacing.begin(difference, clock::now());
            let written = self.write(document).await;
            let raced = written.as_ref().is_err_and(|error| matches!(error.code, Some(404 | 409)));
            let current =
                if raced && tries_left > 0 { self.api.read_secret(&self.secret).await.ok() } else { None };
            let mut state = self.state.borrow_mut();
            if let Some(secret) = current {
                state.saw_secret(secret);
                state.pacing.undo(was_dirty);
                continue;
            }
            let saved = written.is_ok().then(|| state.size());
            state.pacing.end(was_dirty, saved, clock::now());
            state.save_error = written.err();
            break;
        }
        self.review();
    }

    async fn write(&self, document: Document) -> Result<(), KubeError> {
        let stored = self.state.borrow().head().cloned();
        let mut head = stored.clone().unwrap_or_else(|| self.secret.new_head());
        let mut owner_error = None;
        if !head.has_owner() && !self.owner_is_refused.get() {
            // Read afresh each time: a Secret whose owner has another UID is deleted at once.
            match self.api.node(&self.secret.name).await {
                Ok(node) => head.set_owner(&self.secret.name, &node.uid),
                // The Secret went with its Node, and nothing would ever remove a new one.
                Err(error) if error.code == Some(404) && self.had_owner.get() => return Err(error),
                Err(error) if error.code == Some(404) => {}
                // A journal that outlives its node is better than none.
                Err(error) => owner_error = Some(error),
            }
        }
        self.state.borrow_mut().owner_error = owner_error;
        if stored.as_ref() != Some(&head) || self.state.borrow().is_unsaved() {
            debug!(entries = document.entries.len(), "saving the journal");
            let without_owner = stored.filter(|stored| *stored != head);
            let head =
                match (self.api.write_secret(&self.secret, head, document.encode()).await, without_owner) {
                    // With OwnerReferencesPermissionEnforcement, adding an owner needs `delete`.
                    (Err(error), Some(head)) if error.refusal == Some(Refusal::Admission) => {
                        let head = self.api.write_secret(&self.secret, head, document.encode()).await?;
                        warn!(
                            "the journal is saved without an owner, and will outlive its Node: {}",
                            error.detail
                        );
                        self.owner_is_refused.set(true);
                        head
                    }
                    (written, _) => written?,
                };
            self.state.borrow_mut().has_saved(head, document);
        }
        Ok(())
    }
}
