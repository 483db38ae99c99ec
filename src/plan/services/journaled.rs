//! Applications' own registrations: carries out what the journal has judged. Pure.

use std::collections::BTreeSet;

use super::source::{Ending, Inputs, SourcePlan};
use crate::model::{Action, Condition, Farewell, Reason, Severity, Step, Wanted};
use crate::plan::brake::{Dropped, served_name_of};
use crate::util::text::{escape_control, excerpt};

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
    pub farewell: Option<Farewell>,
}

impl JournalView {
    pub const SOURCE: &str = "journal";

    /// The services on the agent that need something else done than they did.
    pub fn news_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a String> {
        let ended = |view: &'a Self| {
            let gist = |e: &'a Ended| (&e.id, e.stage, e.may_return, e.is_certain, e.is_ghost, e.may_hide);
            BTreeSet::from_iter(view.ended.iter().map(gist))
        };
        (&ended(self) ^ &ended(earlier)).into_iter().map(|(id, ..)| id)
    }
}

/// A service that does not come back, or that the agent holds and that would not.
#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    pub id: String,
    pub why: String,
    /// Its pod has ended, so nothing is lost.
    pub is_dead: bool,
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

/// Runs after the other sources.
pub fn plan(view: &JournalView, inputs: &Inputs, plan: &mut SourcePlan) {
    let has = |id: &str| inputs.on_agent.services.contains_key(id);
    plan.conditions.extend(view.withheld.iter().map(|one| withheld(one, has(&one.id))));
    plan.dropped.extend(view.dropped.iter().cloned());
    for wanted in view.to_restore.iter().filter(|wanted| !has(&wanted.id)) {
        plan.wanted.push(wanted.clone());
        plan.steps
            .push(Step::new(Action::Restore(wanted.id.clone()), "the journal has it, and the agent is new"));
    }
    for (id, _) in view.checks_to_restore.iter().filter(|(_, service)| service.is_empty() || has(service)) {
        plan.steps.push(Step::new(Action::Restore(id.clone()), "the journal has it, and the agent is new"));
    }
    for id in
        view.damaged_checks.iter().filter(|id| inputs.may_delete && !inputs.on_agent.checks.contains_key(*id))
    {
        plan.steps.push(Step::new(Action::Restore(id.clone()), "its file is damaged"));
    }
    for wanted in view.kept.iter().filter(|wanted| wanted.awaited || has(&wanted.id)) {
        // The last agent took this very registration, so no tenant's edit is behind the refusal.
        if !has(&wanted.id) && inputs.may_delete && !view.needs_reload {
            plan.dropped.push(Dropped { name: served_name_of(wanted), setting: Dropped::CONSUL });
        }
        plan.wanted.push(wanted.clone());
    }
    follow(view, inputs, plan);
}

/// Hiding needs no further read and can be undone, so a service that is to go is hidden too.
fn follow(view: &JournalView, inputs: &Inputs, plan: &mut SourcePlan) {
    let following = inputs.policy.following;
    for ended in view.ended.iter().filter(|ended| inputs.on_agent.services.contains_key(&ended.id)) {
        let Ended { id, why, stage, may_return, .. } = ended;
        let removal = (ended.is_certain && !may_return).then(|| Action::Prune(id.clone()));
        let is_hidden = following.follow_pods && ended.may_hide;
        if is_hidden {
            let removal = removal.clone().filter(|_| *stage != PodStage::Gone);
            let serves = *stage == PodStage::Serving;
            plan.endings.insert(id.clone(), Ending { why: why.clone(), serves, removal });
        }
        if ended.is_ghost && !(is_hidden && *may_return) {
            let message = format!("{} is registered, but {why}", shown(id));
            plan.conditions.push(Condition::new(Reason::Ghost, message).about(id));
        }
        let goes = match following.follow_pods {
            _ if ended.has_lost_parent => true,
            true => *stage == PodStage::Gone,
            false => ended.is_ghost && following.prune_ghosts,
        };
        plan.steps
            .extend(removal.filter(|_| goes && inputs.may_delete).map(|removal| Step::new(removal, why)));
    }
}

/// The end of [`Withheld::why`], if the application is not at fault.
pub const TOO_MANY: &str = "self-registered services";

fn withheld(Withheld { id, why, is_dead }: &Withheld, is_on_agent: bool) -> Condition {
    let fate = if is_on_agent { "would not come back after a rollout" } else { "is not restored" };
    let condition =
        Condition::new(Reason::Withheld, format!("{} {fate}: {why}", shown(id))).about(id).because_of_allow();
    match (is_on_agent, is_dead) {
        (false, true) => condition
            .rated(Severity::Info)
            .next("None: it is dropped from the journal unless a pod comes to serve it."),
        (false, false) if why.ends_with(TOO_MANY) => {
            condition.rated(Severity::Critical).next("Register fewer services on this node.")
        }
        (false, false) => condition.rated(Severity::Critical),
        (true, _) => condition,
    }
}

/// Escaped first, so that `web` and `web\n` do not look alike.
fn shown(id: &str) -> String {
    excerpt(&escape_control(id), 200)
}
