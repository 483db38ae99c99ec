//! Joins the decisions of the running sidecar, and remembers what they need from one pass to the next.
//!
//! A pass calls [`Planner::plan_services`], then [`Planner::plan_repairs`] when a read of the cluster is due, and
//! tells [`Planner::record`] how each step went.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::brake::{self, Dropped, served_name_of};
use super::missing::Missing;
use super::policy::Policy;
use super::readiness::FirstReady;
use super::renewal::Renewal;
use super::repair::catalog::Sources;
use super::repair::context::Context;
use super::repair::{ClusterRead, Repair};
use super::retries::Retries;
use super::scope::{Part, REST_PER_SERVICE, Scope};
use super::services::journaled::JournalView;
use super::services::mesh::view::PendingLookups;
use super::services::mesh::{self, Mesh};
use super::services::source::{SiblingLookups, SourcePlan};
use super::services::{self, OptionalSources};
use super::{hints, leave};
use crate::model::consul::{
    Agent, CONTROLLER, CatalogNode, ConsulError, ErrorKind, Members, POD_MARK, Registrations, Result,
};
use crate::model::kubernetes::{OwnPod, Pods};
use crate::model::{Action, Condition, LeftOut, PersistedState, Reason, Restart, Step, Wanted};
use crate::util::clock::{Moment, jitter, millis, secs, times};

/// Events only make the next pass sooner. Beyond 400 services the passes are further apart.
const PASS_EVERY: Duration = secs(10);
/// A third of the checks' TTL.
const KEEP_ALIVE_EVERY: Duration = secs(4 * 3600);

pub struct Planner {
    policy: Policy,
    persisted: PersistedState,
    rng: fastrand::Rng,
    first_ready: FirstReady,
    agent: Option<Agent>,
    /// Brought up to date before each plan.
    pub optional: OptionalSources,
    /// The last plan of the sources, without its steps.
    sources: SourcePlan,
    retries: Retries,
    pub renewal: Renewal,
    kept_alive: BTreeMap<String, Moment>,
    repair: Repair,
    missing: Missing,
    pub scope: Scope,
}

impl Planner {
    pub fn new(policy: Policy, persisted: PersistedState, now: Moment, rng: fastrand::Rng) -> Self {
        Self {
            first_ready: FirstReady {
                deadline: now + policy.ready_timeout,
                observe: policy.observe,
                accept_loss: policy.accept_loss,
                ..FirstReady::default()
            },
            optional: OptionalSources::default(),
            policy,
            persisted,
            rng,
            agent: None,
            sources: SourcePlan::default(),
            retries: Retries::default(),
            renewal: Renewal::default(),
            kept_alive: BTreeMap::new(),
            repair: Repair::default(),
            missing: Missing::default(),
            scope: Scope::default(),
        }
    }

    /// The agent has been away, so it may be another process now.
    pub fn agent_restarted(&mut self) {
        self.retries = Retries::default();
        self.kept_alive.clear();
        self.optional.mesh.iter_mut().for_each(Mesh::agent_restarted);
        self.repair.agent_restarted();
        self.missing = Missing::default();
        self.scope.widen();
    }

    /// Starts a pass. Returns whether it may go on: once a leave is near, a write would undo it.
    pub fn saw_agent(&mut self, agent: &Agent, pods: &Pods, now: Moment) -> bool {
        if self.agent.replace(agent.clone()).is_some_and(|earlier| !earlier.is(agent)) {
            self.repair = Repair::default();
            self.agent_restarted();
        }
        self.optional.agent_can_refuse_redirects = agent.can_refuse_redirects();
        self.repair.membership.saw_agent(agent, now);
        !agent.leaving && pods.own != OwnPod::Deleted
    }

