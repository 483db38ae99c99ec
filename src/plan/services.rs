//! Where services come from. Each source compares what it wants with what the agent holds. Pure.

mod annotated;
mod annotations;
mod ending;
pub mod endpoints;
mod instance;
pub mod journaled;
pub mod mesh;
mod options;
pub mod owned;
#[cfg(test)]
mod properties;
pub mod source;
mod syntax;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::endpoints::settings::ServiceSettings;
use self::journaled::JournalView;
use self::mesh::Mesh;
use self::source::{Inputs, Siblings, SourcePlan};
use super::policy::Policy;
use crate::model::consul::{
    Health, MAX_CHECKS, MAX_SERVICES, NODE_MAINTENANCE, READ_SERVICES, Registrations, forbidden,
};
use crate::model::kubernetes::{Node, OwnPod, Pods, Services};
use crate::model::{Action, Condition, Reason, Step};
use crate::util::clock::Moment;

/// The sources that are off by default, as last seen.
#[derive(Default)]
pub struct OptionalSources {
    pub journal: Option<Arc<JournalView>>,
    /// After a change of token, the services that have it. The others go into [`SourcePlan::unchanged`].
    pub renewed: Option<BTreeSet<String>>,
    pub agent_can_refuse_redirects: bool,
    /// Only some of the pods and of the agent's services are given, so nothing about the others may be forgotten.
    pub is_partial: bool,
    pub mesh: Option<Mesh>,
    pub endpoints: Option<ServiceSettings>,
    pub services: Services,
    pub siblings: Siblings,
    pub node: Option<Arc<Node>>,
    /// The Node is needed, and Kubernetes does not let us read it.
    pub node_is_forbidden: bool,
}

impl OptionalSources {
    /// What an incomplete plan is waiting for.
    pub fn awaited(&self) -> Option<&'static str> {
        let journal = self.journal.as_ref().is_some_and(|view| !view.complete);
        let has_services = self.mesh.is_some() || self.endpoints.is_some();
        journal
            .then_some("this node's pods and journal")
            .or(has_services.then_some("this node's pods and their Services"))
    }
}

/// What is wrong with the sources themselves. It needs no agent, so it is known while that is down.
pub fn conditions(pods: &Pods) -> Vec<Condition> {
    let mut conditions: Vec<_> = pods.list.error.iter().map(|error| error.condition()).collect();
    if let OwnPod::Missing(own) = &pods.own {
        let message = format!("the pods of --node-name do not include our own, {own}; that list is not used");
        conditions.push(Condition::new(Reason::WrongNode, message));
    }
    conditions
}

pub fn plan(
    pods: &Pods,
    on_agent: &Registrations,
    policy: &Policy,
    optional: &mut OptionalSources,
    now: Moment,
) -> SourcePlan {
    let mut plan = SourcePlan {
        complete: pods.is_complete(),
        lacks_permission: optional.node_is_forbidden
            || pods.list.error.as_ref().is_some_and(|error| error.is_forbidden()),
        ..SourcePlan::default()
    };
    if on_agent.filtered {
        plan.conditions.push(forbidden(READ_SERVICES, "ACLs hide some of them, so nothing is removed"));
    }
    if on_agent.excess > 0 {
        let message = format!(
            "{} of the agent's services and checks are past the limits ({MAX_SERVICES} services, {MAX_CHECKS} \
             checks, 512 KiB for each), so other writers' services are not mended in the catalog",
            on_agent.excess
        );
        plan.conditions.push(Condition::new(Reason::LimitExceeded, message).about("agent"));
    }
    if on_agent.checks.contains_key(NODE_MAINTENANCE) {
        let message = "the node is in maintenance mode, so none of its services gets traffic";
        plan.conditions.push(Condition::new(Reason::NodeMaintenance, message));
    }
    if let Some(by_uid) = pods.list.by_key.as_ref().filter(|_| pods.is_this_nodes()) {
        let inputs = Inputs {
            pods: by_uid,
            on_agent,
            managed: on_agent.services.values().filter(|service| service.is_managed()).count(),
            renewed: optional.renewed.as_ref(),
            services: &optional.services,
            siblings: &optional.siblings,
            node: optional.node.as_deref(),
            policy,
            agent_can_refuse_redirects: optional.agent_can_refuse_redirects,
            may_delete: plan.complete && !on_agent.filtered,
            is_current: pods.is_complete(),
            now,
        };
        plan.unchanged = optional.renewed.as_ref().map(|_| Vec::new());
        let mut desired = owned::Desired::default();
        annotated::desire(&inputs, &mut desired, &mut plan);
        if let Some(settings) = &optional.endpoints {
            endpoints::desire(settings, &inputs, &mut desired, &mut plan);
        }
        owned::plan(desired, &inputs, &mut plan);
        if let Some(mesh) = &mut optional.mesh {
            mesh.plan(&inputs, optional.is_partial, &mut plan);
        }
        if let Some(view) = &optional.journal {
            journaled::plan(view, &inputs, &mut plan);
            endpoints::dropped(optional.endpoints.as_ref(), &view.served, &inputs, &mut plan);
        }
        ending::plan(optional.journal.as_ref().is_none_or(|view| view.judged), &inputs, &mut plan);
    }
    if let Some(view) = &optional.journal {
        plan.steps.extend(
            view.needs_reload
                .then(|| Step::new(Action::Restore(String::new()), "the agent has yet to load some files")),
        );
        plan.complete &= view.complete;
        plan.lacks_permission |= view.lacks_permission;
    }
    plan.knows_all_wanted = plan.complete;
    plan.complete &= !on_agent.filtered;
    plan.wanted.shrink_to_fit();
    plan.steps.sort_by_key(|step| urgency(&step.action, &plan.proxies));
    plan
}

/// What stops traffic to a dead address goes before what adds an address.
fn urgency(action: &Action, proxies: &BTreeSet<String>) -> u8 {
    match action {
        Action::SetHealth { status: Health::Critical, .. } | Action::MarkEnding(_) | Action::SetHidden(_) => {
            0
        }
        Action::Deregister { .. } | Action::Prune(_) => 1,
        _ if proxies.contains(action.target()) => 3,
        _ => 2,
    }
}
