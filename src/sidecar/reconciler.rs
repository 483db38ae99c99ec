//! The one task that writes to Consul. It lets the agent start, and then runs pass after pass.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use tokio::task::spawn_local;
use tokio::time::Instant;
use uuid::Uuid;

use super::allow_file::AllowFile;
use super::config::Config;
use super::gate;
use super::node_id::Identity;
use super::pass::{Io, MAX_RUN, Phase, pass};
use super::placeholders::Placeholders;
use super::report::board::{Board, Outcome};
use super::restarts::Restarts;
use super::vetting::Vetting;
use super::watchers::{Watchers, publish};
use super::writer::Writer;
use crate::consul::Consul;
use crate::disk::{Gate, StateDir, last_own_token, record_own_token, services_with_token};
use crate::model::consul::{Agent, CatalogNode, Gossip, Members, Registrations, Result};
use crate::model::kubernetes::{OwnPod, Pods};
use crate::model::{Action, Condition, NodeStatus, Reason, Step, status};
use crate::plan::{FROM_THE_JOURNAL, Mesh, Planner, node_condition};
use crate::util::clock::{self, Backoff, Moment, millis, secs};

pub struct Reconciler<'a> {
    config: &'a Config,
    consul: &'a Consul,
    board: &'a RefCell<Board>,
    pub watchers: Watchers,
    pub planner: Planner,
    restarts: Restarts,
    state: StateDir,
    identity: Option<Identity>,
    placeholders: Placeholders,
    allow_file: AllowFile<'a>,
    vetting: Vetting,
    /// The directory that holds the agent's files, once that is settled.
    home: Option<PathBuf>,
    /// The token's fingerprint that is saved in `home`.
    recorded_token: Option<Uuid>,
    /// When this pass last found the agent there, and not leaving.
    agent_read_at: Instant,
    /// What the agent held at the last pass, if that could read it.
    on_agent: Option<Rc<Registrations>>,
    /// The catalog has been read since the last report.
    has_read_catalog: bool,
    /// Errors of our own I/O, which the planner does not see.
    pass_error: Option<Condition>,
    gate_error: Option<String>,
    /// With `--observe`, the steps that have been reported and are still planned.
    observed: Vec<(Phase, Action)>,
}

impl<'a> Reconciler<'a> {
    pub fn new(
        config: &'a Config,
        consul: &'a Consul,
        board: &'a RefCell<Board>,
        watchers: Watchers,
    ) -> Self {
        let state = StateDir::open(config.pod.state_dir.clone());
        let mut persisted = state.persisted().clone();
        // A reboot voids what was persisted, and a pod that has started once is no new pod.
        persisted.has_loaded |= !state.is_first_start() && persisted == Default::default();
        let mut planner = Planner::new(config.policy(), persisted, clock::now(), fastrand::Rng::new());
        planner.services.sources.mesh = config.features.mesh.then(|| Mesh::new(config.mesh.clone()));
        planner.observed().endpoints = config.services();
        let (identity, agent_read_at) = (Identity::new(config, &state), Instant::now());
        let (on_agent, pass_error, gate_error, observed) = Default::default();
        Self {
            config,
            consul,
            board,
            watchers,
            planner,
            restarts: Restarts::default(),
            state,
            identity,
            placeholders: Placeholders::new(),
            allow_file: AllowFile::new(config),
            vetting: Vetting::default(),
            home: None,
            recorded_token: None,
            agent_read_at,
            on_agent,
            has_read_catalog: false,
            pass_error,
            gate_error,
            observed,
        }
    }

