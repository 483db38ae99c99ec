//! Joins the two planners of the running sidecar, for the services and for the repairs, and judges readiness. Pure.
//!
//! A pass calls [`Planner::plan_services`], then [`Planner::plan_repairs`] when a read of the cluster is due, and
//! tells [`Planner::record`] how each step went.

#[cfg(test)]
mod tests;

use std::time::Duration;

use uuid::Uuid;

use super::missing::Missing;
use super::policy::Policy;
use super::readiness::{self, Awaited, Evidence, Progress};
use super::readiness_gate::{GateConditions, Gates};
use super::repair::catalog::WantedServices;
use super::repair::context::Context;
use super::repair::{ClusterRead, REST_PER_SERVICE, Repair};
use super::service_planner::ServicePlanner;
use super::services::converge::Plan;
use super::services::inputs::Observed;
use super::sync_conflict::SyncConflict;
use super::{hints, leave, services, sparing};
use crate::model::consul::{
    Agent, CatalogNode, ConsulError, ErrorKind, Health, Members, Registrations, Result,
};
use crate::model::kubernetes::{OwnPod, Pods};
use crate::model::{Action, Allow, Condition, PersistedState, Reason, Source, Step, Wanted};
use crate::util::clock::{Moment, jitter, millis, secs, times};

/// The time between passes at rest. Events only make the next pass sooner, and a large node rests longer.
const PASS_EVERY: Duration = secs(10);

pub struct Planner {
    pub services: ServicePlanner,
    /// What must outlive the sidecar's container. The reconciler saves it.
    pub persisted: PersistedState,
    repair: Repair,
    missing: Missing,
    gates: Gates,
    sync_conflict: SyncConflict,
    /// The agent as the last pass read it.
    agent: Option<Agent>,
    policy: Policy,
    /// The end of `--ready-timeout`.
    ready_by: Moment,
    rng: fastrand::Rng,
}

impl Planner {
    pub fn new(policy: Policy, persisted: PersistedState, now: Moment, rng: fastrand::Rng) -> Self {
        let (services, repair, missing, gates, sync_conflict, agent) = Default::default();
        Self {
            services,
            persisted,
            repair,
            missing,
            gates,
            sync_conflict,
            agent,
            ready_by: now + policy.ready_timeout,
            policy,
            rng,
        }
    }

    /// The sources' inputs, which the watchers bring up to date before each plan.
    pub fn observed(&mut self) -> &mut Observed {
        &mut self.services.sources.observed
    }

    pub fn use_rules(&mut self, allow: Allow) {
        self.policy.allow = allow;
    }

    /// The agent has been away, so it may be another process now.
    pub fn agent_restarted(&mut self) {
        self.services.agent_restarted();
        self.repair.agent_restarted();
        (self.missing, self.observed().agent_since) = Default::default();
    }

    /// Starts a pass. Returns false if the agent is about to leave, since a write would bring its node back.
    pub fn saw_agent(&mut self, agent: &Agent, pods: &Pods, now: Moment) -> bool {
        if self.agent.replace(agent.clone()).is_some_and(|earlier| !earlier.is(agent)) {
            self.repair = Repair::default();
            self.agent_restarted();
        }
        self.observed().agent_since.get_or_insert(now);
        self.observed().agent_can_refuse_redirects = agent.can_refuse_redirects();
        self.repair.membership.saw_agent(agent, now);
        !agent.leaving && pods.own != OwnPod::Deleted
    }

    /// See [`ServicePlanner::plan_for_empty_agent`].
    pub fn plan_for_empty_agent(&mut self, pods: &Pods, now: Moment) -> (Plan, Vec<Action>) {
        self.services.plan_for_empty_agent(pods, &self.policy, now)
    }

    /// Notes that an agent has loaded the files. With `has_our_token`, those carry no former token of ours.
    pub fn note_loaded(&mut self, has_our_token: bool) {
        let in_use = self.observed().renewal.token;
        self.persisted.has_loaded = true;
        // Our own services are still registered again, since only that shows whether the token may.
        self.persisted.token.take_if(|former| has_our_token && in_use != Some(*former));
    }

