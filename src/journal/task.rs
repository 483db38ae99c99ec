//! The task that follows the agent's files, and all that the rest of the sidecar may ask of it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

use super::history::SeenService;
use super::lookups::Lookups;
use super::notes::Notes;
use super::preparing::Loader;
use super::state::{State, read_notes};
use crate::disk::{Home, KeptDir};
use crate::kubernetes::{Kubernetes, SecretName, Selection, live_pod};
use crate::model::consul::{Fields, Registrations};
use crate::model::kubernetes::{KubeError, Pod, Pods};
use crate::model::{Allow, Condition, Ending, ExitNote, Reason};
use crate::plan::JournalView;
use crate::util::clock::{self, Budget, millis, secs, times};

const LOOK_EVERY: Duration = millis(500);
/// On a large node that keeps changing the looks are further apart, so that they cost what they do on a small one.
const LOOKS_AT_ONCE: u32 = 3;
const LOOK_PER_FILE: Duration = millis(3);
const LOOK_PER_ENTRY: Duration = millis(10);

pub struct Settings<'a> {
    pub node_name: &'a str,
    pub data_dir: &'a Path,
    pub registrations_dir: Option<&'a Path>,
    pub journal_namespace: Option<&'a str>,
}

pub struct Journal {
    pub(super) api: Kubernetes,
    node_name: String,
    registrations_dir: Option<PathBuf>,
    pub(super) secret: Option<SecretName>,
    pods: watch::Receiver<Pods>,
    pub(super) state: RefCell<State>,
    /// Tells the reconciler that a pass would now decide or report something else.
    changed: Rc<Notify>,
    published: RefCell<(Arc<JournalView>, Vec<Condition>)>,
    lookups: Lookups,
    pub(super) reviewed: Notify,
    pub(super) saving: Mutex<()>,
    pub(super) had_owner: Cell<bool>,
    /// Admission lets us save the Secret, but not give it an owner.
    pub(super) owner_is_refused: Cell<bool>,
}

impl Journal {
    pub fn new(
        api: Kubernetes,
        settings: Settings,
        pods: watch::Receiver<Pods>,
        changed: Rc<Notify>,
    ) -> Self {
        let Settings { node_name, data_dir, registrations_dir, journal_namespace } = settings;
        let secret = journal_namespace
            .map(|namespace| SecretName { namespace: namespace.into(), name: node_name.into() });
        let (published, lookups, reviewed, saving, had_owner, owner_is_refused) = Default::default();
        Self {
            api,
            node_name: node_name.into(),
            registrations_dir: registrations_dir.map(Into::into),
            state: RefCell::new(State::new(secret.clone(), data_dir)),
            secret,
            pods,
            changed,
            published,
            lookups,
            reviewed,
            saving,
            had_owner,
            owner_is_refused,
        }
    }

    /// Call before anything else. Returns the directory that holds the agent's files. In a new pod this links
    /// them to the node's disk.
    pub async fn open(&self, is_new_pod: bool) -> PathBuf {
        let data_dir = self.state.borrow().data_dir.clone();
        let kept =
            self.registrations_dir.as_deref().filter(|directory| *directory != data_dir).map(KeptDir::new);
        let linked = match &kept {
            Some(kept) if is_new_pod => Some(self.link(kept, &data_dir).await),
            _ => None,
        };
        let (home, mut state) =
            (Home::of(&data_dir, self.registrations_dir.as_deref()), self.state.borrow_mut());
        if let Some(kept) = kept.filter(|_| !home.is_kept) {
            let cause =
                linked.as_ref().and_then(|linked| linked.as_ref().err()).map(|error| format!(": {error}"));
            let instead =
                if self.secret.is_some() { "the journal keeps them" } else { "the next rollout loses them" };
            let message = format!(
                "cannot keep registrations in {}{}; {instead}",
                kept.path.display(),
                cause.unwrap_or_default()
            );
            let hint = "Make that directory writable for the agent's user, and replace this pod. Or set tender.hostPath.";
            state
                .storage_errors
                .insert("node's disk", Condition::new(Reason::StorageError, message).next(hint));
        }
        state.open(home, &self.node_name);
        if is_new_pod {
            let has_brought_files = linked.is_some() && state.notes.seen_at.is_some();
            state.note(|notes| &mut notes.needs_reload, has_brought_files);
        } else {
            state.note(|notes| &mut notes.ended_at, None);
        }
        state.save_notes();
        state.home.path.clone()
    }

    async fn link(&self, kept: &KeptDir, data_dir: &Path) -> std::io::Result<()> {
        Home::require_agents_user(data_dir)?;
        let notes = read_notes(&kept.path);
        let journal = match self.secret.as_ref().filter(|_| !notes.node_name.is_empty()) {
            Some(name) => {
                timeout(secs(1), self.api.read_secret(name)).await.ok().and_then(Result::ok).flatten()
            }
            None => None,
        };
        let journal = journal.and_then(|secret| secret.content);
        if let Some(why) = notes.why_outdated(&self.node_name, journal.as_deref(), Timestamp::now()) {
            warn!("removing the registrations in {}: {why}", kept.path.display());
            kept.clear()?;
        }
        kept.link_into(data_dir).inspect(|()| info!("keeping registrations in {}", kept.path.display()))
    }

    /// They count from the next review on.
    pub fn use_rules(&self, allow: Allow) {
        self.state.borrow_mut().allow = allow;
    }

    /// Whether the agent's files have come whole from the last pod, so that no source need be waited for.
    pub fn is_whole(&self) -> bool {
        self.state.borrow().is_whole
    }

