//! Remembers, from one pass to the next, the last plan of the services and how its steps have fared. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::brake::{self, Dropped, Setting, served_name_of};
use super::policy::Policy;
use super::retries::Retries;
use super::services::Sources;
use super::services::converge::Plan;
use crate::model::consul::{CONTROLLER, ConsulError, POD_MARK, Registrations};
use crate::model::kubernetes::Pods;
use crate::model::{Action, Condition, PersistedState, Source, Step, View, Wanted};
use crate::util::clock::{Moment, secs};

/// A third of the checks' TTL.
const KEEP_ALIVE_EVERY: Duration = secs(4 * 3600);

#[derive(Default)]
pub struct ServicePlanner {
    pub sources: Sources,
    /// The last plan, without its steps.
    pub plan: Plan,
    pub retries: Retries,
    /// The last plan was complete, and had no step but those that Consul refuses.
    pub is_applied: bool,
    /// The IDs of the services whose steps Consul refuses.
    pub refused: BTreeSet<String>,
    /// When each TTL check is next renewed.
    kept_alive: BTreeMap<String, Moment>,
}

impl ServicePlanner {
    pub fn agent_restarted(&mut self) {
        (self.retries, self.kept_alive) = Default::default();
        self.sources.mesh.iter_mut().for_each(|mesh| mesh.agent_restarted());
    }

    /// Returns every step of a new plan. Once no service carries a former token, `persisted` gets the present one.
    pub fn plan(
        &mut self,
        pods: &Pods,
        on_agent: &Registrations,
        policy: &Policy,
        persisted: &mut PersistedState,
        now: Moment,
    ) -> Vec<Step> {
        let renewal = &mut self.sources.observed.renewal;
        renewal.is_pending =
            (persisted.token != renewal.token || !renewal.interrupted.is_empty()) && !policy.observe;
        renewal.done.retain(|id| on_agent.services.contains_key(id));
        self.plan = Plan::default(); // so that there are never two in memory
        self.plan = self.sources.plan(pods, on_agent, policy, now);
        let steps = std::mem::take(&mut self.plan.steps);

        let refused = Vec::from_iter(steps.iter().filter(|step| self.retries.is_refused(&step.action)));
        self.is_applied = self.plan.is_complete && (refused.len() == steps.len() || policy.observe);
        self.refused = refused.iter().map(|step| step.action.target().into()).collect();
        let renewal = &mut self.sources.observed.renewal;
        renewal.inherited = Vec::new();
        if renewal.is_pending && self.is_applied && !self.plan.has_old_token {
            persisted.token = renewal.token;
            (renewal.done, renewal.interrupted, renewal.is_pending) = Default::default();
        }
        steps
    }

    /// Returns the steps that are not waiting to be retried.
    pub fn admit(
        &mut self,
        steps: Vec<Step>,
        on_agent: &Registrations,
        policy: &Policy,
        now: Moment,
    ) -> Vec<Step> {
        let admitted = self.retries.admit(steps, now);
        // If Consul forbids every annotated pod, the fault is the token's and not one pod's. Where registrations
        // are kept the brake decides, since it knows whether anything is lost.
        let is_annotated =
            |action: &Action| matches!(action, Action::Register(of) if !of.meta.contains_key(POD_MARK));
        if !(policy.keeps_registrations || policy.accept_loss)
            && self.retries.forbidden().any(is_annotated)
            && !self.wanted().iter().any(|wanted| on_agent.services.contains_key(&wanted.id))
        {
            self.plan.findings.views.note(Source::Annotation, View::Restricted);
        }
        admitted
    }

    /// Returns the plan for an agent that holds nothing, and the registrations that may be written as its files.
    pub fn plan_for_empty_agent(&mut self, pods: &Pods, policy: &Policy, now: Moment) -> (Plan, Vec<Action>) {
        // Only the agent could be asked, and a pod that it would rule out has never been in the mesh.
        self.sources.mesh.iter_mut().for_each(|mesh| mesh.view.has_gateway_mode = Some(true));
        let mut plan = self.sources.plan(pods, &Registrations::default(), policy, now);
        // Without the journal, maintenance modes are unknown.
        let Some(view) = self.sources.observed.journal.as_ref().filter(|view| view.complete) else {
            return (plan, Vec::new());
        };
        // A file gets past the agent's ACLs, so a name that was never served must ask through the agent's API.
        let is_served = |one: &&Wanted| {
            one.source == Source::Mesh
                || !policy.keeps_registrations
                || view.served.contains(&served_name_of(one))
        };
        let served =
            BTreeSet::from_iter(plan.findings.wanted.iter().filter(is_served).map(|one| one.id.clone()));
        let actions = std::mem::take(&mut plan.steps).into_iter().map(|step| step.action);
        (plan, actions.filter(|action| served.contains(action.target())).collect())
    }

    /// The TTL checks that are due to be renewed. The first renewal also makes the agent save a check's status,
    /// without which the check would come back critical after a crash.
    pub fn plan_upkeep(&mut self, now: Moment) -> Vec<Step> {
        self.kept_alive.retain(|_, until| now < *until);
        let due = self.plan.keep_alive.iter().filter(|id| !self.kept_alive.contains_key(*id));
        due.map(|id| Step::new(Action::KeepAlive(id.clone()), "its TTL must not lapse")).collect()
    }

    pub fn record(
        &mut self,
        action: &Action,
        error: Option<&ConsulError>,
        now: Moment,
        rng: &mut fastrand::Rng,
    ) {
        if let Action::KeepAlive(id) = action {
            let pause = if error.is_none() { KEEP_ALIVE_EVERY } else { secs(60) };
            self.kept_alive.insert(id.clone(), now + pause);
            return;
        }
        self.retries.record(action, error, now, rng);
        if error.is_none() && matches!(action, Action::Register(_) | Action::Renew(_) | Action::Vet { .. }) {
            self.sources.observed.renewal.done.insert(action.target().into());
        }
    }

    pub fn wanted(&self) -> &[Wanted] {
        &self.plan.findings.wanted
    }

    /// The conditions for services that the last pod was serving, and that our settings or our token drop.
    pub fn brake(&self) -> Vec<Condition> {
        let Some(view) = &self.sources.observed.journal else { return Vec::new() };
        let adds = |action: &&Action| action.registers() || matches!(action, Action::Vet { .. });
        let forbidden: BTreeSet<_> = self.retries.forbidden().filter(adds).map(Action::target).collect();
        let refused = self.wanted().iter().filter(|one| one.awaited && forbidden.contains(one.id.as_str()));
        let refused = refused.map(|one| Dropped { setting: Setting::Token, name: served_name_of(one) });
        brake::conditions(
            &Vec::from_iter(refused.chain(self.plan.findings.dropped.iter().cloned())),
            &view.served,
        )
    }

    /// The names for the next pod's brake, if they are known. A new pod forgets none until it has been Ready.
    pub fn served(&self, on_agent: &Registrations, was_ready: bool) -> Option<BTreeSet<String>> {
        let view = self.sources.observed.journal.as_ref().filter(|_| self.plan.is_complete)?;
        let inherited = view.served.iter().filter(|_| !was_ready).cloned();
        // The controller restores its services once the next pod is Ready, so holding that pod would cause the loss.
        let is_ours = |one: &&Wanted| {
            on_agent.services.get(&one.id).is_some_and(|service| service.mark("managed-by") != CONTROLLER)
        };
        let held = self.wanted().iter().filter(is_ours).map(served_name_of);
        Some(held.chain(self.plan.findings.served_notes.iter().cloned()).chain(inherited).collect())
    }
}
