//! Applications' own registrations: carries out what the journal has judged. Pure.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::source::{Ending, Inputs, SourcePlan};
use crate::model::consul::{Definition, Health, Service, maintenance_check};
use crate::model::{Action, Condition, Farewell, Reason, Severity, Step, Wanted};
use crate::plan::brake::Dropped;
use crate::util::clock::{Moment, secs};
use crate::util::text::{escape_control, excerpt};

/// What a pass needs to know of the journal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JournalView {
    /// Journal, data directory and pods are all known, so nothing more can turn up to restore.
    pub complete: bool,
    /// What the agent holds has been judged, though perhaps by a pod list that is not current.
    pub judged: bool,
    pub lacks_permission: bool,
    /// A parent comes before its sidecar proxy.
    pub to_restore: Vec<ToRestore>,
    pub maintenance: Vec<SavedMaintenance>,
    pub kept: Vec<Kept>,
    pub withheld: Vec<Withheld>,
    pub ended: Vec<Ended>,
    pub checks: Vec<CheckToRegister>,
    pub dropped: Vec<Dropped>,
    /// The names that the node was serving when the journal was last saved.
    pub served: BTreeSet<String>,
    /// From the last client pod that turned Ready.
    pub farewell: Option<Farewell>,
}

impl JournalView {
    pub const SOURCE: &str = "journal";

    /// The services on the agent that need something else done than they did.
    pub fn news_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a String> {
        let ended = |view: &'a Self| {
            BTreeSet::from_iter(
                view.ended
                    .iter()
                    .map(|e| (&e.id, e.stage, e.may_return, e.is_certain, e.is_ghost, e.may_hide)),
            )
        };
        let checks = |view: &'a Self| {
            BTreeSet::from_iter(
                view.checks.iter().filter(|one| one.need != CheckNeed::Hurry).map(|one| &one.service),
            )
        };
        (&ended(self) ^ &ended(earlier))
            .into_iter()
            .map(|(id, ..)| id)
            .chain(&checks(self) - &checks(earlier))
    }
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
    pub has_role: bool,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodStage {
    /// Terminating, and still Ready.
    Serving,
    /// Terminating, and not Ready.
    Stopping,
    Gone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckToRegister {
    pub service: String,
    pub check: Arc<Definition>,
    pub need: CheckNeed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckNeed {
    /// It has been hurried, and has run.
    OwnInterval,
    /// The agent has lost it with its file.
    PutBack,
    /// It is critical, which says nothing if the agent has just started.
    Hurry,
}

/// The checks that the agent's last start has left critical without running them. Each is hurried once.
#[derive(Default)]
pub enum Rechecks {
    #[default]
    None,
    Due,
    Pending {
        checks: BTreeSet<String>,
        until: Moment,
    },
}

impl Rechecks {
    const GIVE_UP_AFTER: Duration = secs(60);

    fn update(&mut self, view: &JournalView, now: Moment) {
        let critical = view.checks.iter().filter(|one| one.need == CheckNeed::Hurry);
        let critical = critical.map(|one| one.check.id.clone());
        match self {
            Self::Due if view.judged => {
                *self = Self::Pending { checks: critical.collect(), until: now + Self::GIVE_UP_AFTER }
            }
            Self::Pending { until, .. } if now >= *until => *self = Self::None,
            Self::Pending { checks, .. } => *checks = critical.filter(|id| checks.contains(id)).collect(),
            _ => {}
        }
    }

    fn has(&self, id: &str) -> bool {
        matches!(self, Self::Pending { checks, .. } if checks.contains(id))
    }
}

/// Runs after the other sources, whose services may have been in maintenance too.
pub fn plan(view: &JournalView, rechecks: &mut Rechecks, inputs: &Inputs, plan: &mut SourcePlan) {
    let has = |id: &str| inputs.on_agent.services.contains_key(id);
    plan.conditions.extend(view.withheld.iter().map(|one| withheld(one, has(&one.id))));
    plan.dropped.extend(view.dropped.iter().cloned());
    restore(view, inputs, plan);
    keep(view, inputs, plan);
    follow(view, inputs, plan);

    rechecks.update(view, inputs.now);
    for CheckToRegister { service, check, need } in view.checks.iter().filter(|one| has(&one.service)) {
        let why = match need {
            CheckNeed::OwnInterval => "it has run, and gets its own interval back",
            CheckNeed::PutBack if !inputs.on_agent.checks.contains_key(&check.id) => "its file is damaged",
            CheckNeed::Hurry if rechecks.has(&check.id) => "the agent has restarted, and has yet to run it",
            _ => continue,
        };
        plan.steps
            .push(Step::new(Action::RegisterCheck { service: service.clone(), check: check.clone() }, why));
    }
}

fn restore(view: &JournalView, inputs: &Inputs, plan: &mut SourcePlan) {
    let on_agent = inputs.on_agent;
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
            let lost = Withheld {
                id: wanted.id.clone(),
                why: "the ID of one of its checks is in use".into(),
                is_dead: false,
            };
            plan.conditions
                .push(withheld(&lost, false).next("Give the checks of the two services IDs that differ."));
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
}

fn keep(view: &JournalView, inputs: &Inputs, plan: &mut SourcePlan) {
    for Kept { id, pod, restored, has_role } in &view.kept {
        plan.wanted.extend(inputs.on_agent.services.get(id).map(|service| Wanted {
            service: None,
            id: id.clone(),
            name: service.name.clone(),
            source: JournalView::SOURCE,
            pod: pod.clone(),
            address: service.address.clone(),
            port: service.port,
            health: Health::Passing,
            awaited: *restored,
            vouched_for: false,
            has_role: *has_role,
        }));
    }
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
