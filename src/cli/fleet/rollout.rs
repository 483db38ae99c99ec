//! How far a rollout of the client pods has come, and why it has stopped. Pure.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::answer::Answer;
use crate::cli::client_pod::ClientPod;
use crate::cli::layout::{BAD, GOOD, PLAIN, Page, age, row};
use crate::model::kubernetes::DaemonSet;
use crate::model::{Reason, Severity};
use crate::util::text::{count, excerpt};

/// Longer than any fault that the sidecar mends by itself.
const HEALS_WITHIN: SignedDuration = SignedDuration::from_mins(3);
/// From the end of a pod's grace period.
const GOES_WITHIN: SignedDuration = SignedDuration::from_secs(30);
const STUCK_SHOWN: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// The wait has ended before the rollout.
    #[default]
    TimedOut,
    Stopped,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stuck {
    pub node: String,
    pub pod: String,
    pub cause: String,
}

#[derive(Clone, Default, Serialize)]
pub struct Rollout {
    pub state: Stage,
    pub desired: usize,
    pub updated: usize,
    pub available: usize,
    pub stuck: Vec<Stuck>,
}

impl Rollout {
    /// With the strategy `OnDelete` nothing replaces the other pods, so only those that are there are awaited.
    pub fn of(sets: &[DaemonSet]) -> Self {
        let is_done = |DaemonSet { metadata, spec, status }: &DaemonSet| {
            let desired = status.desired_number_scheduled;
            status.observed_generation >= metadata.generation
                && status.number_available >= desired
                && (status.updated_number_scheduled >= desired || spec.update_strategy.r#type == "OnDelete")
        };
        let statuses = || sets.iter().map(|set| &set.status);
        Self {
            state: if !sets.is_empty() && sets.iter().all(is_done) { Stage::Done } else { Stage::TimedOut },
            desired: statuses().map(|status| status.desired_number_scheduled).sum(),
            updated: statuses().map(|status| status.updated_number_scheduled).sum(),
            available: statuses().map(|status| status.number_available).sum(),
            stuck: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.state == Stage::Done
    }

    pub fn progress(&self) -> String {
        let stuck =
            if self.stuck.is_empty() { String::new() } else { format!(", {} stuck", self.stuck.len()) };
        format!(
            "{} of {} updated, {} available{stuck}",
            self.updated,
            count(self.desired, "client pod"),
            self.available
        )
    }

    pub fn render(&self, page: &mut Page) {
        let (style, what) = match self.state {
            Stage::Done => (GOOD, "is done"),
            Stage::Stopped => (BAD, "has stopped"),
            Stage::TimedOut => (BAD, "has not ended in time"),
        };
        page.line(style, &format!("The rollout {what}: {}.", self.progress()));
        let shown = self.stuck.iter().take(STUCK_SHOWN);
        page.table(shown.map(|stuck| row(PLAIN, [&stuck.node, &stuck.pod, &excerpt(&stuck.cause, 700)])));
        page.gap();
    }
}

/// Why a pod that is not Ready will stay so, as far as Kubernetes says.
pub fn cause_in_kubernetes(pod: &ClientPod, now: Timestamp) -> Option<String> {
    if let Some(due) = pod.metadata.deletion_timestamp {
        let cause = format!("its pod should have ended {} ago: check that the node runs", age(due, now));
        return (now.duration_since(due) > GOES_WITHIN).then_some(cause);
    }
    let is_ephemeral = |name: &str| pod.spec.ephemeral_containers.iter().any(|it| it.name == name);
    let mut waiting = pod.states().filter(|(name, _)| !is_ephemeral(name));
    let (name, cause) =
        waiting.find_map(|(name, state)| Some((name, state.waiting.as_ref().filter(|it| it.lasts())?)))?;
    Some(format!("the container {name} does not start: {}", cause.describe()))
}

/// The same, with what its sidecar says, if that has answered.
pub fn cause_in_sidecar(pod: &ClientPod, answer: Option<&Answer>, now: Timestamp) -> Option<String> {
    let conditions = || answer.into_iter().flat_map(|answer| &answer.conditions);
    let waits_for_us = conditions().any(|one| {
        let is_final = |reason: Reason| one.reason == reason.name() && one.severity == Severity::Critical;
        is_final(Reason::ServicesDropped) || is_final(Reason::Starting)
    });
    let since = pod
        .condition("Ready")
        .and_then(|it| it.last_transition_time)
        .unwrap_or(pod.metadata.creation_timestamp);
    // An image may take any time to pull.
    let is_pulling = pod.states().any(|(_, state)| state.waiting.is_some());
    if pod.metadata.deletion_timestamp.is_some()
        || !waits_for_us && (is_pulling || now.duration_since(since) < HEALS_WITHIN)
    {
        return None;
    }
    // The sidecar lists a cause before what follows from it.
    let of_sidecar = conditions().find(|one| one.severity < Severity::Info);
    let of_kubernetes = pod.status.conditions.iter().find(|it| it.status != "True" && !it.message.is_empty());
    Some(match of_sidecar {
        Some(one) => format!("{}: {}", one.reason, one.message.as_ref().unwrap_or(&one.hint)),
        None => {
            let why = of_kubernetes.map_or("check that the node runs", |it| &it.message);
            format!("not Ready for {}: {why}", age(since, now))
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// At three minutes past noon.
    fn cause(metadata: Value, status: Value, conditions: Option<Value>) -> String {
        let now = "2026-01-01T12:03:00Z".parse().unwrap();
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        let answer =
            conditions.map(|all| serde_json::from_value(json!({"state": "", "conditions": all})).unwrap());
        cause_in_kubernetes(&pod, now)
            .or_else(|| cause_in_sidecar(&pod, answer.as_ref(), now))
            .unwrap_or_default()
    }

    #[test]
    fn a_pod_is_stuck_only_for_a_cause_that_does_not_pass_by_itself() {
        let made = |time| json!({"creationTimestamp": format!("2026-01-01T12:{time}Z")});
        let ends = |time| json!({"deletionTimestamp": format!("2026-01-01T12:{time}Z")});
        let waiting =
            |reason| json!({"containerStatuses": [{"name": "c", "state": {"waiting": {"reason": reason}}}]});
        let says = |all: &[(&str, &str)]| {
            Some(
                all.iter()
                    .map(|(reason, severity)| json!({"reason": reason, "severity": severity, "hint": "h"}))
                    .collect(),
            )
        };
        let unscheduled =
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]});
        for (metadata, status, conditions, expected) in [
            (
                made("02:59"),
                waiting("ImagePullBackOff"),
                None,
                "the container c does not start: ImagePullBackOff",
            ),
            (made("00:00"), waiting("ContainerCreating"), None, ""),
            (made("02:00"), json!({}), says(&[("AwaitingRejoin", "critical"), ("Starting", "info")]), ""),
            (made("00:00"), json!({}), says(&[("AwaitingRejoin", "critical")]), "AwaitingRejoin: h"),
            (made("02:59"), json!({}), says(&[("ServicesDropped", "critical")]), "ServicesDropped: h"),
            (
                made("02:00"),
                json!({}),
                says(&[("Forbidden", "warning"), ("Starting", "critical")]),
                "Forbidden: h",
            ),
            (made("00:00"), unscheduled, None, "not Ready for 3m: no room"),
            (ends("02:59"), waiting("CrashLoopBackOff"), None, ""),
            (ends("02:00"), json!({}), None, "its pod should have ended 60s ago: check that the node runs"),
        ] {
            assert_eq!(cause(metadata, status, conditions), expected);
        }
    }
}