    /// The fingerprints of the tokens that we no longer use, and that services may still carry.
    pub fn former_tokens(&self) -> Vec<Uuid> {
        let renewal = &self.services.sources.observed.renewal;
        let known = self.persisted.token.iter().chain(&renewal.interrupted);
        known.copied().filter(|former| Some(*former) != renewal.token).collect()
    }

    pub fn plan_services(&mut self, pods: &Pods, on_agent: &Registrations, now: Moment) -> Vec<Step> {
        let was_applied = self.services.is_applied;
        let spared = self.policy.allow_can_change.then(|| sparing::spare(&mut self.policy.allow, on_agent));
        let steps = self.services.plan(pods, on_agent, &self.policy, &mut self.persisted, now);
        self.services.plan.findings.conditions.extend(spared.flatten());
        if self.services.is_applied != was_applied
            || self.repair.has_unseen_drift(on_agent)
            || !self.missing.is_current(self.wanted())
        {
            self.repair.read_soon();
        }
        let planned = (&self.services.plan.findings, &steps[..]);
        if self.policy.readiness_gate && self.gates.saw_agent(pods, on_agent, planned, now) {
            self.repair.read_at_once();
        }
        self.services.admit(
            if self.repair.must_yield { Vec::new() } else { steps },
            on_agent,
            &self.policy,
            now,
        )
    }

    /// The TTL checks to renew, if there is nothing else to do.
    pub fn plan_upkeep(&mut self, now: Moment) -> Vec<Step> {
        let must_wait = self.policy.observe || self.repair.must_yield || self.read_is_due(now);
        if must_wait { Vec::new() } else { self.services.plan_upkeep(now) }
    }

    pub fn read_is_due(&self, now: Moment) -> bool {
        self.repair.read_due().is_some_and(|due| due <= now)
    }

    /// Whether the catalog has changed, and its next read is waiting for the budget.
    pub fn is_behind(&self, now: Moment) -> bool {
        self.repair.is_behind(now)
    }

    /// A service has changed in the catalog.
    pub fn catalog_changed(&mut self, now: Moment) {
        if self.gates.awaits_catalog(now) { self.repair.read_at_once() } else { self.repair.read_soon() }
    }

    /// Whether a pod's readiness gate waits for the next change in the catalog.
    pub fn gate_is_urgent(&self, now: Moment) -> bool {
        self.gates.is_urgent(now)
    }

    /// See [`Gates::report`].
    pub fn report_gates(
        &mut self,
        pods: &Pods,
        conditions: &mut Vec<Condition>,
        now: Moment,
    ) -> GateConditions {
        self.gates.report(pods, conditions, &self.policy, now)
    }

    /// The node itself has changed in the catalog, or our credentials have. That concerns every service.
    pub fn node_changed(&mut self) {
        self.repair.read_despite_budget();
    }

    /// Whether the read that began at `began` needs the members, and a probe of the agent's gossip.
    pub fn extra_reads_needed(
        &self,
        agent: &Agent,
        entry: &Result<CatalogNode>,
        began: Moment,
    ) -> (bool, bool) {
        (self.repair.is_in_doubt(agent, entry), self.repair.membership.needs_probe(agent, entry, began))
    }

    pub fn members_are_due(&self, now: Moment) -> bool {
        self.repair.membership.members_due() <= now
    }

    /// The routine look at the members, which costs the servers nothing.
    pub fn saw_members(&mut self, agent: &Agent, members: Result<Members>, now: Moment) {
        let membership = &mut self.repair.membership;
        let before = membership.members().map(<[_]>::len);
        membership.saw_members(members, agent, now);
        if membership.members().map(<[_]>::len) != before {
            self.repair.read_soon();
        }
    }

