//! What the planner must remember across restarts of the sidecar.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::action::Action;
use super::restart::Restart;
use crate::util::clock::{Moment, secs};

/// At most so many in any span of this length.
type Limit = (usize, Duration);
const TAKEOVERS: Limit = (5, secs(300));
const RESTARTS: Limit = (1, secs(600));
/// Stored in the state directory. Times are seconds since boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PersistedState {
    /// This pod has been Ready once.
    #[serde(rename = "proven")]
    pub was_ready: bool,
    /// An agent of this pod has loaded the files that the last pod left.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_loaded: bool,
    pub takeovers: Vec<u64>,
    pub restarts: Vec<u64>,
    /// The fingerprint of the token with which all our services were last registered.
    pub token: Option<uuid::Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
}

impl PersistedState {
    pub fn may_take_over(&self, now: Moment) -> bool {
        has_room(&self.takeovers, TAKEOVERS, now)
    }

    pub fn may_restart(&self, now: Moment) -> bool {
        has_room(&self.restarts, RESTARTS, now)
    }

    fn log_of(&mut self, action: &Action) -> Option<(&mut Vec<u64>, Limit)> {
        match action {
            Action::TakeOver(_) => Some((&mut self.takeovers, TAKEOVERS)),
            Action::RestartAgent => Some((&mut self.restarts, RESTARTS)),
            _ => None,
        }
    }

    /// Before the action, so that neither a crash nor a lost reply gets round a limit.
    pub fn count_attempt(&mut self, action: &Action, now: Moment) {
        if let Some((times, (_, span))) = self.log_of(action) {
            times.retain(|time| is_recent(*time, span, now));
            times.push(now.as_secs());
        }
    }

    /// For an action that certainly did nothing.
    pub fn uncount_attempt(&mut self, action: &Action) {
        self.log_of(action).map(|(times, _)| times.pop());
    }
}

fn is_recent(time: u64, span: Duration, now: Moment) -> bool {
    now.saturating_sub(secs(time)) <= span
}

fn has_room(times: &[u64], (most, span): Limit, now: Moment) -> bool {
    times.iter().filter(|time| is_recent(**time, span, now)).count() < most
}
