//! The one task that writes to Consul. It lets the agent start, and then runs pass after pass.

mod io;
mod reporting;

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::task::spawn_local;
use tokio::time::Instant;
use uuid::Uuid;

use super::allow_file::AllowFile;
use super::config::Config;
use super::gate;
use super::node_id::Identity;
use super::pass::{Io, Phase, pass};
use super::placeholders::Placeholders;
use super::report::board::{Board, Outcome};
use super::restarts::Restarts;
use super::vetting::Vetting;
use super::watchers::Watchers;
use crate::consul::Consul;
use crate::disk::{Gate, StateDir, last_own_token, record_own_token};
use crate::model::consul::{Registrations, Result};
use crate::model::kubernetes::OwnPod;
use crate::model::{Action, Condition, Reason, Step};
use crate::plan::{FROM_THE_JOURNAL, Mesh, Planner};
use crate::util::clock::{self, Backoff, millis, secs};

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
        let Self { config, watchers, planner, .. } = self;
        let has_prepared = watchers.journal.is_some() && !config.features.observe;
        let data_dir = config.pod.data_dir.as_deref().filter(|_| has_prepared)?;
        let is_staying = || {
            watchers.liveness.borrow().answers
                && watchers.pods.borrow().own != OwnPod::Deleted
                && planner.agent().is_none_or(|agent| !agent.leaving)
        };
        self.placeholders.replace_some(self.consul, data_dir, is_staying).await
    }

    /// A volume that was full or read-only at the start may have been mended since.
    async fn retry_the_node_id(&mut self) {
        if let Some(identity) = self.identity.as_mut().filter(|identity| identity.error.is_some()) {
            identity.prepare(self.consul, self.state.is_first_start()).await;
        }
    }

    fn record_token(&mut self, token: Option<Uuid>) {
        if let Some((home, fingerprint)) =
            self.home.as_ref().zip(token).filter(|_| token != self.recorded_token)
            && record_own_token(home, fingerprint).is_ok()
        {
            self.recorded_token = token;
        }
    }
}
