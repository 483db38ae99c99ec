//! Carries out one action against Consul.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::watchers::Watchers;
use crate::consul::{Author, CheckReports, Consul};
use crate::disk::{Naming, SavedFiles, service_tokens};
use crate::journal::Loader;
use crate::kubernetes;
use crate::model::consul::{
    Agent, ConsulError, ErrorKind, HIDE_CHECK, Health, Purpose, READ_SERVICES, Result, Token,
};
use crate::model::kubernetes::KubeError;
use crate::model::{Action, GonePod, Step};
use crate::util::clock::{millis, secs};

const CONFIRM_GONE: Purpose = Purpose { what: "confirm that a service's pod is gone", needs: "nothing" };
/// A leave removes the node after 300 ms at the soonest, and a later write would bring it back.
const RECHECK_AFTER: Duration = millis(200);

pub struct Writer<'a> {
    consul: &'a Consul,
    watchers: &'a Watchers,
    data_dir: Option<&'a Path>,
    agent: &'a Agent,
    checked_at: Instant,
    /// Of all the steps to come. Only their checks are kept.
    targets: BTreeSet<&'a str>,
    checks: Option<CheckReports>,
    tokens: Option<BTreeMap<String, Option<Token>>>,
    /// The API server has failed to answer, and one wait for it is enough.
    api_error: Option<ConsulError>,
    loader: Loader<'a>,
    pub has_restored: bool,
}

impl<'a> Writer<'a> {
    /// `agent` is the one that the plan was made for, as read at `checked_at`.
    pub fn new(
        consul: &'a Consul,
        watchers: &'a Watchers,
        data_dir: Option<&'a Path>,
        agent: &'a Agent,
        checked_at: Instant,
        steps: &'a [Step],
        loader: Loader<'a>,
    ) -> Self {
        let targets = steps.iter().map(|step| step.action.target()).collect();
        Self {
            consul,
            watchers,
            data_dir,
            agent,
            checked_at,
            targets,
            checks: None,
            tokens: None,
            api_error: None,
            loader,
            has_restored: false,
        }
    }

    /// Whether that agent is still there, and staying.
    pub async fn may_write(&mut self) -> bool {
        if self.checked_at.elapsed() < RECHECK_AFTER {
            return true;
        }
        let same = self.consul.agent_self().await.is_ok_and(|now| now.is(self.agent) && !now.leaving);
        (self.checked_at, self.checks) = (Instant::now(), None);
        same
    }

    /// False if a last look showed that the write is no longer needed, so that none was sent.
    pub async fn perform(&mut self, action: &Action) -> Result<bool> {
        let (consul, agent, journal) = (self.consul, self.agent, self.watchers.journal.as_deref());
        let sent = match action {
            Action::Register(registration) => consul.register(registration).await,
            Action::Restore(_) => self.restore().await,
            Action::FillIn { definition, replaces, check } => {
                match (consul.register_if_absent(definition, replaces.as_deref()).await?, check) {
                    (true, Some(check)) => consul.confirm(check).await,
                    (wrote, _) => return Ok(wrote),
                }
            }
            // The mark is on the way to hiding the service, so no time is spent on its output.
            Action::MarkEnding(check) if check.status == Health::Passing => {
                consul.register_ttl_check(check).await
            }
            Action::AddCheck(check) | Action::MarkEnding(check) => consul.add_check(check).await,
            Action::SetHidden(check) => consul.confirm(check).await,
            Action::DropCheck(id) => consul.drop_check(id).await,
            Action::Unhide(id) => {
                let service = id.strip_prefix(HIDE_CHECK).unwrap_or_default();
                consul.drop_own_check(id, || SavedFiles::new(self.data_dir?).token_of(service)).await
            }
            Action::Prune(id) => {
                let Some(journal) = journal else { return Ok(false) };
                match self.ask_kubernetes(journal.has_ended(id)).await? {
                    Some(true) => consul.deregister(id).await,
                    Some(false) => Err(deferred("a pod that runs may have registered it")),
                    None => return Ok(false),
                }
            }
            Action::Renew(definition) => return consul.register_again(definition).await,
            Action::Vet { name, .. } => consul.try_service_write(agent, name).await,
            Action::Deregister { id, of } => {
                if let Some(pod) = of {
                    self.confirm_gone(pod).await?;
                }
                consul.deregister(id).await
            }
            Action::SetHealth { id, status, output } => consul.update_check(id, *status, output).await,
            Action::KeepAlive(id) => match self.checks().await?.by_id.get(id) {
                Some(check) => consul.update_check(id, check.status, &check.output).await,
                None => return Ok(false),
            },
            Action::TakeOver(claim) | Action::RestoreNode(claim) => consul.claim_node(agent, *claim).await,
            Action::CopyToCatalog { id, checks_only, vouched_for } => {
                let author = if *checks_only || *vouched_for { Author::Sidecar } else { self.owner_of(id) };
                return self.copy_to_catalog(id, *checks_only, author).await;
            }
            Action::SyncAgent(keep) => consul.sync_keeping(agent, keep).await,
            Action::RemoveFromCatalog { id, name, index } => match consul.agent_service(id).await? {
                // Asked by ID, a weak token gets 403 where the list was merely empty.
                None => consul.remove_from_catalog(agent, id, name, *index).await,
                Some(_) => return Ok(false),
            },
            Action::Join(address) => consul.join(address).await,
            Action::RestartAgent => match consul.leave().await {
                // With its gossip down, the agent exits before it has answered.
                Err(error) if matches!(error.kind, ErrorKind::Unreachable | ErrorKind::Dropped) => Ok(()),
                left => left,
            },
        };
        sent.map(|()| true)
    }

