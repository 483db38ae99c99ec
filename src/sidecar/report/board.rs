//! What the sidecar tells the outside: the status, the metrics and the log of changes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tracing::{debug, info, warn};

use super::freshness::Freshness;
use super::metrics::Metrics;
use super::outbox::Outbox;
use crate::model::consul::{Agent, ConsulError, ErrorKind};
use crate::model::{
    Action, ActionStatus, Condition, ConditionStatus, NodeStatus, Readings, Reason, Restart, Restarted,
    ServiceCounts, ServiceStatus, Severity, State, Status, Step, Subject,
};
use crate::sidecar::config::{Config, ReadinessMode};
use crate::util::clock::{self, Moment, secs};
use crate::util::text::{escape_control, excerpt};

const REMIND_EVERY: Duration = secs(300);
/// Far longer than the deadlines of one pass add up to.
const WEDGED_AFTER: Duration = secs(300);
const ACTIONS_KEPT: usize = 50;
const SHOWN_PER_REASON: usize = 50;
/// Each is a series in Prometheus.
const MAX_NAMES: usize = 500;

pub enum Outcome<'a> {
    Done,
    Failed(&'a ConsulError),
    /// `--observe` held it back.
    Observed,
}

struct Lasting {
    since: Timestamp,
    logged_at: Moment,
    message: String,
}

pub struct Board {
    pub status: Status,
    pub metrics: Metrics,
    pub events: Outbox,
    pub freshness: Rc<Freshness>,
    /// The agent has said that it has no ACLs, so it tells anyone the names of its services.
    pub names_are_public: bool,
    advisory: bool,
    lasting: BTreeMap<(Reason, Subject), Lasting>,
    updated_at: Moment,
}

impl Board {
    pub fn new(config: &Config) -> Self {
        let node = NodeStatus::new(config.node_name.clone(), None, None);
        let (version, observe) = (env!("CARGO_PKG_VERSION").into(), config.features.observe);
        let attached = config.attached.clone();
        Self {
            status: Status { node, observe, attached, version, ..Status::default() },
            metrics: Metrics::new(),
            events: Outbox::default(),
            freshness: Rc::default(),
            names_are_public: false,
            advisory: config.readiness == ReadinessMode::Advisory,
            lasting: BTreeMap::new(),
            updated_at: clock::now(),
        }
    }

    pub fn is_wedged(&self) -> bool {
        clock::now() > self.updated_at + WEDGED_AFTER
    }

    pub fn passes_probe(&self) -> bool {
        self.status.ready || self.advisory
    }

    /// Takes a read of the agent's identity. An agent that is down is taken to be as it last was.
    pub fn note_acls(&mut self, read: &Result<Agent, ConsulError>) {
        match read {
            Ok(agent) => self.names_are_public = agent.acls_are_off,
            Err(error) if error.kind == ErrorKind::Forbidden => self.names_are_public = false,
            Err(_) => {}
        }
    }

    /// Replaces the conditions, and logs each when it starts, now and then, and when it ends.
    pub fn set_conditions(&mut self, mut conditions: Vec<Condition>, was_ready: bool) {
        let now = clock::now();
        self.updated_at = now;
        conditions.sort_by(|a, b| (a.reason, &a.subject).cmp(&(b.reason, &b.subject)));
        conditions.dedup_by(|a, b| (a.reason, &a.subject) == (b.reason, &b.subject));
        if conditions.len() > SHOWN_PER_REASON {
            // So that the grave ones are among those shown.
            conditions.sort_by_key(|condition| (condition.reason, condition.severity));
        }
        self.status.severity = conditions.iter().map(|condition| condition.severity).min();
        self.metrics.severities.clear();
        for severity in Severity::ALL {
            // So that a query finds the metric on a sound node too.
            self.metrics.severities.get_or_create(&[("severity", severity.name()), ("reason", "")]).set(0);
        }
        for Condition { severity, reason, .. } in &conditions {
            self.metrics
                .severities
                .get_or_create(&[("severity", severity.name()), ("reason", reason.name())])
                .inc();
        }
        let state = State::of(&conditions, was_ready);
        self.events.note_conditions(&conditions, now);

        let mut ended = std::mem::take(&mut self.lasting);
        self.status.conditions.clear();
        for &reason in Reason::ALL {
            let of_reason = || conditions.iter().filter(|condition| condition.reason == reason);
            self.metrics
                .conditions
                .get_or_create(&[("reason", reason.name())])
                .set(of_reason().count() as i64);
            for condition in of_reason().take(SHOWN_PER_REASON) {
                let key = (reason, condition.subject.clone());
                let lasting = announce(condition, ended.remove(&key), now);
                let (message, since) = (lasting.message.clone(), lasting.since);
                let (reason, hint) = (reason.name().into(), condition.hint().into());
                let severity = condition.severity;
                self.status.conditions.push(ConditionStatus { reason, severity, message, hint, since });
                self.lasting.insert(key, lasting);
            }
        }
        for ((reason, _), Lasting { message, .. }) in
            ended.into_iter().filter(|((r, _), _)| *r != Reason::Starting)
        {
            info!(reason = reason.name(), "over: {message}");
        }

        if state != std::mem::replace(&mut self.status.state, state) {
            info!("now {}", state.name());
        }
        self.status.ready = state.is_ready() || self.status.observe;
        self.metrics.ready.set(self.status.ready.into());
    }

