//! The agent syncs each service with the token that registered it, so a new token means registering again.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::model::consul::{Definition, Registration, Registrations};
use crate::model::{Action, PersistedState, Step};

#[derive(Default)]
pub struct Renewal {
    /// The fingerprint of the token in use.
    token: Option<Uuid>,
    /// Services that have been registered with it, until all have.
    done: BTreeSet<String>,
    /// What the agent's files show under the former token. Set before each plan.
    pub inherited: Vec<Definition>,
}

impl Renewal {
    pub fn use_token(&mut self, token: Option<Uuid>) {
        if self.token != token {
            *self = Self { token, ..Self::default() };
        }
    }

    pub fn is_in_use(&self, token: Uuid) -> bool {
        self.token == Some(token)
    }

    /// The services that have the new token, while others may not.
    pub fn progress(&self, persisted: &PersistedState) -> Option<&BTreeSet<String>> {
        self.is_pending(persisted).then_some(&self.done)
    }

    pub fn is_pending(&self, persisted: &PersistedState) -> bool {
        persisted.token != self.token
    }

    /// The token that services may still carry.
    pub fn former(&self, persisted: &PersistedState) -> Option<Uuid> {
        persisted.token.filter(|_| self.is_pending(persisted))
    }

    /// `unchanged` is every registration of ours that needs no other step; `all` says that none is missing from it.
    pub fn plan(
        &mut self,
        unchanged: Vec<Registration>,
        others: impl Iterator<Item = Action>,
        all: bool,
        persisted: &mut PersistedState,
    ) -> Vec<Step> {
        let mut inherited = std::mem::take(&mut self.inherited);
        inherited.retain(|definition| unchanged.iter().all(|ours| ours.id != definition.id));
        let ours = unchanged.into_iter().map(|ours| Action::Register(ours.into()));
        let actions = ours.chain(inherited.into_iter().map(|definition| Action::Renew(definition.into())));
        let steps: Vec<_> = actions
            .chain(others)
            .filter(|action| !self.done.contains(action.target()))
            .map(|action| Step::new(action, "our token has changed"))
            .collect();
        if all && steps.is_empty() {
            persisted.token = self.token;
            self.done.clear();
        }
        steps
    }

    /// IDs come and go, and one that returns is registered with the token in use.
    pub fn forget_all_but(&mut self, on_agent: &Registrations) {
        self.done.retain(|id| on_agent.services.contains_key(id));
    }

    pub fn registered(&mut self, id: &str) {
        self.done.insert(id.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_have_left_the_agent_are_forgotten() {
        let (mut renewal, persisted) = (Renewal::default(), PersistedState::default());
        renewal.use_token(Some(Uuid::nil()));
        ["gone", "held"].into_iter().for_each(|id| renewal.registered(id));
        let services = [("held".into(), Default::default())].into();
        renewal.forget_all_but(&Registrations { services, ..Registrations::default() });
        assert!(renewal.progress(&persisted).unwrap().iter().eq(["held"]));
    }
}