    /// The plan for an agent that holds nothing, and the registrations from pods that it may start with.
    pub fn plan_for_empty_agent(&mut self, pods: &Pods, now: Moment) -> (SourcePlan, Vec<Action>) {
        // Only the agent could be asked, and a pod that it would rule out has never been in the mesh.
        self.optional.mesh.iter_mut().for_each(|mesh| mesh.view.has_gateway_mode = Some(true));
        let mut plan = services::plan(pods, &Registrations::default(), &self.policy, &mut self.optional, now);
        // Without the journal, maintenance modes are unknown.
        let Some(view) = self.optional.journal.as_ref().filter(|view| view.complete) else {
            return (plan, Vec::new());
        };
        // A file gets past the agent's ACLs, so a name that was never served must ask through its API.
        let is_served = |one: &&Wanted| {
            one.source == mesh::SOURCE
                || !self.policy.keeps_registrations
                || view.served.contains(&served_name_of(one))
        };
        let served = BTreeSet::from_iter(plan.wanted.iter().filter(is_served).map(|one| one.id.clone()));
        let actions = std::mem::take(&mut plan.steps).into_iter().map(|step| step.action);
        (plan, actions.filter(|action| served.contains(action.target())).collect())
    }

    /// An agent has loaded the files. `has_our_token` says that they carry no other token of ours than the present.
    pub fn note_loaded(&mut self, has_our_token: bool) {
        self.persisted.has_loaded = true;
        // Our own services are still registered again, since only that shows whether the token may.
        self.persisted.token.take_if(|former| has_our_token && !self.renewal.is_in_use(*former));
    }

    /// The token that the last pod's registrations carry.
    pub fn inherit_token(&mut self, token: Option<Uuid>) {
        self.persisted.token = self.persisted.token.or(token);
    }

    /// The part of the node that has changed, if a look at that will do for now.
    pub fn changed_part(&mut self, pods: &Pods, now: Moment) -> Option<Part> {
        let is_steady = self.persisted.was_ready
            && self.sources.complete
            && !(self.policy.observe || self.repair.must_yield || self.renewal.is_pending(&self.persisted))
            && self.sources.conditions.iter().all(|condition| condition.reason != Reason::LimitExceeded);
        let mut part = self.scope.part(pods, &self.optional, now).filter(|_| is_steady)?;
        // What the pods ask for shows in the plan for an empty agent.
        for wanted in self.plan_within(&part, &Registrations::default(), None, now).wanted {
            self.scope.note(wanted.pod.as_deref().unwrap_or_default(), &wanted.id);
            part.ids.insert(wanted.id);
        }
        Some(part)
    }

    /// `on_agent` and `journal` have the part's services alone. What has failed is left to the whole passes.
    pub fn plan_part(
        &mut self,
        part: &Part,
        on_agent: &Registrations,
        journal: Option<Arc<JournalView>>,
        now: Moment,
    ) -> Vec<Step> {
        let mut plan = self.plan_within(part, on_agent, journal, now);
        // A bridge may be written before the next whole pass.
        self.sources.wanted.retain(|wanted| !part.ids.contains(&wanted.id));
        self.sources.wanted.append(&mut plan.wanted);
        self.sources.lookups.pods_to_check.append(&mut plan.lookups.pods_to_check);
        self.sources.lookups.gateway_mode |= plan.lookups.gateway_mode;
        for (service, ids) in plan.sibling_lookups {
            self.sources.sibling_lookups.entry(service).or_default().extend(ids);
        }
        // The maintenance mode that a registration must be followed by is not in sight here.
        let has_maintenance =
            self.optional.journal.as_ref().is_some_and(|view| !view.checks_to_restore.is_empty());
        let registers = plan.steps.iter().any(|step| step.action.registers(step.action.target()));
        if has_maintenance && registers || on_agent.excess > 0 {
            self.scope.widen();
            return Vec::new();
        }
        plan.steps.retain(|step| !self.retries.has_failed(&step.action));
        plan.steps
    }

    fn plan_within(
        &mut self,
        part: &Part,
        on_agent: &Registrations,
        journal: Option<Arc<JournalView>>,
        now: Moment,
    ) -> SourcePlan {
        let whole = std::mem::replace(&mut self.optional.journal, journal);
        self.optional.is_partial = true;
        let plan = services::plan(&part.pods, on_agent, &self.policy, &mut self.optional, now);
        self.optional.journal = whole;
        plan
    }