    pub fn plan_repairs(
        &mut self,
        agent: &Agent,
        pods: &Pods,
        on_agent: &Registrations,
        read: ClusterRead,
        now: Moment,
    ) -> Vec<Step> {
        let (agent_needs_sync, wanted) = (self.services.retries.has_dropped_write(), self.services.wanted());
        let sources = WantedServices {
            // An agent that hangs up can load no more until it has synced, so waiting for that would never end.
            complete: self.services.plan.is_complete || agent_needs_sync && self.services.plan.is_fully_read,
            wanted: wanted.iter().map(|wanted| (wanted.id.as_str(), wanted)).collect(),
            serving: &pods.serving().filter(|_| agent_needs_sync).collect(),
            agent_needs_sync,
        };
        let cx = &mut Context { now, policy: &self.policy, persisted: &self.persisted, rng: &mut self.rng };
        let steps = self.repair.plan(cx, agent, on_agent, &sources, read);
        self.repair.entry.iter().for_each(|entry| self.gates.saw_catalog(entry, agent, on_agent));
        // An observer has registered nothing, so nothing is missing, and it proves nothing for a later, real run.
        if !self.policy.observe {
            let look_again = self.missing.look(wanted, self.repair.visible_entry(), now);
            look_again.inspect(|at| self.repair.read_by(*at));
            self.persisted.was_ready =
                self.persisted.was_ready || self.awaited(now).is_none() && self.brake().is_empty();
        }
        // A restart that has worked is no part of a loop, so the next such fault need not wait.
        if self.repair.membership.is_sound() && self.entry().is_some_and(|entry| entry.is_sound(agent)) {
            self.persisted.restarts.clear();
        }
        steps
    }

    /// Takes in how a step went. Returns whether the steps after it may still be taken.
    pub fn record(&mut self, step: &Step, error: Option<&ConsulError>, now: Moment) -> bool {
        let (Step { action, reason, .. }, kind) = (step, error.map(|error| error.kind));
        if matches!(kind, Some(ErrorKind::Forbidden | ErrorKind::Conflict)) {
            self.persisted.uncount_attempt(action);
        }
        match reason {
            Some(_) => self.repair.record(action, error, now, &mut self.rng),
            None => self.services.record(action, error, now, &mut self.rng),
        }
        if error.is_none() && matches!(action, Action::SyncAgent(_)) {
            self.services.retries = Default::default();
        }
        if let (Action::CopyToCatalog { id, .. }, None) = (action, error)
            && self.was_deleted_from_catalog(id)
        {
            self.sync_conflict.note_put_back(id, now);
        }
        // A registration that fails changes nothing in the catalog, and is missing there all the same.
        let is_unreported = action.registers() && !self.missing.has(action.target());
        match kind {
            _ if matches!(action, Action::KeepAlive(_)) => {}
            Some(ErrorKind::Dropped) => self.repair.read_despite_budget(),
            _ if is_unreported || kind.is_none() => self.repair.read_soon(),
            _ => {}
        }
        kind.is_none_or(|kind| !kind.is_general() && !action.is_precondition())
    }

    /// Whether a Kubernetes Service's passing instance is missing from an entry that is otherwise sound.
    fn was_deleted_from_catalog(&self, id: &str) -> bool {
        let is_it = |one: &Wanted| {
            one.id == id && one.source == Source::KubernetesService && one.health == Health::Passing
        };
        let mut entry = self.agent().zip(self.entry()).into_iter();
        entry.any(|(agent, entry)| entry.is_sound(agent) && !entry.registrations.services.contains_key(id))
            && self.wanted().iter().any(is_it)
    }

    /// How long until the next pass, if nothing happens before.
    pub fn rest(&mut self, on_agent: &Registrations, now: Moment) -> Duration {
        let rest = times(REST_PER_SERVICE, on_agent.services.len());
        let longest = jitter(rest.clamp(PASS_EVERY, secs(60)), &mut self.rng);
        let due = [
            self.repair.read_due(),
            self.services.retries.next_due(),
            self.services.plan.findings.next_look,
            self.gates.next_look(now),
            Some(self.ready_by).filter(|at| *at > now),
        ];
        let due = due.into_iter().flatten().min();
        due.map_or(longest, |at| at.saturating_sub(now).clamp(millis(10), longest))
    }

    /// Whether first Ready need not wait for this service any longer.
    fn is_listed(&self, wanted: &Wanted) -> bool {
        !wanted.awaited || self.services.refused.contains(&wanted.id) || self.repair.catalog_has(&wanted.id)
    }

    fn awaited(&self, now: Moment) -> Option<Awaited> {
        let services = match self.wanted().iter().all(|wanted| self.is_listed(wanted)) {
            false => Progress::Missing,
            true if self.services.is_applied => Progress::Done,
            true => Progress::Settling,
        };
        let (node, views) = (self.repair.node_proof(self.agent()), &self.services.plan.findings.views);
        readiness::awaited(Evidence { node, views, services, is_overdue: now >= self.ready_by }, &self.policy)
    }

