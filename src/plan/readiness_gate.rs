//! Which pods' readiness gates may open, and why the others wait. Pure.
//!
//! Each pass judges a waiting pod by the agent, which costs the servers nothing. Once its services pass there, a
//! read of the catalog decides.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::policy::Policy;
use super::repair::has_service;
use super::services::table::{Findings, Needs};
use crate::model::consul::{Agent, CatalogNode, Health, Registrations};
use crate::model::kubernetes::{KubeCondition, Pod, Pods, READINESS_GATE, Truth};
use crate::model::{Condition, Reason, Severity, Source, Step, Subject};
use crate::util::clock::{Moment, secs};
use crate::util::text::{escape_control, excerpt, quoted};

/// Most gates open sooner, and then cost one write.
const EXPLAIN_AFTER: Duration = secs(1);
const REPORT_AFTER: Duration = secs(5);
/// A pod that waits for ever must not lift the limits on reading the catalog for ever.
const URGENT_FOR: Duration = secs(300);
const MAX_MESSAGE: usize = 500;

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    ContainersNotReady,
    AgentUnread,
    SourceUnread(Source),
    /// A source cannot register all that the pod asks for. The text is that source's.
    Obstructed(String),
    NoService,
    NotOnAgent(String),
    Failing {
        id: String,
        check: String,
    },
    /// These services pass on the agent.
    NotInCatalog(Vec<String>),
    Open,
}

struct Wait {
    stage: Stage,
    /// When the pod was first seen, or its containers last turned ready or unready.
    since: Moment,
}

/// The pods whose gates are shut, by UID.
#[derive(Default)]
pub struct Gates(BTreeMap<String, Wait>);

/// What each waiting pod's condition should say, by UID.
pub type GateConditions = BTreeMap<String, KubeCondition>;

fn waiting(pods: &Pods) -> impl Iterator<Item = &Pod> {
    pods.live().filter(|pod| pod.shut_gate.is_some() && !pod.terminating)
}

impl Gates {
    fn follow(&mut self, pods: &Pods, now: Moment) {
        let mut earlier = std::mem::take(&mut self.0);
        for pod in waiting(pods) {
            let wait = earlier
                .remove(&pod.uid)
                .filter(|wait| (wait.stage != Stage::ContainersNotReady) == pod.ready);
            let stage = if pod.ready { Stage::AgentUnread } else { Stage::ContainersNotReady };
            self.0.insert(pod.uid.clone(), wait.unwrap_or(Wait { stage, since: now }));
        }
    }

    /// Takes a new plan. Returns whether some pod has just come to lack only the catalog's word.
    pub fn saw_agent(
        &mut self,
        pods: &Pods,
        on_agent: &Registrations,
        (findings, steps): (&Findings, &[Step]),
        now: Moment,
    ) -> bool {
        self.follow(pods, now);
        let (pending, mut needs_read) =
            (BTreeSet::from_iter(steps.iter().map(|step| step.action.target())), false);
        for (uid, wait) in self.0.iter_mut().filter(|(_, wait)| wait.stage != Stage::ContainersNotReady) {
            let stage = match findings.views.first_unread() {
                Some(source) => Stage::SourceUnread(source),
                None => findings
                    .gated
                    .get(uid)
                    .map_or(Stage::NoService, |needs| by_agent(needs, on_agent, &pending)),
            };
            let passes = matches!(stage, Stage::NotInCatalog(_));
            if !(passes && wait.stage == Stage::Open) {
                needs_read |= passes && wait.stage != stage;
                wait.stage = stage;
            }
        }
        needs_read
    }

    /// `entry` has been read after `on_agent`.
    pub fn saw_catalog(&mut self, entry: &CatalogNode, agent: &Agent, on_agent: &Registrations) {
        let listed = &entry.registrations;
        // The agent syncs a service's checks one by one, and a service without them would look passing.
        let passes = |id: &String| {
            let mut own = on_agent.checks.values().filter(|check| check.service_id == *id);
            has_service(on_agent, listed, id)
                && own.all(|check| listed.checks.contains_key(&check.id))
                && failing_check(listed, id).is_none()
        };
        for wait in self.0.values_mut().filter(|_| entry.is_sound(agent)) {
            if matches!(&wait.stage, Stage::NotInCatalog(ids) if ids.iter().all(passes)) {
                wait.stage = Stage::Open;
            }
        }
    }

    fn urgent(&self, now: Moment) -> impl Iterator<Item = &Stage> {
        let stages =
            self.0.values().filter(move |wait| now < wait.since + URGENT_FOR).map(|wait| &wait.stage);
        stages.filter(|stage| !matches!(stage, Stage::ContainersNotReady | Stage::Open))
    }

    /// Whether the next change in the catalog may open a gate.
    pub fn is_urgent(&self, now: Moment) -> bool {
        self.urgent(now).next().is_some()
    }

    pub fn awaits_catalog(&self, now: Moment) -> bool {
        self.urgent(now).any(|stage| matches!(stage, Stage::NotInCatalog(_)))
    }