    pub fn plan_services(&mut self, pods: &Pods, on_agent: &Registrations, now: Moment) -> Vec<Step> {
        self.scope.begin_whole(pods, &self.optional, on_agent, now);
        self.optional.is_partial = false;
        self.renewal.forget_all_but(on_agent);
        self.optional.renewed =
            self.renewal.progress(&self.persisted).filter(|_| !self.policy.observe).cloned();
        self.sources = SourcePlan::default(); // so that there are never two in memory
        self.sources = services::plan(pods, on_agent, &self.policy, &mut self.optional, now);
        // Until the agent has loaded its files, what it lacks is not dead.
        self.sources.complete &=
            !self.sources.is_full && self.optional.journal.as_ref().is_none_or(|view| !view.needs_reload);
        let (mut steps, unchanged) = (std::mem::take(&mut self.sources.steps), self.sources.unchanged.take());
        let is_done = |steps: &[Step]| {
            self.sources.complete && steps.iter().all(|step| self.retries.is_refused(&step.action))
        };
        if let Some(unchanged) = unchanged {
            // A ghost that is registered again would pass to the pod that has its address now.
            if let Some(view) = &self.optional.journal {
                self.renewal.inherited.retain(|one| view.judged && view.ended.iter().all(|e| e.id != one.id));
            }
            let carried =
                self.sources.wanted.iter().filter(|one| one.source == JournalView::SOURCE && one.vouched_for);
            let carried = carried
                .filter(|one| one.awaited)
                .map(|one| Action::Vet { id: one.id.clone(), name: one.name.clone() });
            steps.extend(self.renewal.plan(unchanged, carried, is_done(&steps), &mut self.persisted));
        }
        let applied = is_done(&steps) || self.sources.complete && self.policy.observe;
        if applied != std::mem::replace(&mut self.first_ready.applied, applied)
            || self.repair.has_unseen_drift(on_agent)
            || !self.missing.is_current(&self.sources.wanted)
        {
            self.repair.read_soon();
        }
        let refused = steps.iter().map(|step| &step.action).filter(|action| self.retries.is_refused(action));
        self.first_ready.refused = refused.map(|action| action.target().into()).collect();
        let admitted = self.retries.admit(if self.repair.must_yield { Vec::new() } else { steps }, now);
        // With a journal the brake decides, since it knows whether anything is lost. A Service need not have asked.
        self.first_ready.all_forbidden = !self.policy.keeps_registrations
            && !self.policy.accept_loss
            && self
                .retries
                .forbidden()
                .any(|action| matches!(action, Action::Register(of) if !of.meta.contains_key(POD_MARK)))
            && !self.sources.wanted.iter().any(|w| on_agent.services.contains_key(&w.id));
        admitted
    }

    /// Checks to renew when there is nothing else to do. The first renewal also makes the agent save a
    /// check's status, without which it would come back critical after a crash.
    pub fn plan_upkeep(&mut self, now: Moment) -> Vec<Step> {
        if self.policy.observe || self.repair.must_yield || self.read_is_due(now) {
            return Vec::new();
        }
        self.kept_alive.retain(|_, until| now < *until);
        let due = self.sources.keep_alive.iter().filter(|id| !self.kept_alive.contains_key(*id));
        due.map(|id| Step::new(Action::KeepAlive(id.clone()), "its TTL must not lapse")).collect()
    }

    pub fn read_is_due(&self, now: Moment) -> bool {
        self.repair.read_due().is_some_and(|due| due <= now)
    }

    pub fn catalog_changed(&mut self) {
        self.repair.read_soon();
    }

    /// A change that concerns every service, and so waits for no budget.
    pub fn node_changed(&mut self) {
        self.catalog_changed();
        self.scope.widen();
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
        let agent_needs_sync = self.retries.has_dropped_write();
        let sources = Sources {
            complete: self.sources.complete,
            wanted: self.sources.wanted.iter().map(|wanted| (wanted.id.as_str(), wanted)).collect(),
            serving: &pods.serving().filter(|_| agent_needs_sync).collect(),
            agent_needs_sync,
        };
        let cx = &mut Context { now, policy: &self.policy, persisted: &self.persisted, rng: &mut self.rng };
        let steps = self.repair.plan(cx, agent, on_agent, &sources, read);
        if !self.policy.observe {
            let look_again = self.missing.look(&self.sources.wanted, self.repair.visible_entry(), now);
            look_again.inspect(|at| self.repair.read_by(*at));
        }
        // A restart that has worked is no part of a loop, so the next such fault need not wait.
        if self.repair.membership.is_sound() && self.entry().is_some_and(|entry| entry.is_sound(agent)) {
            self.persisted.restarts.clear();
        }
        // An observer has registered nothing, so what it sees proves nothing for a later, real run.
        if !self.persisted.was_ready
            && !self.policy.observe
            && self.awaited_proof(now).is_none()
            && self.brake().is_empty()
        {
            self.persisted.was_ready = true;
        }
        steps
    }

