//! The agent syncs each service with the token that registered it. So when our token changes, the services that
//! carry the former one are registered again. Pure.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use crate::model::consul::Definition;

#[derive(Default)]
pub struct Renewal {
    /// The fingerprint of the token in use.
    pub token: Option<Uuid>,
    /// Some of our services may carry another token.
    pub is_pending: bool,
    /// The fingerprints of tokens that were replaced before all services had been given them.
    pub interrupted: BTreeSet<Uuid>,
    /// The IDs that have been registered with the token in use, until all have.
    pub done: BTreeSet<String>,
    /// The registrations that the agent's files show under a former token. Read anew for each plan.
    pub inherited: Vec<Arc<Definition>>,
}

impl Renewal {
    pub fn use_token(&mut self, token: Option<Uuid>) {
        if self.token != token {
            let mut interrupted = std::mem::take(&mut self.interrupted);
            interrupted.extend(self.token.filter(|_| self.is_pending));
            *self = Self { token, interrupted, ..Self::default() };
        }
    }

    pub fn is_due_for(&self, id: &str) -> bool {
        self.is_pending && !self.done.contains(id)
    }
}
