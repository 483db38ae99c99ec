//! The two decisions of a leave. Pure.

use clap::ValueEnum;

use crate::model::consul::{Agent, Node};

/// What the agent did in the time that it had to begin its own leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Leaving,
    Staying,
    /// It has exited, or does not say.
    Silent,
}

#[derive(Debug, PartialEq)]
pub enum Course {
    Watch,
    CallLeave,
    Exit(&'static str),
}

/// `pod_deleted` is `None` when Kubernetes cannot tell us.
pub fn course(mode: LeaveMode, conduct: Conduct, pod_deleted: Option<bool>) -> Course {
    match (mode, conduct, pod_deleted) {
        (LeaveMode::Never, ..) => Course::Exit("no leave is asked for"),
        (_, Conduct::Leaving, _) => Course::Watch,
        // It may be leaving already, and a second trigger makes a leave slower.
        (_, Conduct::Silent, _) => Course::Exit("the agent does not answer, so its leave is unconfirmed"),
        (LeaveMode::Always, ..) | (_, _, Some(true)) => Course::CallLeave,
        (_, _, Some(false)) => Course::Exit("only the sidecar is stopping, so the agent stays"),
        (_, _, None) => Course::Exit("cannot tell whether this pod is being deleted, so the agent stays"),
    }
}

/// A successor has our name and ID too, and on the host's network our address.
pub fn is_ours(node: &Node, agent: &Agent) -> bool {
    let pod_name = node.meta.get("pod-name");
    node.id == agent.id
        && node.address == agent.address
        && (pod_name.is_none() || pod_name == agent.meta.get("pod-name"))
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum LeaveMode {
    /// Only when this pod is being deleted
    Auto,
    /// On every SIGTERM
    Always,
    /// Never, and do not wait for the agent's own leave
    Never,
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
                assert_eq!(course(mode, Conduct::Leaving, pod_deleted) == Course::Watch, mode != Never);
                assert!(matches!(course(mode, Conduct::Silent, pod_deleted), Course::Exit(_)));
                if course(mode, Conduct::Staying, pod_deleted) == Course::CallLeave {
                    calls.push((mode, pod_deleted));
                }
            }
        }
        assert_eq!(calls, [(Auto, Some(true)), (Always, Some(true)), (Always, Some(false)), (Always, None)]);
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