    /// One reload serves all the steps of a run.
    async fn restore(&mut self) -> Result<()> {
        let Some(journal) = self.watchers.journal.as_ref().filter(|_| !self.has_restored) else {
            return Ok(());
        };
        let loaded = self.consul.agent_registrations().await?;
        let loader = Loader { loaded: &loaded, naming: Naming::of(self.agent), ..self.loader.clone() };
        journal.set_needs_reload(true);
        journal.prepare(&loader, std::iter::empty());
        self.consul.reload_agent().await?;
        journal.set_needs_reload(false);
        self.has_restored = true;
        Ok(())
    }

    async fn confirm_gone(&mut self, GonePod { name, uid }: &GonePod) -> Result<()> {
        match self.ask_kubernetes(kubernetes::live_pod(&self.watchers.api, name)).await? {
            Some(pod) if pod.uid == *uid => Err(deferred("it runs, so our list of pods is behind")),
            _ => Ok(()),
        }
    }

    async fn ask_kubernetes<T>(&mut self, question: impl Future<Output = Result<T, KubeError>>) -> Result<T> {
        self.api_error.clone().map_or(Ok(()), Err)?;
        let cause = match timeout(secs(2), question).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.detail,
            Err(_) => "the API server does not answer".into(),
        };
        Err(self.api_error.insert(deferred(&cause)).clone())
    }

    fn owner_of(&mut self, id: &str) -> Author {
        if self.consul.token_fingerprint().is_none() {
            return Author::Sidecar;
        }
        let read = || self.data_dir.map(service_tokens).unwrap_or_default();
        self.tokens.get_or_insert_with(read).get(id).cloned().map_or(Author::Unknown, Author::Owner)
    }

    async fn copy_to_catalog(&mut self, id: &str, checks_only: bool, author: Author) -> Result<bool> {
        let (consul, agent) = (self.consul, self.agent);
        let service = if checks_only { None } else { consul.agent_service(id).await? };
        if service.is_none() && !checks_only {
            return Ok(false);
        }
        let CheckReports { by_id, all_fit: true, .. } = self.checks().await? else {
            let why = "the agent has a check that is too large to copy";
            return Err(ConsulError::new(ErrorKind::Deferred, READ_SERVICES, why));
        };
        let checks: Vec<_> = by_id.values().filter(|check| check.service_id == id).collect();
        consul.copy_to_catalog(agent, service, &checks, author).await.map(|()| true)
    }

    async fn checks(&mut self) -> Result<&CheckReports> {
        let needed = &self.targets;
        let checks = match self.checks.take() {
            Some(checks) => checks,
            None => {
                self.consul
                    .agent_checks(|check| needed.contains(&*check.id) || needed.contains(&*check.service_id))
                    .await?
            }
        };
        Ok(self.checks.insert(checks))
    }
}

fn deferred(why: &str) -> ConsulError {
    ConsulError::new(ErrorKind::Deferred, CONFIRM_GONE, why)
}
