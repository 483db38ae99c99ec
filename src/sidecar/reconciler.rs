//! The one task that writes to Consul: read the agent, plan, apply, report, wait.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::node_id::Identity;
use super::report::board::{Board, Outcome};
use super::watchers::Watchers;
use super::writer::Writer;
use crate::consul::Consul;
use crate::disk::{StateDir, write_seeds};
use crate::journal::registered_with;
use crate::model::consul::{Agent, ConsulError, Gossip, Registrations};
use crate::model::kubernetes::{KubeError, OwnPod};
use crate::model::{Action, Condition, NodeStatus, Reason, Step, status};
use crate::plan::services::seeds;
use crate::plan::{ClusterRead, Planner};
use crate::util::clock::{self, Backoff, jitter, millis, secs};

/// Events only make the next pass sooner.
const PASS_EVERY: Duration = secs(10);
/// A pass costs us and the agent in proportion to its services, so beyond 400 they are further apart.
const REST_PER_SERVICE: Duration = millis(25);
/// A long run of writes is cut off after this time, and planned again from what is true then.
const MAX_RUN: Duration = secs(5);

/// How long the agent is held for the sources, to be handed its services.
const SOURCES_TURN: Duration = secs(5);

pub struct Reconciler {
    consul: Rc<Consul>,
    board: Rc<RefCell<Board>>,
    watchers: Watchers,
    pub planner: Planner,
    /// Whether the agent is handed its services before it starts.
    pub seeds: bool,
    state: StateDir,
    identity: Option<Identity>,
    /// What the agent held at the last pass, if that could read it.
    on_agent: Option<Rc<Registrations>>,
    /// Faults of our own I/O, which the planner does not see.
    pass_error: Option<Condition>,
    start_errors: Vec<String>,
    /// With `--observe`, the steps that have been reported and are still planned: services', then repairs'.
    observed: Option<[Vec<Step>; 2]>,
}

impl Reconciler {
    pub fn new(
        consul: Rc<Consul>,
        board: Rc<RefCell<Board>>,
        watchers: Watchers,
        planner: Planner,
        state: StateDir,
        identity: Option<Identity>,
    ) -> Self {
        let observed = board.borrow().status.observe.then(Default::default);
        let (on_agent, pass_error, start_errors) = (None, None, Vec::new());
        let mut reconciler = Self {
            consul,
            board,
            watchers,
            planner,
            seeds: false,
            state,
            identity,
            on_agent,
            pass_error,
            start_errors,
            observed,
        };
        reconciler.report();
        reconciler
    }

    pub async fn run(&mut self) -> Infallible {
        self.let_the_agent_start().await;
        let mut backoff = Backoff::new(millis(100), secs(5));
        let mut absences = 0;
        loop {
            let liveness = self.watchers.liveness.borrow_and_update().clone();
            if std::mem::replace(&mut absences, liveness.absences) != liveness.absences {
                self.planner.agent_restarted();
            }
            self.watchers.pods.mark_unchanged();
            let reloaded = self.consul.reload();
            self.planner.renewal.use_token(self.consul.token_fingerprint());
            let mut liveness_now = self.watchers.liveness.clone();
            let (began, logged_in) = (Instant::now(), !self.consul.awaits_login());
            let passed = tokio::select! {
                biased;
                _ = liveness_now.wait_for(|now| !logged_in || !now.answers || now.absences != absences) => None,
                passed = self.pass() => Some(passed),
            };
            let failed_before = backoff.is_retrying();
            let pause = match &passed {
                Some(Ok(pause)) => {
                    self.board.borrow().metrics.passes.observe(began.elapsed().as_secs_f64());
                    backoff.reset();
                    *pause
                }
                _ => {
                    self.on_agent = None;
                    backoff.next_pause()
                }
            };
            // One failed pass is retried in a tenth of a second, and is not worth a word.
            let pass_error =
                passed.and_then(Result::err).filter(|_| failed_before).map(|error| error.condition());
            self.pass_error = reloaded
                .err()
                .map(|bad| Condition::new(Reason::StorageError, bad.to_string()))
                .or(pass_error);
            self.report();
            self.wait(pause).await;
        }
    }

    /// The catalog watch's replies are large, and would compete with the leave.
    pub fn stop_watching(&self) {
        self.watchers.watched_node.send_replace(None);
    }

    /// The gate opens whatever became of the ID: we must never keep the agent from starting.
    async fn let_the_agent_start(&mut self) {
        // The pod's token must be on disk before a record names it.
        let _ = self.state.save(self.planner.persisted());
        if let Some(identity) = &mut self.identity {
            self.start_errors.extend(identity.prepare(&self.consul, self.state.gate_is_shut()).await.err());
        }
        if let Some(data_dir) =
            self.watchers.data_dir.clone().filter(|_| self.seeds && self.state.gate_is_shut())
        {
            self.hand_over_services(&data_dir).await;
        }
        self.start_errors.extend(self.state.open_gate().err());
    }

