//! The decisions of a leave. Pure.

use std::net::IpAddr;
use std::time::Duration;

use crate::model::consul::{Agent, Node};
use crate::model::{Condition, LeaveMode, Reason};
use crate::util::text::excerpt;

/// The leader removes a node within 0.6 s of its leave.
const LEADERS_TURN: Duration = Duration::from_secs(1);

/// What the agent did in the time that it had to begin its own leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentLeaveState {
    Leaving,
    Staying,
    /// It has exited, or does not say.
    Silent,
}

#[derive(Debug, PartialEq)]
pub enum LeaveAction {
    Watch,
    CallLeave,
    Exit(&'static str),
}

/// `pod_deleted` is `None` when Kubernetes cannot tell us.
pub fn action(mode: LeaveMode, agent_state: AgentLeaveState, pod_deleted: Option<bool>) -> LeaveAction {
    match (mode, agent_state, pod_deleted) {
        (LeaveMode::Never, ..) => LeaveAction::Exit("no leave is asked for"),
        (_, AgentLeaveState::Leaving, _) => LeaveAction::Watch,
        // It may be leaving already, and a second trigger makes a leave slower.
        (_, AgentLeaveState::Silent, _) => {
            LeaveAction::Exit("the agent does not answer, so its leave is unconfirmed")
        }
        (LeaveMode::Always, ..) | (_, _, Some(true)) => LeaveAction::CallLeave,
        (_, _, Some(false)) => LeaveAction::Exit("only the sidecar is stopping, so the agent stays"),
        (_, _, None) => {
            LeaveAction::Exit("cannot tell whether this pod is being deleted, so the agent stays")
        }
    }
}

/// Why a leaving agent's entry is now ours to remove, `waited` after the leave began.
pub fn why_remove(was_gone: bool, has_failed: bool, waited: Duration) -> Option<&'static str> {
    if was_gone {
        Some("had come back")
    } else if has_failed {
        // Gossip's word that the member has gone overtook its word that it meant to.
        Some("the leader had taken for failed")
    } else {
        (waited >= LEADERS_TURN).then_some("had stayed")
    }
}

/// A successor has our name and ID too, and on the host's network our address.
pub fn is_ours(node: &Node, agent: &Agent) -> bool {
    let pod_name = node.meta.get("pod-name");
    node.id == agent.id
        && node.address == agent.address
        && (pod_name.is_none() || pod_name == agent.meta.get("pod-name"))
}

/// With `--leave with-node`: why the next agent could not take this one's place unnoticed.
pub fn misfit(agent: &Agent, host_ip: IpAddr) -> Option<Condition> {
    let (cause, hint) = if agent.leaves_on_terminate {
        (
            "the agent leaves by itself on SIGTERM".into(),
            "Start the agent with -hcl='leave_on_terminate=false', as the chart's tender.leave does.",
        )
    } else if agent.address.parse() != Ok(host_ip) {
        let cause =
            format!("the agent advertises {}, and not the node's {host_ip}", excerpt(&agent.address, 64));
        (cause, "Run the client pod with hostNetwork, and have the agent advertise the node's IP.")
    } else {
        return None;
    };
    let message =
        format!("--leave is with-node, but {cause}, so each rollout still ends this node's sessions");
    Some(Condition::new(Reason::CannotStay, message).next(hint))
}

#[cfg(test)]
mod tests {
    use LeaveMode::{Always, Auto, Never};

    use super::*;
    use crate::model::consul::Meta;

    #[test]
    fn leave_is_called_only_for_an_agent_that_stays() {
        let mut calls = Vec::new();
        for mode in [Auto, Always, Never] {
            for pod_deleted in [Some(true), Some(false), None] {
                assert_eq!(
                    action(mode, AgentLeaveState::Leaving, pod_deleted) == LeaveAction::Watch,
                    mode != Never
                );
                assert!(matches!(action(mode, AgentLeaveState::Silent, pod_deleted), LeaveAction::Exit(_)));
                if action(mode, AgentLeaveState::Staying, pod_deleted) == LeaveAction::CallLeave {
                    calls.push((mode, pod_deleted));
                }
            }
        }
        assert_eq!(calls, [(Auto, Some(true)), (Always, Some(true)), (Always, Some(false)), (Always, None)]);
    }

    #[test]
    fn the_leader_has_its_turn_unless_it_has_acted() {
        let removes_after = |was_gone, has_failed| {
            (0..3).find(|seconds| why_remove(was_gone, has_failed, Duration::from_secs(*seconds)).is_some())
        };
        assert_eq!(removes_after(false, false), Some(1));
        assert_eq!([removes_after(true, false), removes_after(false, true)], [Some(0); 2]);
    }

    #[test]
    fn a_successors_entry_is_not_ours() {
        let meta = |pod: &str| Meta::from([("pod-name".into(), pod.into())]);
        let agent = Agent { id: "id".into(), address: "a".into(), meta: meta("old"), ..Agent::default() };
        let ours = Node { id: "id".into(), address: "a".into(), meta: meta("old"), ..Node::default() };
        assert!(is_ours(&ours, &agent));
        assert!(is_ours(&Node { meta: Meta::new(), ..ours.clone() }, &agent));
        assert!(!is_ours(&Node { meta: meta("new"), ..ours.clone() }, &agent));
        assert!(!is_ours(&Node { address: "b".into(), ..ours.clone() }, &agent));
        assert!(!is_ours(&Node { id: "other".into(), ..ours }, &agent));
    }
}
