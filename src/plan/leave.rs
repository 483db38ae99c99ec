//! The decisions of a leave. Pure.

use std::net::IpAddr;
use std::time::Duration;

use crate::model::consul::{Agent, Node};
use crate::model::{Condition, LeaveMode, Reason};
use crate::util::text::excerpt;

/// The leader removes a node within 0.6 s of its leave.
const LEADERS_TURN: Duration = Duration::from_secs(1);

/// How long a sign is waited for: that the whole pod is ending, or of what the agent does.
const SIGNS_WITHIN: Duration = Duration::from_secs(2);
/// With `--leave-after 0` the agent must still be asked once.
const SHORTEST_TURN: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentState {
    Leaving,
    Staying,
    /// The agent has exited, or does not say.
    Silent,
}

/// What the sidecar has learned since its SIGTERM.
#[derive(Clone, Copy)]
pub struct Signs<'a> {
    pub mode: LeaveMode,
    pub waited: Duration,
    pub leave_after: Duration,
    /// `None` until the agent has been asked.
    pub agent: Option<AgentState>,
    /// The agent has `leave_on_terminate`.
    pub leaves_by_itself: bool,
    /// The agent's preStop hook is holding it for us. A node that shuts down deletes no pod, and only this tells.
    pub is_held: bool,
    /// `None` while Kubernetes cannot tell us.
    pub pod_is_deleted: Option<bool>,
    /// `None` until Kubernetes has been asked about the next pod. The error says why the agent must leave.
    pub may_stay: Option<Result<(), &'a str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Wait,
    AskAboutSuccessor,
    /// The agent stops without a leave, and the next pod takes its place.
    Stay,
    WatchLeave,
    CallLeave,
    /// The sidecar exits, and does nothing about the agent. The text says why.
    Exit(&'static str),
}

/// The shutdown asks this again and again, until the answer is neither `Wait` nor `AskAboutSuccessor`.
pub fn next(signs: Signs) -> Next {
    const UNCONFIRMED: Next = Next::Exit("the agent does not answer, so its leave is unconfirmed");
    let Signs { mode, waited, agent, is_held, pod_is_deleted, .. } = signs;
    let pod_ends = is_held || pod_is_deleted == Some(true);
    // Without our hook, the agent may have a preStop hook of its own that leaves.
    let we_choose = !signs.leaves_by_itself
        && (mode == LeaveMode::Auto && is_held || mode == LeaveMode::WithNode && pod_ends);
    let turn_is_over = waited >= signs.leave_after.max(SHORTEST_TURN);
    match (mode, agent) {
        (LeaveMode::Never, _) => Next::Exit("no leave is asked for"),
        (_, Some(AgentState::Leaving)) => Next::WatchLeave,
        _ if we_choose => match (signs.may_stay, agent) {
            (None, _) => Next::AskAboutSuccessor,
            (Some(Ok(())), _) => Next::Stay,
            (_, Some(AgentState::Staying)) => Next::CallLeave,
            (_, None) if !turn_is_over || waited < SIGNS_WITHIN => Next::Wait,
            _ => UNCONFIRMED,
        },
        (LeaveMode::WithNode, _) if !pod_ends && waited < SIGNS_WITHIN => Next::Wait,
        (LeaveMode::WithNode, _) if !pod_ends => {
            Next::Exit("only the sidecar is known to be stopping, so the agent stays")
        }
        _ if !turn_is_over => Next::Wait,
        // The agent may be leaving already, and a second request makes a leave slower.
        (_, None | Some(AgentState::Silent)) => UNCONFIRMED,
        _ if mode == LeaveMode::Always || pod_is_deleted == Some(true) => Next::CallLeave,
        _ if pod_is_deleted == Some(false) => Next::Exit("only the sidecar is stopping, so the agent stays"),
        _ => Next::Exit("cannot tell whether this pod is being deleted, so the agent stays"),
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

/// Whether a catalog entry is this very agent's. A successor has our name and ID too, and may have our address.
pub fn is_ours(node: &Node, agent: &Agent) -> bool {
    let pod_name = node.meta.get("pod-name");
    node.id == agent.id
        && node.address == agent.address
        && (pod_name.is_none() || pod_name == agent.meta.get("pod-name"))
}

/// With `--leave with-node`: why the next agent could not take this one's place unnoticed.
pub fn cannot_stay(agent: &Agent, host_ip: IpAddr) -> Option<Condition> {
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
    use LeaveMode::{Always, Auto, Never, WithNode};

    use super::*;
    use crate::model::consul::Meta;

    const TURN_IS_OVER: Signs = Signs {
        mode: Auto,
        waited: Duration::from_secs(3),
        leave_after: Duration::from_secs(3),
        agent: Some(AgentState::Staying),
        leaves_by_itself: false,
        is_held: false,
        pod_is_deleted: Some(true),
        may_stay: None,
    };

    #[test]
    fn leave_is_called_only_for_an_agent_that_has_had_its_turn_and_stays() {
        let mut calls = Vec::new();
        for mode in [Auto, Always, Never] {
            for pod_is_deleted in [Some(true), Some(false), None] {
                let signs = Signs { mode, pod_is_deleted, ..TURN_IS_OVER };
                let with = |agent| next(Signs { agent, ..signs });
                assert_eq!(with(Some(AgentState::Leaving)) == Next::WatchLeave, mode != Never);
                assert!(matches!(
                    [with(Some(AgentState::Silent)), with(None)],
                    [Next::Exit(_), Next::Exit(_)]
                ));
                assert_eq!(next(Signs { waited: Duration::ZERO, ..signs }) == Next::Wait, mode != Never);
                calls.extend((next(signs) == Next::CallLeave).then_some((mode, pod_is_deleted)));
            }
        }
        assert_eq!(calls, [(Auto, Some(true)), (Always, Some(true)), (Always, Some(false)), (Always, None)]);
    }

    #[test]
    fn the_successor_decides_at_once_for_an_agent_that_is_held() {
        let held = Signs { waited: Duration::ZERO, is_held: true, pod_is_deleted: None, ..TURN_IS_OVER };
        let with_node = Signs { mode: WithNode, is_held: false, pod_is_deleted: Some(true), ..held };
        for signs in [held, with_node] {
            let answers =
                [None, Some(Ok(())), Some(Err("why"))].map(|may_stay| next(Signs { may_stay, ..signs }));
            assert_eq!(answers, [Next::AskAboutSuccessor, Next::Stay, Next::CallLeave]);
            assert_eq!(next(Signs { leaves_by_itself: true, ..signs }), Next::Wait);
            assert_eq!(next(Signs { agent: None, may_stay: Some(Err("why")), ..signs }), Next::Wait);
        }
        assert_eq!(next(Signs { mode: Always, ..held }), Next::Wait);
        let only_the_sidecar = Signs { pod_is_deleted: Some(false), ..with_node };
        assert_eq!(next(only_the_sidecar), Next::Wait);
        assert!(matches!(next(Signs { waited: SIGNS_WITHIN, ..only_the_sidecar }), Next::Exit(_)));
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