    pub fn set_services(&mut self, services: Vec<ServiceStatus>) {
        let ServiceCounts { wanted, agent, catalog } = ServiceCounts::of(&services);
        for (view, count) in [("wanted", Some(wanted)), ("agent", agent), ("catalog", catalog)] {
            self.metrics.services.get_or_create(&[("view", view)]).set(count.unwrap_or(0) as i64);
        }
        self.status.services = services;
    }

    pub fn set_instances(&self, by_name: BTreeMap<&str, i64>) {
        self.metrics.instances.clear();
        for (name, count) in by_name.into_iter().take(MAX_NAMES) {
            self.metrics.instances.get_or_create(&[("consul_service", excerpt(name, 256))]).set(count);
        }
    }

    pub fn set_restart(&mut self, restart: &Option<Restart>) {
        if self.status.restart == *restart {
            return;
        }
        self.status.restart.clone_from(restart);
        self.metrics.restart.clear();
        if let Some(Restart { of, ended, missing_seconds: Some(seconds), is_upper_bound, .. }) = restart {
            let of = if *of == Restarted::Pod { "pod" } else { "agent" };
            self.metrics.restart.get_or_create(&[("of", of), ("ended", ended.name())]).set(*seconds);
            info!(
                of,
                ended = ended.name(),
                missing_seconds = seconds,
                is_upper_bound,
                "the catalog has this node's services after a restart"
            );
        }
    }

    /// Call before the status or the metrics are shown.
    pub fn update_ages(&mut self) {
        self.status.read = self.freshness.readings();
        let Readings { agent, catalog, pods } = &self.status.read;
        for (side, reading) in [("agent", agent), ("catalog", catalog), ("pods", pods)] {
            if let Some(age) = reading.and_then(|reading| reading.age_seconds.try_into().ok()) {
                self.metrics.read_ages.get_or_create(&[("side", side)]).set(age);
            }
        }
    }

    pub fn record(&mut self, step: &Step, outcome: Outcome) {
        self.updated_at = clock::now();
        let (action, reason) = (step.action.name(), step.reason.map(Reason::name));
        let (result, error) = match outcome {
            Outcome::Done => ("ok", None),
            Outcome::Failed(error) => ("failed", Some(error.detail.clone())),
            Outcome::Observed => ("observed", None),
        };
        let labels = [("action", action), ("reason", reason.unwrap_or("")), ("result", result)];
        self.metrics.actions.get_or_create(&labels).inc();
        if matches!(step.action, Action::KeepAlive(_)) {
            return;
        }
        if matches!(outcome, Outcome::Done) {
            self.events.note_step(step);
        }
        let (target, evidence) = (excerpt(step.action.target(), 512), escape_control(&step.evidence));
        let what = format!("{action} {target}");
        let what = what.trim_end();
        match outcome {
            Outcome::Done => info!(reason, "{what}: {evidence}"),
            Outcome::Observed => info!(reason, "would {what}: {evidence}"),
            // If it lasts it becomes a condition, which is logged without a line for each retry.
            Outcome::Failed(error) => debug!(reason, "{what} failed: {}", error.detail),
        }
        let (action, reason, result) = (action.into(), reason.map(str::to_owned), result.into());
        self.keep(ActionStatus { at: Timestamp::now(), action, target, reason, evidence, result, error });
    }

    /// A hundred registrations must not push out the one takeover that explains them.
    fn keep(&mut self, action: ActionStatus) {
        let actions = &mut self.status.actions;
        actions.retain(|earlier| {
            earlier.error.is_none() || (&earlier.action, &earlier.target) != (&action.action, &action.target)
        });
        if actions.len() == ACTIONS_KEPT {
            let frequency = |name: &str| actions.iter().filter(|kept| kept.action == name).count();
            let commonest = actions.iter().enumerate().rev().max_by_key(|(_, kept)| frequency(&kept.action));
            actions.remove(commonest.map_or(0, |(position, _)| position));
        }
        actions.push_back(action);
    }
}

fn announce(condition: &Condition, earlier: Option<Lasting>, now: Moment) -> Lasting {
    let (reason, message) = (condition.reason.name(), escape_control(&condition.message));
    let routine = matches!(condition.reason, Reason::Starting | Reason::Leaving);
    match earlier {
        Some(earlier) if now >= earlier.logged_at + REMIND_EVERY => {
            warn!(reason, since = %earlier.since, "still: {message}");
            Lasting { message, logged_at: now, ..earlier }
        }
        Some(earlier) => {
            if routine && message != earlier.message {
                info!(reason, "{message}");
            }
            Lasting { message, ..earlier }
        }
        None => {
            if routine {
                info!(reason, "{message}");
            } else {
                warn!(reason, severity = condition.severity.name(), hint = condition.hint(), "{message}");
            }
            let since = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
            Lasting { since, logged_at: now, message }
        }
    }
}