    /// An empty agent's first sync would delete what the bridge has kept in the catalog.
    async fn hand_over_services(&mut self, data_dir: &Path) {
        let deadline = Instant::now() + SOURCES_TURN;
        let (plan, pods) = loop {
            self.read_sources(&Registrations::default());
            let pods = self.watchers.pods.borrow_and_update().clone();
            let plan = self.planner.plan_for_empty_agent(&pods, clock::now());
            if plan.complete || plan.lacks_permission || Instant::now() >= deadline {
                break (plan, pods);
            }
            self.wait(deadline.saturating_duration_since(Instant::now())).await;
        };
        if self.planner.optional.journal.as_ref().is_some_and(|view| !view.complete) {
            return warn!("handed the agent no services: without the journal, maintenance modes are unknown");
        }
        let has_acls = self.consul.token_fingerprint().is_some() || self.consul.awaits_login();
        let seeds = seeds::choose(&plan, &pods);
        write_seeds(data_dir, seeds.map(|seed| if has_acls { seed.into_plain_service() } else { seed }))
            .await;
    }

    async fn wait(&mut self, pause: Duration) {
        tokio::select! {
            () = sleep(pause) => {}
            Ok(()) = self.watchers.pods.changed() => {}
            () = self.watchers.sources_changed.notified() => {}
            Ok(()) = self.watchers.liveness.changed() => {}
            Ok(()) = self.watchers.credentials.changed() => self.planner.catalog_changed(),
            () = self.watchers.catalog_changed.notified() => self.planner.catalog_changed(),
        }
    }

    /// Returns how long to wait before the next one.
    async fn pass(&mut self) -> Result<Duration, ConsulError> {
        let agent = self.consul.agent_self().await?;
        let read_at = Instant::now();
        if let Some(identity) = &mut self.identity {
            self.start_errors.extend(identity.confirm(&agent.id).err());
        }
        let staying = self.planner.saw_agent(&agent, &self.watchers.pods.borrow(), clock::now());
        if !staying {
            return Ok(secs(1));
        }
        self.on_agent = None;
        let on_agent = Rc::new(self.consul.agent_registrations().await?);
        self.on_agent = Some(on_agent.clone());

        let steps = self.plan_services(&on_agent);
        let mut wrote = self.apply(steps, &agent, read_at, false).await;

        // What we have just written makes `held` old, so a survey waits, though not for ever under churn.
        let now = clock::now();
        if self.planner.read_is_due(if wrote { now.saturating_sub(MAX_RUN) } else { now }) {
            let read_cluster = self.read_cluster(&agent).await;
            let steps = self.planner.plan_repairs(
                &agent,
                &self.watchers.pods.borrow(),
                &on_agent,
                read_cluster,
                clock::now(),
            );
            self.report();
            wrote |= self.apply(steps, &agent, read_at, true).await;
        } else if !wrote && self.planner.members_are_due(now) {
            self.planner.saw_members(&agent, self.consul.members().await, clock::now());
        }
        if wrote {
            return Ok(Duration::ZERO);
        }
        if self.keep_checks_alive(&agent, read_at).await {
            return Ok(Duration::ZERO);
        }
        let rest = REST_PER_SERVICE
            .saturating_mul(on_agent.services.len().try_into().unwrap_or(u32::MAX))
            .clamp(PASS_EVERY, secs(60));
        let (now, longest) = (clock::now(), jitter(rest, &mut fastrand::Rng::new()));
        Ok(self
            .planner
            .next_pass(now)
            .map_or(longest, |at| at.saturating_sub(now).clamp(millis(10), longest)))
    }

    fn read_sources(&mut self, on_agent: &Registrations) {
        let optional = &mut self.planner.optional;
        optional.journal = self.watchers.journal.as_ref().map(|journal| journal.view(on_agent));
        if let (Some(source), Some(watch)) = (&mut optional.mesh, &self.watchers.mesh) {
            source.view = watch.view();
        }
    }

    fn plan_services(&mut self, on_agent: &Registrations) -> Vec<Step> {
        self.read_sources(on_agent);
        let (Watchers { pods, mesh, data_dir, .. }, planner) = (&mut self.watchers, &mut self.planner);
        if let Some((data_dir, former)) = data_dir.as_ref().zip(planner.renewal.former(planner.persisted())) {
            planner.renewal.inherited = registered_with(data_dir, former);
        }
        let steps = planner.plan_services(&pods.borrow_and_update(), on_agent, clock::now());
        mesh.iter().for_each(|watch| watch.ask(planner.lookups()));
        steps
    }