    /// Gets the files ready to be loaded, and returns the IDs that the journal has brought back.
    pub fn prepare(&self, loader: &Loader, derived: impl Iterator<Item = Fields>) -> Vec<String> {
        let restored = self.state.borrow_mut().prepare(loader, derived, &self.pods.borrow());
        self.review();
        restored
    }

    pub fn needs_reload(&self) -> bool {
        self.state.borrow().notes.needs_reload
    }

    /// Set it before files are added for an agent that runs, and clear it once that has loaded them.
    pub fn set_needs_reload(&self, needs_reload: bool) {
        self.note(|notes| &mut notes.needs_reload, needs_reload);
    }

    /// Call after `on_agent` is read, so that what has just been deregistered is not taken for lost.
    pub fn view(&self, on_agent: Option<&Registrations>, own_token: Option<Uuid>) -> Arc<JournalView> {
        let mut state = self.state.borrow_mut();
        state.own_token = own_token;
        match on_agent {
            Some(on_agent) => state.saw_agent(on_agent),
            None => state.read_disk(),
        }
        let current = self.review_of(&mut state);
        self.published.replace(current);
        self.last_view()
    }

    /// As last published, which may be older than the agent's state.
    pub fn last_view(&self) -> Arc<JournalView> {
        self.published.borrow().0.clone()
    }

    /// Notes the checks' statuses, and judges nothing.
    pub fn saw_agent(&self, on_agent: &Registrations) {
        self.state.borrow_mut().saw_agent(on_agent);
    }

    pub fn saw_catalog(&self, in_catalog: &Registrations, asked_at: Timestamp) {
        if self.state.borrow_mut().saw_catalog(in_catalog, asked_at) {
            self.review();
        }
    }

    pub fn saw_served(&self, served: BTreeSet<String>) {
        self.note(|notes| &mut notes.served, Some(served));
    }

    /// Until a farewell says otherwise, the next pod will hear that this one crashed.
    pub fn note_ready(&self) {
        self.state.borrow_mut().stored.iter_mut().for_each(|stored| stored.is_proven = true);
        self.note_exit(ExitNote::of(Ending::Crashed));
    }

    pub fn note_exit(&self, farewell: ExitNote) {
        self.note(|notes| &mut notes.farewell, Some(farewell));
    }

    fn note<T: PartialEq>(&self, field: fn(&mut Notes) -> &mut T, value: T) {
        if self.state.borrow_mut().note(field, value) {
            self.review();
        }
    }

    /// From now on a successor may be writing too. `pod_ended_at` is when the pod began to end, if that is known.
    pub fn depart(&self, pod_ended_at: Option<Timestamp>) {
        let mut state = self.state.borrow_mut();
        state.depart(pod_ended_at);
        state.save_notes();
    }

    /// The next pod may not find the node's disk, so it needs the journal.
    pub fn save_for_successor(&self) {
        let mut state = self.state.borrow_mut();
        if state.stored.is_some() && !std::mem::replace(&mut state.is_saving, true) {
            state.mark_unsaved(true);
        }
    }

    /// Judges a service again by pods and files as they are now, since our watch may have stalled unnoticed.
    /// `None` if the agent no longer has it.
    pub async fn has_ended(&self, id: &str) -> Result<Option<bool>, KubeError> {
        let SeenService { owner, settled, modified, .. } =
            self.state.borrow().history.services.get(id).cloned().unwrap_or_default();
        let strip = |pod: Pod| Some(pod.stripped());
        let mut pods = match settled {
            false => Pods::listing(self.api.list_cached(&Selection::pods_on(&self.node_name), &strip).await?),
            true => self.pods.borrow().clone(),
        };
        pods.list.watching = true;
        for owner in owner.iter().flat_map(|owner| &owner.pods) {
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
        let keep_secret = async {
            let Some(name) = &self.secret else { return std::future::pending().await };
            tokio::join!(self.follow_secret(name), self.keep_saved(name)).0
        };
        tokio::join!(self.lookups.run(&self.api, saw_pod), self.keep_looking(), keep_secret).0
    }

    async fn keep_looking(&self) -> Infallible {
        let (mut pods, mut budget) = (self.pods.clone(), Budget::default());
        loop {
            sleep(LOOK_EVERY.max(budget.allowed_at().saturating_sub(clock::now()))).await;
            let files = self.state.borrow().disk_to_read();
            files.inspect(|_| self.state.borrow_mut().read_disk());
            let is_due = pods.has_changed().unwrap_or(false) || self.state.borrow().review_is_due();
            if is_due {
                pods.mark_unchanged();
                self.review();
            }
            let entries = if is_due { self.state.borrow().size() } else { 0 };
            let cost = times(LOOK_PER_FILE, files.unwrap_or(0)).max(times(LOOK_PER_ENTRY, entries));
            budget.spend(cost, LOOKS_AT_ONCE, clock::now());
        }
    }

    pub(super) fn review(&self) {
        let (current, mut published) =
            (self.review_of(&mut self.state.borrow_mut()), self.published.borrow_mut());
        if *published != current {
            *published = current;
            self.changed.notify_one();
        }
    }

    fn review_of(&self, state: &mut State) -> (Arc<JournalView>, Vec<Condition>) {
        state.review(&self.pods.borrow());
        self.lookups.ask(state.pods_to_look_up(&self.pods.borrow()));
        self.reviewed.notify_waiters();
        (Arc::new(state.view()), state.conditions(false))
    }
}