    pub async fn run(&mut self) -> Infallible {
        self.read_rules();
        // This also saves the pod's token, which must be on disk before the node ID's record names it.
        self.report();
        self.settle_the_data_directory().await;
        let mut backoff = Backoff::new(millis(100), secs(5));
        let mut absences = 0;
        loop {
            self.retry_the_node_id().await;
            self.read_rules();
            let current = self.watchers.liveness.borrow_and_update().clone();
            if std::mem::replace(&mut absences, current.absences) != current.absences {
                if !current.was_tls_error {
                    self.restarts.agent_is_gone(&mut self.planner);
                }
                self.planner.agent_restarted();
            }
            self.tend_the_gate(current.answers).await;
            self.watchers.pods.mark_unchanged();
            let reloaded = self.consul.reload().map_err(|bad| {
                let hint = "Correct that file, or its mount. Its last good content is used meanwhile.";
                Condition::new(Reason::StorageError, bad.to_string()).next(hint)
            });
            self.planner.observed().renewal.use_token(self.consul.token_fingerprint());
            let mut liveness = self.watchers.liveness.clone();
            let (began, logged_in) = (Instant::now(), !self.consul.awaits_login());
            let passed = tokio::select! {
                biased;
                _ = liveness.wait_for(|now| !logged_in || !now.answers || now.absences != absences) => None,
                passed = pass(self) => Some(passed),
            };
            // One failed pass is retried in a tenth of a second, and is not worth a word.
            let error = passed.clone().and_then(Result::err).filter(|_| backoff.is_retrying());
            self.pass_error = reloaded.err().or(error.map(|error| error.condition()));
            let pause = if let Some(Ok(pause)) = passed {
                self.board.borrow().metrics.passes.observe(began.elapsed().as_secs_f64());
                backoff.reset();
                self.vet().await;
                pause
            } else {
                self.on_agent = None;
                self.board.borrow().freshness.agent.note(false);
                // A wait for the agent is no failure, and must not lengthen the pause after the first real one.
                if passed.is_none() {
                    backoff.reset();
                    secs(1)
                } else {
                    backoff.next_pause()
                }
            };
            self.report();
            let pause = pause.min(self.replace_placeholders().await.unwrap_or(pause));
            let awaits_gate = !self.watchers.liveness.borrow().answers
                && self.state.gate_is_shut()
                && self.gate_error.is_none();
            let held = self.config.pod.data_dir.as_deref().filter(|_| awaits_gate).map(gate::until_held);
            tokio::select! {
                () = self.watchers.wait(pause, &mut self.planner) => {}
                Some(()) = OptionFuture::from(held) => {}
            }
        }
    }

    fn read_rules(&mut self) {
        let allow = self.allow_file.read();
        self.watchers.journal.iter().for_each(|journal| journal.use_rules(allow.clone()));
        self.planner.use_rules(allow);
    }

    async fn vet(&mut self) {
        let is_at_stake = self.watchers.journal.as_ref().is_some_and(|journal| journal.last_view().is_saving)
            && self.planner.agent().is_some_and(|agent| !agent.acls_are_off);
        self.vetting.update(self.consul, if is_at_stake { self.planner.wanted() } else { &[] }).await;
    }

    async fn settle_the_data_directory(&mut self) {
        let first_start = self.state.is_first_start();
        if let Some(identity) = &mut self.identity {
            identity.prepare(self.consul, first_start).await;
        }
        // Not sooner: until now the data directory may have held another node's services.
        self.home = self.config.pod.data_dir.clone();
        if let Some(journal) = self.watchers.journal.clone() {
            self.home = Some(journal.open(first_start).await);
            spawn_local(journal.run());
        }
        self.recorded_token = self.home.as_deref().and_then(last_own_token);
        self.planner.persisted.token = self.planner.persisted.token.or(self.recorded_token);
    }

    /// Where files are prepared, the gate is open only while an agent waits at it. An agent that came later, as after
    /// a failed pull or a crash, would start on files that have gone stale.
    async fn tend_the_gate(&mut self, agent_answers: bool) {
        let Self { config, consul, watchers, planner, .. } = self;
        let journal = watchers.journal.clone().filter(|_| !config.features.observe);
        match journal.zip(config.pod.data_dir.as_deref()) {
            Some((journal, data_dir)) if Gate::read(data_dir) != Some(Gate::Held) => {
                // What is on the node's disk may have yet to be prepared, and that ends with a reload.
                if agent_answers && !journal.needs_reload() {
                    planner.note_loaded(false);
                }
                self.gate_error = self.state.shut_gate().err();
                return;
            }
            _ if !self.state.gate_is_shut() => return,
            Some((journal, _)) => {
                if let Some(restored) = gate::prepare(config, consul, &journal, watchers, planner).await {
                    journal.set_needs_reload(false);
                    for id in restored {
                        let step = Step::new(Action::Restore(id), FROM_THE_JOURNAL);
                        self.board.borrow_mut().record(&step, Outcome::Done);
                    }
                    self.note_loaded();
                    let _ = self.state.save(&self.planner.persisted);
                }
            }
            None => {}
        }
        // Whatever has become of the ID and the files: we must never keep the agent from starting.
        self.gate_error = self.state.open_gate().err();
    }

