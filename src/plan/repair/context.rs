//! What the repairs share during one decision.

use crate::model::{Condition, PersistedState, Step};
use crate::plan::policy::Policy;
use crate::util::clock::Moment;

/// What the parts of the planner share during one decision.
pub struct Context<'a> {
    pub now: Moment,
    pub policy: &'a Policy,
    pub persisted: &'a PersistedState,
    pub rng: &'a mut fastrand::Rng,
}

#[derive(Default)]
pub struct Findings {
    pub steps: Vec<Step>,
    pub conditions: Vec<Condition>,
    pub next_look: Option<Moment>,
}

impl Findings {
    pub fn look_again(&mut self, at: Option<Moment>, now: Moment) {
        self.next_look = self.next_look.into_iter().chain(at.filter(|at| *at > now)).min();
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.conditions.is_empty()
    }
}
