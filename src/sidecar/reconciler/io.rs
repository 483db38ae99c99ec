//! The reads and the writes that a pass asks the reconciler for.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Reconciler;
use crate::disk::services_with_token;
use crate::model::Step;
use crate::model::consul::{Agent, CatalogNode, Gossip, Members, Registrations, Result};
use crate::model::kubernetes::{OwnPod, Pods};
use crate::plan::Planner;
use crate::sidecar::gate;
use crate::sidecar::pass::{Io, MAX_RUN, Phase};
use crate::sidecar::report::board::Outcome;
use crate::sidecar::writer::Writer;
use crate::util::clock::{self, Moment, secs};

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
        self.publish_findings();
    }
}

impl Reconciler<'_> {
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