    /// The files have been prepared, so they have placeholders, and our token in place of the last pod's.
    fn note_loaded(&mut self) {
        let token = self.consul.token_fingerprint();
        let is_new_pod = !self.planner.persisted.has_loaded;
        self.planner.observed().renewal.use_token(token);
        self.planner.note_loaded(token.is_some() && is_new_pod);
        self.record_token(token.filter(|_| is_new_pod));
        self.placeholders = Placeholders::new();
    }

    /// Returns how soon that needs another turn. A write to an agent that is leaving would bring its node back.
    async fn replace_placeholders(&mut self) -> Option<Duration> {
        let is_staying =
            self.pods().own != OwnPod::Deleted && self.planner.agent().is_none_or(|agent| !agent.leaving);
        let may_write =
            is_staying && self.watchers.liveness.borrow().answers && !self.config.features.observe;
        let data_dir =
            self.config.pod.data_dir.as_deref().filter(|_| may_write && self.watchers.journal.is_some())?;
        self.placeholders.replace_some(self.consul, data_dir).await
    }

    /// A volume that was full or read-only at the start may have been mended since.
    async fn retry_the_node_id(&mut self) {
        if let Some(identity) = self.identity.as_mut().filter(|identity| identity.error.is_some()) {
            identity.prepare(self.consul, self.state.is_first_start()).await;
        }
    }

    fn tell_the_next_pod(&mut self) {
        let served = self
            .on_agent
            .as_ref()
            .and_then(|on_agent| self.planner.services.served(on_agent, self.planner.persisted.was_ready));
        if let Some((journal, served)) = self.watchers.journal.as_ref().zip(served) {
            journal.saw_served(served);
        }
        if self.planner.persisted.was_ready && self.home.is_some() {
            self.watchers.journal.iter().for_each(|journal| journal.note_ready());
        }
        self.record_token(self.planner.persisted.token);
    }

    fn record_token(&mut self, token: Option<Uuid>) {
        if let Some((home, fingerprint)) =
            self.home.as_ref().zip(token).filter(|_| token != self.recorded_token)
            && record_own_token(home, fingerprint).is_ok()
        {
            self.recorded_token = token;
        }
    }

    /// Hands on what the Node and the pods should say, and adds the conditions that come of that.
    fn tell_kubernetes(&mut self, conditions: &mut Vec<Condition>) {
        let (Self { watchers, planner, .. }, now) = (self, clock::now());
        let pods = watchers.pods.borrow();
        // Only the list of pods shows whether --node-name is another node's.
        let may_write = pods.is_this_nodes() || pods.list.by_key.is_none() && pods.list.error.is_some();
        let condition = may_write.then(|| node_condition(conditions, planner.persisted.was_ready));
        publish(&watchers.node_writer.wanted, condition);
        conditions.extend(watchers.write_faults.conditions());
        publish(&watchers.gates, planner.report_gates(&pods, conditions, now));
        publish(&watchers.is_urgent, planner.gate_is_urgent(now));
    }

