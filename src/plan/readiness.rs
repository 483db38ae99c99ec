//! What a new client pod must show before it first turns Ready. Pure.

use std::collections::BTreeSet;

use super::brake::{served_name_of, served_names};
use super::policy::Policy;
use super::repair::NodeProof;
use super::services::journaled::view::JournalView;
use crate::model::{Condition, Reason, Severity, Source, Views, Wanted};

/// How far the wanted services have come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// The catalog lacks a service that Consul has not refused.
    Missing,
    /// The catalog has them all, but writes to the agent are still planned.
    Settling,
    Done,
}

pub struct Evidence<'a> {
    pub node: NodeProof,
    pub views: &'a Views,
    pub services: Progress,
    /// `--ready-timeout` has passed.
    pub is_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaited {
    Node(NodeProof),
    Permission,
    Source(Source),
    Services,
    /// All the proof is there, and the next read of the catalog confirms it.
    NextRead,
}

/// The first proof that is missing. `None` means that the pod may turn Ready, unless the brake holds it.
pub fn awaited(Evidence { node, views, services, is_overdue }: Evidence, policy: &Policy) -> Option<Awaited> {
    if !(node == NodeProof::Proven || node == NodeProof::CannotProbe && is_overdue) {
        Some(Awaited::Node(node))
    } else if views.lacks_permission() {
        Some(Awaited::Permission)
    } else if policy.observe || policy.accept_loss && is_overdue {
        None
    } else if let Some(source) = views.first_unread() {
        Some(Awaited::Source(source))
    } else {
        (services == Progress::Missing || services == Progress::Settling && !is_overdue)
            .then_some(Awaited::Services)
    }
}

impl Awaited {
    /// The condition of a pod that waits. It is critical once the pod's services may have been missing for long.
    pub fn condition(self, is_critical: bool) -> Condition {
        let what = match self {
            Self::Node(NodeProof::NoAgent) => "the agent",
            Self::Node(NodeProof::NotInCatalog) => "the catalog to show this agent's ID and address",
            Self::Node(NodeProof::NotInGossip) => "the servers to see the agent in gossip",
            Self::Node(NodeProof::Contested) => "another claimant of this node's name or ID to go",
            Self::Node(_) => "gossip to confirm the node's name",
            Self::Permission => "a missing permission",
            Self::Source(source) => source.needs(),
            Self::Services => "this node's services to reach the catalog",
            Self::NextRead => "the next look at the catalog",
        };
        let condition = Condition::new(Reason::Starting, format!("waiting for {what}"));
        let hint =
            "Mend the other conditions of this node. To roll on without its services, set --accept-loss.";
        if is_critical { condition.rated(Severity::Critical).next(hint) } else { condition }
    }
}

/// Whether an overdue pod should turn Ready without proof, because the mesh's controller serves only Ready clients.
/// That takes a fault of our own access, and nothing missing that only we could bring back.
pub fn yields_to_controller(
    conditions: &[Condition],
    (listed, missing): (Vec<&Wanted>, Vec<&Wanted>),
    journal: Option<&JournalView>,
    policy: &Policy,
) -> bool {
    let is_ours =
        |one: &Condition| matches!(one.reason, Reason::Forbidden | Reason::LoginFailed | Reason::TlsError);
    let listed: BTreeSet<_> = listed.into_iter().map(served_name_of).collect();
    let lacks_nothing = |journal: &JournalView| {
        journal.complete
            && journal.to_restore.is_empty()
            && served_names(&journal.served).all(|name| listed.contains(name))
            && missing.iter().all(|one| one.source == Source::Mesh)
    };
    !policy.observe
        && conditions.iter().any(is_ours)
        && (policy.accept_loss || journal.is_some_and(lacks_nothing))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::View;

    #[test]
    fn only_proof_or_an_accepted_loss_ends_the_wait() {
        use NodeProof::*;
        use Progress::*;
        let (node, mesh) = (|proof| Some(Awaited::Node(proof)), Some(Awaited::Source(Source::Mesh)));
        let (services, permission) = (Some(Awaited::Services), Some(Awaited::Permission));
        // What is awaited: in time, when overdue, and when overdue with --accept-loss.
        for (proof, view, progress, expected) in [
            (Proven, View::Complete, Done, [None, None, None]),
            (Proven, View::Complete, Settling, [services, None, None]),
            (Proven, View::Complete, Missing, [services, services, None]),
            (Proven, View::Unread, Done, [mesh, mesh, None]),
            (Proven, View::Restricted, Done, [permission; 3]),
            (Proven, View::Forbidden, Done, [permission; 3]),
            (CannotProbe, View::Complete, Done, [node(CannotProbe), None, None]),
            (Unconfirmed, View::Complete, Done, [node(Unconfirmed); 3]),
            (Contested, View::Complete, Done, [node(Contested); 3]),
            (NotInCatalog, View::Unread, Missing, [node(NotInCatalog); 3]),
        ] {
            let mut views = Views::default();
            views.note(Source::Mesh, view);
            let found = [(false, false), (true, false), (true, true)].map(|(is_overdue, accept_loss)| {
                let evidence = Evidence { node: proof, views: &views, services: progress, is_overdue };
                awaited(evidence, &Policy { accept_loss, ..Policy::default() })
            });
            assert_eq!(found, expected, "{proof:?}, {view:?}, {progress:?}");
        }
    }
}
