//! The source of services that applications register by themselves. The `journal` room has judged them. Pure.

pub mod view;

use std::time::Duration;

use self::view::{Ended, PodStage, Withheld, WithheldCause};
use super::inputs::{Inputs, Trust};
use super::table::{Body, Ending, Held, Intent, Proof, Table};
use crate::model::{Condition, Reason, Severity};
use crate::plan::brake::{Dropped, Setting, served_name_of};
use crate::util::clock::secs;
use crate::util::text::{escape_control, excerpt};

pub const FROM_THE_JOURNAL: &str = "the journal has it, and the agent is new";
/// Applications that have waited for the agent all register as it starts, often under the IDs that they had. A
/// deregistration has no condition, and could queue behind such a registration. So what is hidden stays this long.
const RUSH: Duration = secs(10);

pub fn desire(inputs: &Inputs, table: &mut Table) {
    let Some(view) = &inputs.observed.journal else { return find_by_address(inputs, table) };
    for (pod, id) in view.of_gated_pods.iter().filter_map(|(uid, id)| Some((inputs.pods.get(uid)?, id))) {
        table.findings.need(pod, id);
    }
    let has = |id: &str| inputs.on_agent.services.contains_key(id);
    table.findings.conditions.extend(view.withheld.iter().map(|one| withheld(one, has(&one.id))));
    table.findings.dropped.extend(view.dropped.iter().cloned());
    for wanted in view.to_restore.iter().filter(|wanted| !has(&wanted.id)) {
        table.findings.wanted.push(wanted.clone());
        table.entry(&wanted.id).intent = Intent::Restore(FROM_THE_JOURNAL);
    }
    for (id, _) in view.checks_to_restore.iter().filter(|(_, service)| service.is_empty() || has(service)) {
        table.entry(id).intent = Intent::Restore(FROM_THE_JOURNAL);
    }
    let is_lost =
        |check: &&String| inputs.trust == Trust::Full && !inputs.on_agent.checks.contains_key(*check);
    for check in view.damaged_checks.iter().filter(is_lost) {
        table.entry(&format!("_check:{check}")).intent = Intent::Restore("its file is damaged");
    }
    for wanted in view.kept.iter().filter(|wanted| wanted.awaited || has(&wanted.id)) {
        // The last agent took this very registration, so no tenant's edit is behind the refusal.
        if !has(&wanted.id) && inputs.trust == Trust::Full && !view.needs_reload {
            table.findings.dropped.push(Dropped { name: served_name_of(wanted), setting: Setting::Consul });
        }
        if wanted.awaited && wanted.vouched_for && inputs.observed.renewal.is_due_for(&wanted.id) {
            table.entry(&wanted.id).intent =
                Intent::Present(Body::Carried(wanted.name.clone()), Held::OldToken);
        }
        table.findings.wanted.push(wanted.clone());
    }
    view.ended.iter().filter(|ended| has(&ended.id)).for_each(|ended| follow(ended, inputs, table));
}

/// Where the agent's files are not read, only its address ties a service to a pod that waits at its readiness gate.
fn find_by_address(inputs: &Inputs, table: &mut Table) {
    for pod in inputs.pods.values().filter(|pod| pod.shut_gate.is_some()) {
        for (id, service) in inputs.on_agent.services.iter().filter(|(_, service)| !service.is_managed()) {
            let is_on_node =
                service.port.try_into().is_ok_and(|port| pod.answers_on_node(&service.address, port));
            if is_on_node || pod.answers_to(&service.address) {
                table.findings.need(pod, id);
            }
        }
    }
}

/// Hiding needs no further read and can be undone, so a service that is to be removed is hidden too.
fn follow(ended: &Ended, inputs: &Inputs, table: &mut Table) {
    let (Ended { id, why, stage, may_return, .. }, following) = (ended, inputs.policy.following);
    let may_go = ended.is_certain && !may_return;
    let is_hidden = following.follow_pods && ended.may_hide;
    if is_hidden {
        let removal = (may_go && *stage != PodStage::Gone).then_some(Proof::OwnerHasEnded);
        table.entry(id).ending =
            Some(Ending { why: why.clone(), serves: *stage == PodStage::Serving, removal });
    }
    if ended.is_ghost && !(is_hidden && *may_return) {
        table.report(
            Condition::new(Reason::Ghost, format!("{} is registered, but {why}", shown(id))).about(id),
        );
    }
    let goes = match following.follow_pods {
        _ if ended.has_lost_parent => true,
        true => *stage == PodStage::Gone,
        false => ended.is_ghost && following.prune_ghosts,
    };
    if goes && may_go {
        match inputs.observed.agent_since.map(|since| since + RUSH) {
            Some(over) if is_hidden && inputs.now < over => table.look_again(over),
            _ => table.entry(id).intent = Intent::Remove { why: why.clone(), proof: Proof::OwnerHasEnded },
        }
    }
}

fn withheld(Withheld { id, why, cause }: &Withheld, is_on_agent: bool) -> Condition {
    let (fate, severity) = match (is_on_agent, cause) {
        (true, _) => ("would not come back after a rollout", Severity::Warning),
        (false, WithheldCause::PodEnded) => ("is not restored", Severity::Info),
        (false, _) => ("is not restored", Severity::Critical),
    };
    let hint = match cause {
        WithheldCause::PodEnded => {
            Some("None: it is dropped from the journal unless a pod comes to serve it.")
        }
        WithheldCause::TooMany => Some("Register fewer services on this node."),
        WithheldCause::Denied(denial) => denial.hint(),
        WithheldCause::Definition => None,
    };
    Condition::new(Reason::Withheld, format!("{} {fate}: {why}", shown(id)))
        .about(id)
        .rated(severity)
        .next(hint)
}

/// Escaped first, so that `web` and `web\n` do not look alike.
fn shown(id: &str) -> String {
    excerpt(&escape_control(id), 200)
}
