//! Paces steps that are planned again and again, so that one bad item neither stops the rest nor spins.

use std::collections::BTreeMap;

use crate::model::consul::{ConsulError, ErrorKind};
use crate::model::{Action, Condition, Reason, Step};
use crate::util::clock::{Moment, backoff, millis, secs};

/// Consul gives 500 both for passing trouble and for what it will never accept.
const TRIES_BEFORE_REFUSED: u32 = 4;

struct Attempt {
    action: Action,
    count: u32,
    not_before: Moment,
    error: Option<ConsulError>,
}

impl Attempt {
    fn is_refused(&self) -> bool {
        match self.error.as_ref().map(|error| error.kind) {
            Some(ErrorKind::Refused | ErrorKind::Forbidden) => true,
            Some(kind) if kind.is_temporary() => false,
            _ => self.count >= TRIES_BEFORE_REFUSED,
        }
    }
}

type Key = (&'static str, String);

fn key(action: &Action) -> Key {
    (action.name(), action.target().into())
}

#[derive(Default)]
pub struct Retries {
    attempts: BTreeMap<Key, Attempt>,
    /// After a fault that any step would have met, all of them wait.
    not_before: Moment,
}

impl Retries {
    /// Forgets what is no longer planned, and holds back what is not yet due.
    pub fn admit(&mut self, mut steps: Vec<Step>, now: Moment) -> Vec<Step> {
        let mut earlier = std::mem::take(&mut self.attempts);
        steps.retain(|step| {
            let key = key(&step.action);
            let attempt = earlier.remove(&key).filter(|attempt| attempt.action == step.action);
            let due = attempt.as_ref().is_none_or(|attempt| attempt.not_before <= now);
            self.attempts.extend(attempt.map(|attempt| (key, attempt)));
            due && self.not_before <= now
        });
        steps
    }

    /// A success counts too: if the step is planned again at once, it did not hold.
    pub fn record(
        &mut self,
        action: &Action,
        error: Option<&ConsulError>,
        now: Moment,
        rng: &mut fastrand::Rng,
    ) {
        let count = self.attempts.get(&key(action)).map_or(0, |attempt| attempt.count).saturating_add(1);
        let longest = if error.is_some_and(|error| error.kind.is_temporary()) { 5 } else { 30 };
        let not_before = now + backoff(count, millis(100), secs(longest), rng);
        if error.is_some_and(|error| error.kind.is_general()) {
            self.not_before = not_before;
        }
        self.attempts.insert(
            key(action),
            Attempt { action: action.clone(), count, not_before, error: error.cloned() },
        );
    }

    /// Whether Consul will not have it, so that nothing should wait for it.
    pub fn is_refused(&self, action: &Action) -> bool {
        self.attempts
            .get(&key(action))
            .is_some_and(|attempt| attempt.action == *action && attempt.is_refused())
    }

    /// Whether the agent has hung up on a step that is still planned.
    pub fn has_dropped_write(&self) -> bool {
        self.attempts.values().any(|a| a.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Dropped))
    }

    /// The steps that our token may not take.
    pub fn forbidden(&self) -> impl Iterator<Item = &Action> {
        let is_forbidden =
            |a: &&Attempt| a.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Forbidden);
        self.attempts.values().filter(is_forbidden).map(|attempt| &attempt.action)
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.attempts.values().map(|attempt| attempt.not_before.max(self.not_before)).min()
    }

    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.attempts.values().filter_map(|attempt| {
            let (name, target) = (attempt.action.name(), attempt.action.target());
            let refusal = |detail: &str| {
                Condition::new(Reason::ServiceRefused, format!("Consul refuses to {name} {target}: {detail}"))
                    .about(target)
            };
            match &attempt.error {
                Some(error) if error.kind == ErrorKind::Forbidden => {
                    let condition = error.condition();
                    Some(Condition {
                        message: format!("{}; asked for {name} {target}", condition.message),
                        ..condition
                    })
                }
                Some(error) if attempt.is_refused() => Some(refusal(&error.detail)),
                None if attempt.is_refused() => Some(refusal("it answers 200, and nothing changes")),
                Some(error) if attempt.count > 1 => Some(error.condition()),
                _ => None,
            }
        })
    }
}
