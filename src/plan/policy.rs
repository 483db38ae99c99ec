//! What the operator has chosen.

use std::net::IpAddr;
use std::time::Duration;

use crate::model::{Allow, Label};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum RepairKind {
    Takeover,
    RestartAgent,
    Rejoin,
    Catalog,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub node_name: String,
    pub allow: Allow,
    /// The rules come from a file, so a change has no rollout that could stop it.
    pub allow_can_change: bool,
    pub pod_labels: Vec<Label>,
    pub node_labels: Vec<Label>,
    /// Gossip addresses.
    pub servers: Vec<String>,
    pub disabled: Vec<RepairKind>,
    pub ready_timeout: Duration,
    pub observe: bool,
    pub accept_loss: bool,
    pub readiness_gate: bool,
    /// The node's disk or the journal says what the last pod was serving.
    pub keeps_registrations: bool,
    /// With `--leave with-node`: the address that the agent must have.
    pub stays_at: Option<IpAddr>,
    pub following: Following,
}

impl Policy {
    pub fn allows(&self, kind: RepairKind) -> bool {
        !self.disabled.contains(&kind)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Hide {
    /// Keep it listed, with a critical check
    #[default]
    Critical,
    /// Deregister it, for callers that do not filter on health
    Deregister,
}

/// What becomes of a service whose pod is ending or gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Following {
    pub prune_ghosts: bool,
    pub follow_pods: bool,
    pub hide: Hide,
}
