//! The source of services that applications register by themselves. The `journal` room has judged them. Pure.

use std::collections::BTreeSet;

use super::inputs::{Inputs, Trust};
use super::table::{Body, Ending, Held, Intent, Proof, Table};
use crate::model::{Condition, Denial, ExitNote, Reason, Severity, Wanted};
use crate::plan::brake::{Dropped, Setting, served_name_of};
use crate::util::text::{escape_control, excerpt};

pub const FROM_THE_JOURNAL: &str = "the journal has it, and the agent is new";

/// What a pass needs to know of the agent's files and the journal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JournalView {
    /// Files, journal and pods are all known, so nothing more can turn up to restore.
    pub complete: bool,
    /// What the agent holds has been judged, though perhaps by a pod list that is not current.
    pub judged: bool,
    pub lacks_permission: bool,
    /// The services that only the journal has, and that may come back.
    pub to_restore: Vec<Wanted>,
    /// The same for maintenance modes and other loose checks, each with its service. The empty one is the node.
    pub checks_to_restore: Vec<(String, String)>,
    /// The IDs of the checks whose files cannot be read.
    pub damaged_checks: Vec<String>,
    /// Files have been added since the agent loaded them.
    pub needs_reload: bool,
    /// The services that have a file, and live.
    pub kept: Vec<Wanted>,
    pub withheld: Vec<Withheld>,
    pub ended: Vec<Ended>,
    pub dropped: Vec<Dropped>,
    /// The names that the node was last serving.
    pub served: BTreeSet<String>,
    /// From the last client pod that turned Ready.
    pub farewell: Option<ExitNote>,
}

/// A service that does not come back, or that the agent holds and that would not.
#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    pub id: String,
    pub why: String,
    pub cause: WithheldCause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WithheldCause {
    /// The service's pod has ended, so nothing is lost.
    PodEnded,
    /// The node has as many self-registered services as the sidecar follows.
    TooMany,
    Denied(Denial),
    /// The journal does not carry such a registration.
    Definition,
}

/// A service that is on the agent, and whose pod is terminating or gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    pub id: String,
    pub why: String,
    pub stage: PodStage,
    /// Its address outlives its pod, and the next pod may yet come to serve it.
    pub may_return: bool,
    /// No pod that we have yet to hear of can have registered it, as far as our pod list shows.
    pub is_certain: bool,
    /// It has been gone for long enough to be reported.
    pub is_ghost: bool,
    /// It has not been registered again since its pod went.
    pub may_hide: bool,
    /// It is a sidecar proxy, and Consul would have removed it with its service.
    pub has_lost_parent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodStage {
    /// Terminating, and still Ready.
    Serving,
    /// Terminating, and not Ready.
    Stopping,
    Gone,
}

pub fn desire(inputs: &Inputs, table: &mut Table) {
    let Some(view) = &inputs.observed.journal else { return };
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
        table.entry(id).intent = Intent::Remove { why: why.clone(), proof: Proof::OwnerHasEnded };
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