    /// Shows the node in `/status`, as the last pass has read it.
    fn show_node(&self) {
        let (mut board, entry) = (self.board.borrow_mut(), self.planner.entry());
        board.status.node = NodeStatus::new(self.config.node_name.clone(), self.planner.agent(), entry);
        board.status.left_out = self.planner.services.plan.findings.left_out.clone();
        board.status.services = Vec::new(); // so that there are never two in memory
        // While the catalog cannot be read the last counts stand, or a lost leader would page for every service.
        self.planner.visible_entry().inspect(|entry| board.set_instances(status::passing_instances(entry)));
        let in_catalog = entry.map(|entry| &entry.registrations);
        let mut services = status::services(self.planner.wanted(), self.on_agent.as_deref(), in_catalog);
        if let Some(view) = &self.planner.services.sources.observed.journal {
            let ended = view.ended.iter().map(|one| &*one.id);
            status::name_source(
                &mut services,
                ended.chain(view.withheld.iter().map(|one| &*one.id)).collect(),
            );
        }
        board.set_services(services);
    }

    /// Reports each step once, for as long as it stays planned.
    fn observe(&mut self, phase: Phase, steps: &[Step]) {
        let earlier: Vec<_> =
            self.observed.extract_if(.., |(of, _)| *of == phase).map(|(_, action)| action).collect();
        for step in steps {
            if !earlier.contains(&step.action) {
                self.board.borrow_mut().record(step, Outcome::Observed);
            }
            self.observed.push((phase, step.action.clone()));
        }
    }
}

