//! Applications' own registrations: restores what the journal has and the agent lacks, and reports ghosts. Pure.

use std::sync::Arc;

use super::source::{Inputs, SourcePlan};
use crate::model::consul::{Definition, Health, Service, maintenance_check};
use crate::model::{Action, Condition, GonePod, Reason, Step, Wanted};
use crate::util::text::excerpt;

/// What a pass needs to know of the journal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JournalView {
    /// Journal, data directory and pods are all known, so nothing more can turn up to restore.
    pub complete: bool,
    pub lacks_permission: bool,
    /// A parent comes before its sidecar proxy.
    pub to_restore: Vec<ToRestore>,
    pub maintenance: Vec<SavedMaintenance>,
    pub kept: Vec<Kept>,
    /// By ID, with the cause.
    pub withheld: Vec<(String, String)>,
    pub ghosts: Vec<Ghost>,
}

impl JournalView {
    pub const SOURCE: &str = "journal";
}

/// A service that this agent has never held, and that may come back.
#[derive(Clone, Debug, PartialEq)]
pub struct ToRestore {
    pub wanted: Wanted,
    pub definition: Arc<Definition>,
    pub checks: Vec<String>,
    pub is_proxy: bool,
}

/// A maintenance mode that this agent has never held. The empty service is the node.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedMaintenance {
    pub service: String,
    pub reason: String,
}

/// A service that is on the agent and in the journal.
#[derive(Clone, Debug, PartialEq)]
pub struct Kept {
    pub id: String,
    pub pod: Option<String>,
    pub restored: bool,
}

/// A service that is on the agent, and has outlived its pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Ghost {
    pub id: String,
    pub why: String,
    /// If the pod list lacks its pod.
    pub pod: Option<GonePod>,
}

/// Runs after the other sources, whose services may have been in maintenance too.
pub fn plan(view: &JournalView, prune_ghosts: bool, inputs: &Inputs, plan: &mut SourcePlan) {
    let on_agent = inputs.on_agent;
    for (id, why) in view.withheld.iter().filter(|(id, _)| !on_agent.services.contains_key(id)) {
        plan.conditions.push(withheld(id, why));
    }
    for ToRestore { wanted, definition, checks, is_proxy } in &view.to_restore {
        // A registration that the agent broke off leaves the service in its memory, without checks or a file.
        let present = on_agent.services.get(&wanted.id);
        let is_unfinished = |service: &Service| {
            (&service.name, &service.address) == (&wanted.name, &wanted.address)
                && !checks.iter().all(|id| on_agent.checks.contains_key(id))
        };
        if !present.is_none_or(is_unfinished) || plan.wanted.iter().any(|other| other.id == wanted.id) {
            continue;
        }
        // Registering would take the check away from the service that has it.
        if checks.iter().any(|id| on_agent.checks.get(id).is_some_and(|check| check.service_id != wanted.id))
        {
            plan.conditions.push(withheld(&wanted.id, "the ID of one of its checks is in use"));
            continue;
        }
        plan.wanted.push(wanted.clone());
        plan.proxies.extend(is_proxy.then(|| wanted.id.clone()));
        let replaces = present.map(|service| service.address.clone());
        let action = Action::Restore { definition: definition.clone(), replaces };
        plan.steps.push(Step::new(action, "the journal has it, and the agent is new"));
    }
    for SavedMaintenance { service, reason } in &view.maintenance {
        let is_there = service.is_empty() || on_agent.services.contains_key(service);
        let registration = plan.steps.iter().position(|step| step.action.registers(service));
        if let Some(position) = registration.map(|position| position + 1).or(is_there.then_some(0))
            && !on_agent.checks.contains_key(&maintenance_check(service))
        {
            let action = Action::EnterMaintenance { id: service.clone(), reason: reason.clone() };
            plan.steps
                .insert(position, Step::new(action, "it was in maintenance before the agent was replaced"));
        }
    }
    for Kept { id, pod, restored } in &view.kept {
        plan.wanted.extend(on_agent.services.get(id).map(|service| Wanted {
            id: id.clone(),
            name: service.name.clone(),
            source: JournalView::SOURCE,
            pod: pod.clone(),
            address: service.address.clone(),
            port: service.port,
            health: Health::Passing,
            awaited: *restored,
            vouched_for: false,
        }));
    }
    for Ghost { id, why, pod } in view.ghosts.iter().filter(|ghost| on_agent.services.contains_key(&ghost.id))
    {
        let message = format!("{} is registered, but {why}", excerpt(id, 200));
        plan.conditions.push(Condition::new(Reason::Ghost, message).about(id));
        if prune_ghosts && inputs.may_delete {
            plan.steps.push(Step::new(Action::Deregister { id: id.clone(), of: pod.clone() }, why));
        }
    }
}

fn withheld(id: &str, why: &str) -> Condition {
    Condition::new(Reason::Withheld, format!("{} is not restored: {why}", excerpt(id, 200))).about(id)
}