    /// Call before a step is taken, and then save [`Self::persisted`].
    pub fn count_attempt(&mut self, step: &Step, now: Moment) {
        self.persisted.count_attempt(&step.action, now);
    }

    /// Returns whether the steps after this one may still be taken.
    pub fn record(&mut self, step: &Step, error: Option<&ConsulError>, now: Moment) -> bool {
        let goes_on = error.is_none_or(|error| !error.kind.is_general() && !step.action.is_precondition());
        if let Action::KeepAlive(id) = &step.action {
            self.kept_alive
                .insert(id.clone(), now + if error.is_none() { KEEP_ALIVE_EVERY } else { secs(60) });
            return goes_on;
        }
        if error.is_some_and(|error| matches!(error.kind, ErrorKind::Forbidden | ErrorKind::Conflict)) {
            self.persisted.uncount_attempt(&step.action);
        }
        match step.reason {
            Some(_) => self.repair.record(&step.action, error, now, &mut self.rng),
            // A pod that flaps would look like a write that does not hold.
            None if self.optional.is_partial && error.is_none() => {}
            None => self.retries.record(&step.action, error, now, &mut self.rng),
        }
        match (error, &step.action) {
            (Some(_), _) => self.scope.widen(),
            (None, Action::SyncAgent(_)) => self.retries = Retries::default(),
            (None, Action::Register(_) | Action::Renew(_) | Action::Vet { .. }) => {
                self.renewal.registered(step.action.target())
            }
            _ => {}
        }
        // A registration that fails changes nothing in the catalog, and is missing there all the same.
        let is_unreported =
            step.action.registers(step.action.target()) && !self.missing.has(step.action.target());
        if is_unreported || error.is_none_or(|error| error.kind == ErrorKind::Dropped) {
            self.repair.read_soon();
        }
        goes_on
    }

    /// How long until the next pass, if nothing happens before.
    pub fn rest(&mut self, on_agent: &Registrations, now: Moment) -> Duration {
        let rest = times(REST_PER_SERVICE, on_agent.services.len());
        let longest = jitter(rest.clamp(PASS_EVERY, secs(60)), &mut self.rng);
        let deadline = Some(self.first_ready.deadline).filter(|at| *at > now);
        let due = [self.repair.read_due(), self.retries.next_due(), self.sources.next_look, deadline];
        let due = due.into_iter().flatten().min();
        let rest = due.map_or(longest, |at| at.saturating_sub(now).clamp(millis(10), longest));
        self.scope.rest_until(now + rest);
        rest
    }