impl Io for Reconciler<'_> {
    fn planner(&mut self) -> &mut Planner {
        &mut self.planner
    }

    fn now(&self) -> Moment {
        clock::now()
    }

    fn pods(&self) -> Pods {
        self.watchers.pods.borrow().clone()
    }

    async fn read_agent(&mut self) -> Result<Agent> {
        let agent = self.consul.agent_self().await;
        self.board.borrow_mut().note_acls(&agent);
        let agent = agent?;
        self.agent_read_at = Instant::now();
        self.identity.iter_mut().for_each(|identity| identity.confirm(&agent.id));
        Ok(agent)
    }

    async fn read_registrations(&mut self) -> Result<Rc<Registrations>> {
        self.on_agent = None; // so that there are never two in memory
        let on_agent = Rc::new(self.consul.agent_registrations().await?);
        self.board.borrow().freshness.agent.note(true);
        self.watchers.update_sources(&mut self.planner, self.consul, Some(&on_agent));
        let former = self.planner.former_tokens();
        if let Some(data_dir) = self.config.pod.data_dir.as_ref().filter(|_| !former.is_empty()) {
            self.planner.observed().renewal.inherited =
                services_with_token(data_dir, &former).into_iter().map(Arc::new).collect();
        }
        Ok(self.on_agent.insert(on_agent).clone())
    }

    async fn read_catalog(&mut self, agent: &Agent) -> Result<CatalogNode> {
        let read = async {
            if self.planner.entry().is_none() {
                self.consul.require_leader().await?;
            }
            self.consul.catalog_entry(agent).await
        };
        let (asked_at, entry) = (Timestamp::now(), read.await);
        self.board.borrow().freshness.catalog.note(entry.is_ok());
        self.has_read_catalog = true;
        let entry = entry?;
        if let Some(journal) = self.watchers.journal.as_ref().filter(|_| entry.shows(agent)) {
            journal.saw_catalog(&entry.registrations, asked_at);
        }
        Ok(entry)
    }

    async fn read_members(&mut self, agent: &Agent, entry_id: Option<&str>) -> Result<Members> {
        let members = self.consul.members(|member| member.concerns(agent, entry_id)).await?;
        Ok(self.watchers.members.complete(agent, members).await)
    }

    async fn probe_gossip(&mut self, agent: &Agent) -> Option<Result<Gossip>> {
        // The probe is a PUT, so an observer assumes the best.
        if self.config.features.observe {
            return Some(Ok(Gossip::Running));
        }
        match self.consul.probe_gossip(agent).await {
            // A leaving agent answers as one whose gossip is down does.
            Ok(Gossip::ShutDown) if !self.consul.agent_self().await.is_ok_and(|now| !now.leaving) => None,
            probed => Some(probed),
        }
    }

    async fn apply(&mut self, phase: Phase, steps: Vec<Step>, agent: &Agent) -> bool {
        self.watchers.mesh.iter().for_each(|watch| watch.ask(&self.planner.services.plan.findings.lookups));
        if self.config.features.observe {
            self.observe(phase, &steps);
            return false;
        }
        self.watchers.siblings.ask(&agent.name, &self.planner.services.plan.sibling_lookups);
        // After this time a change of pods ends the run, so that it is not kept waiting behind the rest.
        let patience = if phase == Phase::Upkeep { Duration::ZERO } else { secs(1) };
        let (data_dir, began, mut wrote) = (self.config.pod.data_dir.as_deref(), Instant::now(), false);
        let nothing = Registrations::default();
        let loader = gate::loader(self.config, self.consul, &self.planner, &nothing);
        let mut writer =
            Writer::new(self.consul, &self.watchers, data_dir, agent, self.agent_read_at, &steps, loader);
        for step in &steps {
            let pods_changed = self.watchers.pods.has_changed().unwrap_or(false);
            let overdue = began.elapsed() >= if pods_changed { patience } else { MAX_RUN };
            if overdue && wrote || !writer.may_write().await || self.pods().own == OwnPod::Deleted {
                break;
            }
            self.planner.persisted.count_attempt(&step.action, clock::now());
            let _ = self.state.save(&self.planner.persisted);
            let sent = writer.perform(&step.action).await;
            let error = sent.as_ref().err();
            if sent != Ok(false) {
                self.board.borrow_mut().record(step, error.map_or(Outcome::Done, Outcome::Failed));
            }
            wrote |= error.is_none();
            if !self.planner.record(step, error, clock::now()) {
                break;
            }
        }
        if writer.has_restored {
            self.note_loaded();
        }
        wrote
    }

    fn report(&mut self) {
        if !self.config.features.observe {
            self.restarts.follow(&mut self.planner);
        }
        // Readiness needs the journal even if a broken token has kept every pass from getting that far.
        if self.on_agent.is_none() {
            self.planner.observed().journal =
                self.watchers.journal.as_ref().map(|journal| journal.last_view());
        }
        let mut conditions = self.watchers.conditions(self.on_agent.is_some());
        conditions.extend(self.pass_error.clone().into_iter().chain(self.placeholders.condition()));
        conditions.extend(self.allow_file.condition.clone());
        conditions.extend(self.vetting.conditions(self.planner.wanted()));
        let mut conditions = self.planner.conditions(conditions, &self.watchers.pods.borrow(), clock::now());
        if self.planner.yield_to_controller(&conditions, clock::now()) {
            conditions.retain(|condition| condition.reason != Reason::Starting);
        }
        let id_error = self.identity.as_ref().and_then(|identity| identity.error.clone());
        let storage_errors =
            [id_error, self.gate_error.clone(), self.state.save(&self.planner.persisted).err()];
        let storage_errors = storage_errors.into_iter().flatten();
        conditions
            .extend(storage_errors.map(|error| Condition::new(Reason::StorageError, &error).about(error)));
        self.tell_kubernetes(&mut conditions);

        let (agent, entry) = (self.planner.agent(), self.planner.entry());
        self.watchers.watch_catalog(agent.filter(|_| entry.is_some()).map(|agent| agent.name.clone()));
        self.watchers.is_behind.set(self.planner.is_behind(clock::now()));
        self.tell_the_next_pod();
        // Against an old read of the catalog, every new service would look missing.
        if std::mem::take(&mut self.has_read_catalog) || !self.watchers.is_behind.get() {
            self.show_node();
        }

        let mut board = self.board.borrow_mut();
        board.status.tls = self.consul.tls();
        board.status.kept = self.on_agent.is_some()
            && self.vetting.is_current
            && self.planner.services.plan.is_fully_read
            && self.planner.services.sources.observed.journal.as_ref().is_some_and(|view| view.is_kept);
        if let Some(expiry) = self.consul.certificate_expiry() {
            board.metrics.certificate_expiry.get_or_create(&[("peer", "agent")]).set(expiry);
        }
        board.status.failed_clients = self.watchers.members.failed_clients();
        board.set_restart(&self.planner.persisted.restart);
        if conditions.iter().any(|condition| condition.reason == Reason::AgentDown) {
            board.set_instances(Default::default());
        }
        board.set_conditions(conditions, self.planner.persisted.was_ready);
    }
}