    /// What keeps a new pod from turning Ready, with no timeout.
    fn brake(&self) -> Vec<Condition> {
        if self.persisted.was_ready || self.policy.accept_loss { Vec::new() } else { self.services.brake() }
    }

    /// Lets an overdue pod turn Ready if only the mesh's controller can help it. Takes the pod's conditions.
    pub fn yield_to_controller(&mut self, conditions: &[Condition], now: Moment) -> bool {
        let services::Sources { observed, mesh } = &self.services.sources;
        let may_yield =
            !self.persisted.was_ready && mesh.is_some() && now >= self.ready_by && self.brake().is_empty();
        let yields = may_yield && {
            let wanted = self.wanted().iter().partition(|wanted| self.is_listed(wanted));
            readiness::yields_to_controller(conditions, wanted, observed.journal.as_deref(), &self.policy)
        };
        self.persisted.was_ready |= yields;
        yields
    }

    /// Returns the `conditions` that the watchers have found, together with the planner's own.
    pub fn conditions(&self, mut conditions: Vec<Condition>, pods: &Pods, now: Moment) -> Vec<Condition> {
        conditions.splice(..0, services::pods_conditions(pods));
        if pods.own == OwnPod::Deleted {
            conditions.push(Condition::new(Reason::Leaving, "this pod is being deleted"));
        } else if self.agent().is_some_and(|agent| agent.leaving) {
            conditions.push(Condition::new(Reason::Leaving, "the agent is leaving the cluster"));
        }
        conditions.extend(self.repair.conditions().chain(self.services.retries.conditions()));
        conditions
            .extend(self.services.plan.findings.conditions.iter().chain(&self.missing.condition).cloned());
        conditions.extend(self.cannot_stay().into_iter().chain(self.sync_conflict.condition(now)));
        let brake = self.brake();
        let awaited = match self.persisted.was_ready {
            false if !brake.is_empty() => None,
            false => self.awaited(now).or((!self.policy.observe).then_some(Awaited::NextRead)),
            true => (pods.list.by_key.is_none() && pods.list.error.is_none())
                .then_some(Awaited::Source(Source::Annotation)),
        };
        conditions.extend(brake);
        conditions
            .extend(awaited.map(|awaited| awaited.condition(now >= self.ready_by && !self.policy.observe)));
        conditions.iter_mut().for_each(|condition| hints::adapt(condition, &self.policy));
        conditions
    }

    /// The catalog's entry, if it shows this agent alive and has every service that Consul takes.
    pub fn whole_entry(&self) -> Option<&CatalogNode> {
        let (agent, entry) = self.agent().zip(self.entry()).filter(|_| self.services.is_applied)?;
        let is_there = |one: &Wanted| {
            entry.registrations.services.contains_key(&one.id) || self.services.refused.contains(&one.id)
        };
        (entry.is_sound(agent) && self.wanted().iter().all(is_there)).then_some(entry)
    }

    /// Whether a source is unread for longer than a start takes, so that [`Self::whole_entry`] comes late.
    pub fn lacks_a_source(&self) -> bool {
        let Plan { is_complete, findings, .. } = &self.services.plan;
        !is_complete && (findings.views.lacks_permission() || self.persisted.was_ready)
    }

    pub fn agent(&self) -> Option<&Agent> {
        self.agent.as_ref()
    }

    /// Why `--leave with-node` cannot work with this agent, if it cannot.
    pub fn cannot_stay(&self) -> Option<Condition> {
        leave::cannot_stay(self.agent()?, self.policy.stays_at?)
    }

    pub fn has_duplicate(&self) -> bool {
        self.repair.is_contested()
    }

    pub fn wanted(&self) -> &[Wanted] {
        self.services.wanted()
    }

    /// The same as [`Self::entry`], but `None` if our token may not see the node.
    pub fn visible_entry(&self) -> Option<&CatalogNode> {
        self.repair.visible_entry()
    }

    /// The node's catalog entry at the last read of the cluster, if that read worked.
    pub fn entry(&self) -> Option<&CatalogNode> {
        self.repair.entry.as_ref()
    }
}