    pub fn next_look(&self, now: Moment) -> Option<Moment> {
        let times = self.0.values().flat_map(|wait| [wait.since + EXPLAIN_AFTER, wait.since + REPORT_AFTER]);
        times.filter(|at| *at > now).min()
    }

    /// Adds to the node's `conditions` one for each pod that has waited for long.
    pub fn report(
        &mut self,
        pods: &Pods,
        conditions: &mut Vec<Condition>,
        policy: &Policy,
        now: Moment,
    ) -> GateConditions {
        let about = |pod: &Pod| Subject::Pod { name: pod.name.to_string(), aspect: READINESS_GATE.into() };
        let mut wanted = GateConditions::new();
        if !policy.readiness_gate {
            conditions.extend(waiting(pods).map(|pod| {
                let message = format!("pod {} lists the readiness gate {READINESS_GATE}, and --readiness-gate is off", pod.name);
                let hint = "Set tender.readinessGate, or take the gate out of the pod's spec. Until then the pod cannot turn Ready.";
                Condition::new(Reason::InvalidPod, message).about(about(pod)).next(hint)
            }));
            return wanted;
        }
        self.follow(pods, now);
        for (pod, Wait { stage, since }) in waiting(pods).filter_map(|pod| Some((pod, self.0.get(&pod.uid)?)))
        {
            let (reason, cause) = stage.explain(pod, conditions);
            let cause = excerpt(&escape_control(&cause), MAX_MESSAGE);
            if pod.ready && now >= *since + REPORT_AFTER {
                let message = format!("pod {} waits at its readiness gate: {cause}", pod.name);
                conditions.push(Condition::new(Reason::AwaitingRegistration, message).about(about(pod)));
            }
            let condition = match stage {
                Stage::Open => KubeCondition::new(READINESS_GATE, Truth::True, reason, ""),
                _ if now >= *since + EXPLAIN_AFTER => {
                    KubeCondition::new(READINESS_GATE, Truth::False, reason, cause)
                }
                _ => continue,
            };
            wanted.insert(pod.uid.clone(), condition);
        }
        wanted
    }
}

/// `pending` has the IDs that are still to be written. The agent may have them for an earlier pod of the same name.
fn by_agent(Needs { ids, obstacle }: &Needs, on_agent: &Registrations, pending: &BTreeSet<&str>) -> Stage {
    let fault = |id: &String| match failing_check(on_agent, id) {
        _ if pending.contains(id.as_str()) || !on_agent.services.contains_key(id) => {
            Some(Stage::NotOnAgent(id.clone()))
        }
        check => check.map(|check| Stage::Failing { id: id.clone(), check: check.into() }),
    };
    let stage = obstacle.clone().map(Stage::Obstructed).or_else(|| ids.iter().find_map(fault));
    stage.unwrap_or_else(|| Stage::NotInCatalog(ids.clone()))
}

/// A check of the node fails every service on it.
fn failing_check<'a>(side: &'a Registrations, id: &str) -> Option<&'a str> {
    let mut its = side.checks.values().filter(|check| check.service_id == id || check.service_id.is_empty());
    its.find(|check| check.status != Health::Passing).map(|check| check.id.as_str())
}

impl Stage {
    /// The reason and the message of the pod's condition.
    fn explain(&self, pod: &Pod, conditions: &[Condition]) -> (&'static str, String) {
        let (reason, cause) = match self {
            Self::ContainersNotReady => return ("ContainersNotReady", "its containers, or its other gates, are not ready".into()),
            Self::Obstructed(cause) => return ("CannotRegister", cause.clone()),
            Self::AgentUnread => ("NotChecked", "the Consul agent has not answered".into()),
            Self::SourceUnread(source) => ("NotChecked", format!("the sidecar has yet to read {}", source.needs())),
            Self::NoService if pod.injected.is_some() => {
                ("NoService", "the agent has no service for this mesh pod, which needs a Service, --mesh and consul-k8s before 1.0".into())
            }
            Self::NoService => ("NoService", "no annotation or Service registers it, and it has not registered itself".into()),
            Self::NotOnAgent(id) => match conditions.iter().find(|one| one.subject == id.into()) {
                Some(refusal) => return ("CannotRegister", refusal.message.clone()),
                None => ("NotRegistered", format!("the agent has yet to take {}", quoted(id))),
            },
            Self::Failing { id, check } => ("NotPassing", format!("{} does not pass the check {}", quoted(id), quoted(check))),
            Self::NotInCatalog(_) => ("NotInCatalog", "its services pass on the agent, and not yet in the catalog".into()),
            Self::Open => ("Registered", "its services pass, and its condition has yet to be written".into()),
        };
        // Only the reason is given, since the node's messages may name other namespaces' services.
        let faults = conditions
            .iter()
            .filter(|one| one.severity < Severity::Info && !one.reason.is_about_one_service());
        match faults.map(|one| (one.severity, one.reason)).min() {
            Some((_, fault)) => {
                (reason, format!("{cause}; this node's Consul client reports {}", fault.name()))
            }
            None => (reason, cause),
        }
    }
}
