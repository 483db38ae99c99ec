//! What the operator has chosen, and what the planner must remember across its own restarts.

use std::time::Duration;

use crate::model::Allow;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum RepairKind {
    Takeover,
    RestartAgent,
    Rejoin,
    Catalog,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub allow: Allow,
    /// Gossip addresses.
    pub servers: Vec<String>,
    pub disabled: Vec<RepairKind>,
    pub ready_timeout: Duration,
    pub observe: bool,
}

impl Policy {
    pub fn allows(&self, kind: RepairKind) -> bool {
        !self.disabled.contains(&kind)
    }
}
