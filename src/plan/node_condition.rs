//! What the Node's condition `ConsulReady` says. Pure.

use crate::model::kubernetes::{KubeCondition, NODE_CONDITION, Truth};
use crate::model::{Condition, Reason, Severity, State};
use crate::util::text::{escape_control, excerpt};

const MAX_MESSAGE: usize = 500;

/// True while the client pod should be Ready. Only a fault of this node, or a start that is unfinished, makes it false.
pub fn node_condition(conditions: &[Condition], was_ready: bool) -> KubeCondition {
    let state = State::of(conditions, was_ready);
    let explains = |one: &&Condition| match state {
        State::Leaving | State::Unready => one.clears_ready,
        State::Starting => one.reason == Reason::Starting || one.severity < Severity::Info,
        State::Ready | State::Degraded => {
            one.severity == Severity::Critical && one.reason != Reason::Starting
        }
    };
    let of_node = conditions.iter().filter(|one| !one.reason.is_about_one_service());
    let Some(cause) = of_node.filter(explains).min_by_key(|one| (one.reason, &one.subject)) else {
        return KubeCondition::new(NODE_CONDITION, Truth::True, "Ready", "the Consul agent serves this node");
    };
    let status = match (state, cause.reason) {
        (State::Ready | State::Degraded, _) => Truth::True,
        (State::Leaving, _) | (_, Reason::NoLeader | Reason::NoServers | Reason::KubernetesUnreachable) => {
            Truth::Unknown
        }
        _ => Truth::False,
    };
    let message =
        format!("{}. Next: {}", excerpt(&escape_control(&cause.message), MAX_MESSAGE), cause.hint());
    KubeCondition::new(NODE_CONDITION, status, cause.reason.name(), message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_nodes_own_trouble_makes_it_false() {
        use Reason::*;
        for (reasons, was_ready, status, reason) in [
            (&[][..], true, Truth::True, "Ready"),
            (&[InvalidPod, Forbidden, Starting], true, Truth::True, "Ready"),
            (&[ServicesMissing, NoLeader], true, Truth::True, "NoLeader"),
            (&[NoLeader, ServicesDropped], true, Truth::False, "ServicesDropped"),
            (&[Starting, InvalidPod, VersionSkew], false, Truth::False, "Starting"),
            (&[Starting, Forbidden], false, Truth::False, "Forbidden"),
            (&[Starting, NoLeader], false, Truth::Unknown, "NoLeader"),
            (&[AgentDown, Leaving], true, Truth::Unknown, "Leaving"),
        ] {
            let conditions = Vec::from_iter(reasons.iter().map(|reason| Condition::new(*reason, "")));
            let found = node_condition(&conditions, was_ready);
            assert_eq!((found.status, &*found.reason), (status, reason), "{reasons:?}");
        }
    }
}
