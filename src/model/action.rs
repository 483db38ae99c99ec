//! The writes that a plan can ask for. None can name another node.

use std::sync::Arc;

use super::condition::Reason;
use super::consul::{Claim, Definition, Health, Registration, TtlCheck};
use super::kubernetes::PodName;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Register(Arc<Registration>),
    /// Writes the files that the running agent lacks, this ID's among them, and has it reload.
    Restore(String),
    /// Registers a mesh pod's service or proxy, unless the controller has by then.
    FillIn {
        definition: Arc<Definition>,
        /// The address of a dead pod's entry that has the same ID.
        replaces: Option<String>,
        check: Option<TtlCheck>,
    },
    AddCheck(TtlCheck),
    /// Removes a check that an annotation once asked for.
    DropCheck(String),
    /// Registers it again under our new token, unless it is gone by then.
    Renew(Arc<Definition>),
    /// Asks whether our token may write a service that has come as a file, which no ACL has seen. Changes nothing.
    Vet {
        id: String,
        name: String,
    },
    Deregister {
        id: String,
        /// If that is because the pod list lacks this pod, which is then asked for by name first.
        of: Option<GonePod>,
    },
    /// Deregisters an application's own service, if fresh reads of it and of its pods still show that they end.
    Prune(String),
    /// Gives the service of an ending pod our check, which hides the service if it is critical.
    MarkEnding(TtlCheck),
    /// Changes the status of that check.
    SetHidden(TtlCheck),
    /// Removes that check.
    Unhide(String),
    SetHealth {
        id: String,
        status: Health,
        output: String,
    },
    /// Renews a TTL check as it is, which the catalog does not see.
    KeepAlive(String),
    /// Replaces another node ID under our name.
    TakeOver(Claim),
    /// Puts back our own node, its address or its `serfHealth`.
    RestoreNode(Claim),
    /// Copies a service and its checks from the agent. The empty ID stands for the node's own checks.
    CopyToCatalog {
        id: String,
        checks_only: bool,
        /// If not, and there are ACLs, a whole service is written with the token that registered it.
        vouched_for: bool,
    },
    /// From Consul 1.9.1, an agent that has been unable to delete an ID from the catalog panics when that ID
    /// is registered, until a sync has succeeded. This brings one on, and keeps these services in the catalog.
    SyncAgent(Vec<String>),
    RemoveFromCatalog {
        id: String,
        name: String,
        index: u64,
    },
    Join(String),
    RestartAgent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GonePod {
    pub name: PodName,
    pub uid: String,
}

impl GonePod {
    pub fn new(namespace: &str, name: &str, uid: &str) -> Self {
        Self { name: PodName { namespace: namespace.into(), name: name.into() }, uid: uid.into() }
    }
}

impl Action {
    /// As shown in `/status` and the metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Register(_) | Self::FillIn { .. } => "register",
            Self::AddCheck(_) => "add-check",
            Self::DropCheck(_) => "drop-check",
            Self::Restore(_) => "restore",
            Self::Renew(_) | Self::Vet { .. } => "renew",
            Self::Deregister { .. } | Self::Prune(_) => "deregister",
            Self::MarkEnding(check) | Self::SetHidden(check) if check.status == Health::Critical => "hide",
            Self::MarkEnding(_) => "mark-ending",
            Self::SetHidden(_) | Self::Unhide(_) => "unhide",
            Self::SetHealth { .. } => "set-health",
            Self::KeepAlive(_) => "keep-alive",
            Self::TakeOver(_) => "takeover",
            Self::RestoreNode(_) => "restore-node",
            Self::CopyToCatalog { .. } => "copy-to-catalog",
            Self::RemoveFromCatalog { .. } => "remove-from-catalog",
            Self::SyncAgent(_) => "sync-agent",
            Self::Join(_) => "join",
            Self::RestartAgent => "restart-agent",
        }
    }

    pub fn target(&self) -> &str {
        match self {
            Self::Register(registration) => &registration.id,
            Self::Renew(definition) | Self::FillIn { definition, .. } => &definition.id,
            Self::AddCheck(check) => &check.id,
            Self::MarkEnding(check) | Self::SetHidden(check) => &check.service_id,
            Self::Deregister { id, .. }
            | Self::Prune(id)
            | Self::Unhide(id)
            | Self::DropCheck(id)
            | Self::Restore(id)
            | Self::Vet { id, .. }
            | Self::SetHealth { id, .. }
            | Self::KeepAlive(id)
            | Self::CopyToCatalog { id, .. }
            | Self::RemoveFromCatalog { id, .. } => id,
            Self::Join(address) => address,
            Self::TakeOver(_) | Self::RestoreNode(_) | Self::SyncAgent(_) | Self::RestartAgent => "",
        }
    }

    pub fn registers(&self) -> bool {
        matches!(self, Self::Register(_) | Self::FillIn { .. })
    }

    /// Whether the steps after this one assume that it worked.
    pub fn is_precondition(&self) -> bool {
        matches!(self, Self::TakeOver(_) | Self::RestoreNode(_))
    }
}

/// An action, and why it is taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    /// The condition that it repairs, if it is a repair.
    pub reason: Option<Reason>,
    pub evidence: String,
}

impl Step {
    pub fn new(action: Action, evidence: impl Into<String>) -> Self {
        Self { action, reason: None, evidence: evidence.into() }
    }

    pub fn repair(action: Action, reason: Reason, evidence: impl Into<String>) -> Self {
        Self { reason: Some(reason), ..Self::new(action, evidence) }
    }
}
