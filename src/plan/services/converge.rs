//! Turns the table into writes. This is the only place that plans a write of a service to the agent. Pure.

#[cfg(test)]
mod tests;

use super::ending::{self, SiblingLookups};
use super::inputs::{Inputs, Trust};
use super::mesh::member::kubernetes_check;
use super::table::{Body, Entry, Findings, Held, Intent, Proof, Readiness, Table};
use crate::model::consul::{Health, Registrations, TtlCheck, readiness_check};
use crate::model::{Action, Step};

#[derive(Debug, Default)]
pub struct Plan {
    /// Most urgent first.
    pub steps: Vec<Step>,
    /// Our TTL checks that are right as they are, and must not lapse.
    pub keep_alive: Vec<String>,
    pub sibling_lookups: SiblingLookups,
    /// Some service still carries a token that we no longer use.
    pub has_old_token: bool,
    /// Every source and the agent have been read in full.
    pub is_fully_read: bool,
    /// The table lacks nothing either, so whatever is not wanted is dead.
    pub is_complete: bool,
    pub findings: Findings,
}

pub fn converge(Table { entries, findings, .. }: Table, inputs: &Inputs) -> Plan {
    let is_fully_read = inputs.trust == Trust::Full && findings.views.first_unread().is_none();
    let is_complete = is_fully_read && !findings.is_partial;
    let mut plan = Plan { is_fully_read, is_complete, findings, ..Plan::default() };
    // Callers gain nothing by these, so they go last.
    let mut renewals = Vec::new();
    for (id, entry) in &entries {
        let steps = steps_for(id, entry, inputs.on_agent, inputs.trust);
        let has_own_check = matches!(entry.readiness, Some(Readiness::Own(..)));
        plan.keep_alive.extend((has_own_check && steps.is_empty()).then(|| readiness_check(id)));
        let has_old_token = matches!(entry.intent, Intent::Present(_, Held::OldToken));
        plan.has_old_token |= has_old_token;
        for step in steps {
            let is_renewal = has_old_token && !matches!(step.action, Action::SetHealth { .. });
            if is_renewal { &mut renewals } else { &mut plan.steps }.push(step);
        }
        let Some((ending, service)) = entry.ending.as_ref().zip(inputs.on_agent.services.get(id)) else {
            continue;
        };
        if ending.serves {
            plan.sibling_lookups.entry(service.name.clone()).or_default().insert(id.clone());
        }
        let Some((mark, hidden_for)) = ending::hide(id, ending, &entries, inputs) else { continue };
        plan.steps.extend(mark);
        plan.steps
            .extend(ending.removal.as_ref().zip(hidden_for).map(|(proof, why)| remove(id, proof, &why)));
    }
    plan.steps.extend(ending::unhide(&entries, inputs));
    plan.keep_alive.retain(|check| inputs.on_agent.checks.contains_key(check));
    plan.steps.sort_by_key(|step| urgency(&step.action));
    plan.steps.append(&mut renewals);
    plan
}

/// The next writes for one entry, ordered so that no address passes before its pod is Ready.
fn steps_for(id: &str, entry: &Entry, on_agent: &Registrations, trust: Trust) -> Vec<Step> {
    let health = entry.readiness.as_ref().and_then(|readiness| follow_pod(id, readiness, on_agent));
    let fails =
        matches!(health, Some(Step { action: Action::SetHealth { status: Health::Critical, .. }, .. }));
    let steps = match &entry.intent {
        Intent::Keep => [health, None],
        Intent::Present(body, held) => match held {
            Held::OfDeadPod => [health, Some(register(id, body, held))],
            // Registering again keeps the check's status, so the new address would pass.
            Held::Outdated if fails => [health, None],
            // Callers then wait for one write, and not for two.
            Held::OldToken if health.is_some() => [health, None],
            _ => return vec![register(id, body, held)],
        },
        Intent::Remove { why, proof } => match (trust, &entry.readiness) {
            (Trust::Full, _) => [health, Some(remove(id, proof, why))],
            // A token that sees too little removes nothing, but a dead address must not pass.
            (Trust::Filtered, Some(Readiness::Retired)) => {
                [set_health(readiness_check(id), Health::Critical, || why.clone(), why, on_agent), None]
            }
            _ => [health, None],
        },
        Intent::Restore(why) => [Some(Step::new(Action::Restore(id.into()), *why)), None],
    };
    let drop_check =
        |check: &String| Step::new(Action::DropCheck(check.clone()), "no annotation asks for it");
    steps.into_iter().flatten().chain(entry.surplus_checks.iter().map(drop_check)).collect()
}

fn register(id: &str, body: &Body, held: &Held) -> Step {
    let why = match held {
        Held::Absent => "the agent lacks it",
        Held::Unfinished => "its check is missing",
        Held::OfDeadPod => "a dead pod has its ID",
        Held::Outdated => "its pod has changed",
        Held::OldToken => "our token has changed",
    };
    let action = match body {
        Body::Own(registration) => Action::Register(registration.clone()),
        Body::StandIn { definition, replaces, check } => Action::FillIn {
            definition: definition.clone(),
            replaces: replaces.clone(),
            check: check.clone(),
        },
        Body::AsSaved(definition) => Action::Renew(definition.clone()),
        Body::Carried(name) => Action::Vet { id: id.into(), name: name.clone() },
    };
    Step::new(action, why)
}

fn remove(id: &str, proof: &Proof, why: &str) -> Step {
    let action = match proof {
        Proof::None => Action::Deregister { id: id.into(), of: None },
        Proof::PodIsGone(pod) => Action::Deregister { id: id.into(), of: Some(pod.clone()) },
        Proof::OwnerHasEnded => Action::Prune(id.into()),
    };
    Step::new(action, why)
}

/// The write that makes a service's readiness check agree with its pod, if it does not.
pub fn follow_pod(id: &str, readiness: &Readiness, on_agent: &Registrations) -> Option<Step> {
    match readiness {
        Readiness::Own(pod, status) => {
            let (state, why) = match status {
                Health::Passing => ("Ready", "its pod is Ready"),
                _ if pod.terminating => ("terminating", "its pod is terminating"),
                _ => ("not Ready", "its pod is not Ready"),
            };
            set_health(readiness_check(id), *status, || format!("Pod {} is {state}", pod.name), why, on_agent)
        }
        Readiness::Retired => None,
        Readiness::Mesh(pod, status) => match kubernetes_check(pod, id, *status) {
            TtlCheck { id, output, .. } if on_agent.checks.contains_key(&id) => {
                let why = if *status == Health::Passing {
                    "its pod is Ready"
                } else {
                    "its pod is not Ready, or gone"
                };
                set_health(id, *status, || output, why, on_agent)
            }
            check => Some(Step::new(Action::AddCheck(check), "its service lacks it")),
        },
    }
}

fn set_health(
    id: String,
    status: Health,
    output: impl FnOnce() -> String,
    why: &str,
    on_agent: &Registrations,
) -> Option<Step> {
    let differs = on_agent.checks.get(&id)?.status != status;
    differs.then(|| Step::new(Action::SetHealth { id, status, output: output() }, why))
}

/// What stops traffic to a dead address goes before what adds an address.
fn urgency(action: &Action) -> u8 {
    match action {
        Action::SetHealth { status: Health::Critical, .. } | Action::MarkEnding(_) | Action::SetHidden(_) => {
            0
        }
        Action::Deregister { .. } | Action::Prune(_) => 1,
        // A stand-in with no check is a proxy. Registering it needs a server, and must hold up nothing else.
        Action::FillIn { check: None, .. } => 3,
        _ => 2,
    }
}