    async fn read_cluster(&self, agent: &Agent) -> ClusterRead {
        let began = clock::now();
        let entry = async {
            if self.planner.entry().is_none() {
                self.consul.require_leader().await?;
            }
            self.consul.catalog_entry(agent).await
        };
        let entry = entry.await;
        let (needs_members, needs_probe) = self.planner.extra_reads_needed(agent, &entry, began);
        let members = if needs_members { Some(self.consul.members().await) } else { None };
        let gossip = match needs_probe {
            false => None,
            // The probe is a PUT, so an observer assumes the best.
            true if self.observed.is_some() => Some(Ok(Gossip::Running)),
            // A leaving agent answers as one whose gossip is down does.
            true => match self.consul.probe_gossip(agent).await {
                Ok(Gossip::ShutDown) if !self.consul.agent_self().await.is_ok_and(|now| !now.leaving) => None,
                probed => Some(probed),
            },
        };
        ClusterRead { began, entry, members, gossip }
    }

    /// Returns whether anything was written.
    async fn apply(&mut self, steps: Vec<Step>, agent: &Agent, read_at: Instant, repairs: bool) -> bool {
        if let Some([of_services, of_repairs]) = &mut self.observed {
            let reported = if repairs { of_repairs } else { of_services };
            for step in
                steps.iter().filter(|step| !reported.iter().any(|earlier| earlier.action == step.action))
            {
                self.board.borrow_mut().record(step, Outcome::Observed);
            }
            *reported = steps;
            return false;
        }
        self.write(&steps, agent, read_at, secs(1)).await
    }

    /// Gives way at once to a change of pods, or to a survey.
    async fn keep_checks_alive(&mut self, agent: &Agent, read_at: Instant) -> bool {
        let steps = self.planner.plan_upkeep(clock::now());
        !self.planner.read_is_due(clock::now()) && self.write(&steps, agent, read_at, Duration::ZERO).await
    }

    /// After `patience`, a change of pods ends the run, so that it is not kept waiting behind the rest.
    async fn write(&mut self, steps: &[Step], agent: &Agent, read_at: Instant, patience: Duration) -> bool {
        let (consul, api, began) = (self.consul.clone(), self.watchers.api.clone(), Instant::now());
        let mut writer = Writer::new(&consul, &api, self.watchers.data_dir.clone(), agent, read_at);
        let mut wrote = false;
        for step in steps {
            let pods_changed = self.watchers.pods.has_changed().unwrap_or(false);
            let overdue = began.elapsed() >= if pods_changed { patience } else { MAX_RUN };
            // Until that call, the service just registered is in discovery.
            let cannot_wait = matches!(step.action, Action::EnterMaintenance { .. });
            if overdue && wrote && !cannot_wait
                || !writer.may_write().await
                || self.watchers.pods.borrow().own == OwnPod::Deleted
            {
                break;
            }
            self.planner.count_attempt(step, clock::now());
            let _ = self.state.save(self.planner.persisted());
            let error = writer.perform(&step.action).await.err();
            self.planner.record(step, error.as_ref(), clock::now());
            self.board.borrow_mut().record(step, error.as_ref().map_or(Outcome::Done, Outcome::Failed));
            wrote |= error.is_none();
            if error.is_some_and(|error| error.kind.is_general() || step.action.is_precondition()) {
                break;
            }
        }
        wrote
    }

    fn report(&mut self) {
        let mut conditions = self.planner.conditions(&self.watchers.pods.borrow(), clock::now());
        conditions.extend(self.watchers.credentials.borrow().iter().cloned());
        let down = self.watchers.liveness.borrow().down.clone();
        conditions.extend(down.into_iter().chain(self.pass_error.clone()));
        conditions.extend(
            self.watchers.journal.iter().flat_map(|journal| journal.conditions(self.on_agent.is_some())),
        );
        conditions.extend(self.watchers.mesh.iter().flat_map(|watch| watch.conditions()));
        conditions.extend(self.watchers.node_error.borrow().iter().map(KubeError::condition));
        let was_ready_before = self.planner.persisted().was_ready;
        self.planner.saw_conditions(&conditions, clock::now());
        conditions.retain(|condition| {
            condition.reason != Reason::Starting || was_ready_before == self.planner.persisted().was_ready
        });
        let storage_errors =
            self.start_errors.iter().cloned().chain(self.state.save(self.planner.persisted()).err());
        conditions
            .extend(storage_errors.map(|error| Condition::new(Reason::StorageError, &error).about(error)));

        let (agent, entry) = (self.planner.agent(), self.planner.entry());
        let watched = agent.filter(|_| entry.is_some()).map(|agent| agent.name.clone());
        self.watchers
            .watched_node
            .send_if_modified(|node| std::mem::replace(node, watched.clone()) != watched);

        let mut board = self.board.borrow_mut();
        board.status.tls = self.consul.tls();
        if let Some(expiry) = self.consul.certificate_expiry() {
            board.metrics.certificate_expiry.get_or_create(&[("peer", "agent")]).set(expiry);
        }
        board.status.node =
            NodeStatus::new(std::mem::take(&mut board.status.node.kubernetes_name), agent, entry);
        board.set_services(status::services(
            self.planner.wanted(),
            self.on_agent.as_deref(),
            entry.map(|e| &e.registrations),
        ));
        board.set_conditions(conditions, self.planner.persisted().was_ready);
    }
}