    fn awaited_proof(&self, now: Moment) -> Option<&'static str> {
        self.first_ready.awaited(self.agent.as_ref(), &self.repair, &self.sources, &self.optional, now)
    }

    /// What keeps a new pod from turning Ready, with no timeout.
    fn brake(&self) -> Vec<Condition> {
        let is_off = self.persisted.was_ready || self.policy.accept_loss;
        let Some(view) = self.optional.journal.as_ref().filter(|_| !is_off) else { return Vec::new() };
        let adds =
            |action: &&Action| action.registers(action.target()) || matches!(action, Action::Vet { .. });
        let forbidden: BTreeSet<_> = self.retries.forbidden().filter(adds).map(Action::target).collect();
        let refused =
            self.sources.wanted.iter().filter(|one| one.awaited && forbidden.contains(one.id.as_str()));
        let refused = refused.map(|one| Dropped { setting: Dropped::TOKEN, name: served_name_of(one) });
        brake::conditions(&Vec::from_iter(refused.chain(self.sources.dropped.iter().cloned())), &view.served)
    }

    /// The names for the journal to note, if they are known. A new pod forgets none until it is Ready.
    pub fn served(&self, on_agent: &Registrations) -> Option<BTreeSet<String>> {
        let view = self.optional.journal.as_ref().filter(|_| self.sources.complete)?;
        let inherited = view.served.iter().filter(|_| !self.persisted.was_ready).cloned();
        // The controller restores its services once the next pod is Ready, so holding that pod would cause the loss.
        let is_ours = |one: &&Wanted| {
            on_agent.services.get(&one.id).is_some_and(|service| service.mark("managed-by") != CONTROLLER)
        };
        let held = self.sources.wanted.iter().filter(is_ours).map(served_name_of);
        Some(held.chain(self.sources.served_notes.iter().cloned()).chain(inherited).collect())
    }

    /// Adds the planner's own to the `conditions` that the watchers have found.
    pub fn conditions(&mut self, mut conditions: Vec<Condition>, pods: &Pods, now: Moment) -> Vec<Condition> {
        conditions.splice(..0, services::conditions(pods));
        if pods.own == OwnPod::Deleted {
            conditions.push(Condition::new(Reason::Leaving, "this pod is being deleted"));
        } else if self.agent.as_ref().is_some_and(|agent| agent.leaving) {
            conditions.push(Condition::new(Reason::Leaving, "the agent is leaving the cluster"));
        }
        conditions.extend(self.repair.conditions().chain(self.retries.conditions()));
        conditions.extend(self.sources.conditions.iter().chain(&self.missing.condition).cloned());
        conditions.extend(self.misfit());
        let brake = self.brake();
        let is_braked = !brake.is_empty();
        conditions.extend(brake);
        let Self { first_ready, repair, sources, optional, .. } = &*self;
        self.persisted.was_ready = self.persisted.was_ready
            || !is_braked && first_ready.yields_to_controller(&conditions, repair, sources, optional, now);
        let awaited = match self.persisted.was_ready {
            false if is_braked => None,
            false if self.policy.observe => self.awaited_proof(now),
            false => self.awaited_proof(now).or(Some("the next look at the catalog")),
            true => (pods.list.by_key.is_none() && pods.list.error.is_none())
                .then_some("the list of this node's pods"),
        };
        conditions.extend(awaited.map(|what| self.first_ready.condition(what, now)));
        conditions.iter_mut().for_each(|condition| hints::adapt(condition, &self.policy));
        conditions
    }

    pub fn persisted(&self) -> &PersistedState {
        &self.persisted
    }

    /// The catalog's entry, if it shows this agent alive and has every service that Consul takes.
    pub fn whole_entry(&self) -> Option<&CatalogNode> {
        let (agent, entry) = self.agent.as_ref().zip(self.entry()).filter(|_| self.first_ready.applied)?;
        let is_there = |one: &Wanted| {
            entry.registrations.services.contains_key(&one.id) || self.first_ready.refused.contains(&one.id)
        };
        (entry.is_sound(agent) && self.sources.wanted.iter().all(is_there)).then_some(entry)
    }

    /// For longer than a start takes, so that [`Self::whole_entry`] comes later than the services did.
    pub fn lacks_a_source(&self) -> bool {
        !self.sources.complete && (self.sources.lacks_permission || self.persisted.was_ready)
    }

    pub fn restart(&mut self) -> &mut Option<Restart> {
        &mut self.persisted.restart
    }

    pub fn agent(&self) -> Option<&Agent> {
        self.agent.as_ref()
    }

    /// Why `--leave with-node` cannot work with this agent.
    pub fn misfit(&self) -> Option<Condition> {
        leave::misfit(self.agent.as_ref()?, self.policy.stays_at?)
    }

    pub fn has_duplicate(&self) -> bool {
        self.repair.is_contested()
    }

    pub fn lookups(&self) -> &PendingLookups {
        &self.sources.lookups
    }

    pub fn sibling_lookups(&self) -> &SiblingLookups {
        &self.sources.sibling_lookups
    }

    pub fn wanted(&self) -> &[Wanted] {
        &self.sources.wanted
    }

    pub fn left_out(&self) -> &[LeftOut] {
        &self.sources.left_out
    }

    pub fn visible_entry(&self) -> Option<&CatalogNode> {
        self.repair.visible_entry()
    }

    /// From the last read of the cluster, if that could read it.
    pub fn entry(&self) -> Option<&CatalogNode> {
        self.repair.entry.as_ref()
    }
}
