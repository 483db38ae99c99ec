//! The agent syncs each service with the token that registered it, so a new token means registering again.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{Action, Memory, Step};
use crate::consul::Registration;

#[derive(Default)]
pub struct Renewal {
    /// The fingerprint of the token in use.
    token: Option<Uuid>,
    /// Services that have been registered with it, until all have.
    done: BTreeSet<String>,
}

impl Renewal {
    pub fn use_token(&mut self, token: Option<Uuid>) {
        if self.token != token {
            *self = Self { token, done: BTreeSet::new() };
        }
    }

    /// `settled` is every registration of ours that needs no other step; `all` says whether any is missing from it.
    pub fn plan(&mut self, settled: Vec<Registration>, all: bool, memory: &mut Memory) -> Vec<Step> {
        let due =
            settled.into_iter().filter(|ours| memory.token != self.token && !self.done.contains(&ours.id));
        let steps: Vec<_> =
            due.map(|ours| Step::new(Action::Register(ours.into()), "our token has changed")).collect();
        if all && steps.is_empty() {
            memory.token = self.token;
            self.done.clear();
        }
        steps
    }

    pub fn registered(&mut self, id: &str) {
        self.done.insert(id.into());
    }
}
