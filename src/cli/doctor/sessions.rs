//! The sessions on this node, and so the locks, that a rollout of the clients would end.

use super::args::Args;
use super::findings::Finding;
use super::node::AgentFacts;
use crate::consul::{Consul, Session};
use crate::model::LeaveMode;
use crate::model::consul::SERF_HEALTH;
use crate::plan::leave::cannot_stay;
use crate::util::text::{count, excerpt, some_of};

const CHECK: &str = "sessions";

pub async fn check(consul: &Consul, facts: &AgentFacts, args: &Args) -> Vec<Finding> {
    let Some(agent) = facts.agent.as_ref().ok().filter(|_| facts.reaches_servers()) else {
        return vec![Finding::skipped(CHECK, "needs a leader and agent:read")];
    };
    let with_node = args.features.leave == LeaveMode::WithNode;
    // Without --host-ip the address is taken on trust.
    let obstacle = args.pod.host_ip.or(agent.address.parse().ok()).and_then(|ip| cannot_stay(agent, ip));
    let stays = obstacle.is_none() && matches!(args.features.leave, LeaveMode::Auto | LeaveMode::WithNode);
    let obstacle = obstacle.filter(|_| with_node);
    let mut findings = Vec::from_iter(
        obstacle.map(|one| Finding::failed(CHECK, &one.message, one.hint()).because(one.reason)),
    );
    findings.push(match consul.sessions(&agent.name).await {
        Ok(sessions) => judge(&sessions, stays, args.features.registrations_dir.is_some()),
        Err(error) => Finding::skipped(CHECK, error.to_string()),
    });
    findings
}

fn judge(sessions: &[Session], stays: bool, keeps_checks: bool) -> Finding {
    // A session ends with any of its checks, and only the node's disk brings every kind of check back as it was.
    let ends =
        |session: &&Session| !stays || !keeps_checks && session.checks().any(|check| check != SERF_HEALTH);
    let describe = |session: &Session| {
        let checks = Some(some_of(session.checks())).filter(|checks| !checks.is_empty());
        excerpt(
            &format!("{} {} (checks: {})", session.id, session.name, checks.as_deref().unwrap_or("none")),
            400,
        )
    };
    match Vec::from_iter(sessions.iter().filter(ends).map(describe)) {
        ending if ending.is_empty() => {
            Finding::ok(CHECK, format!("{}, and a rollout ends none", count(sessions.len(), "session")))
        }
        ending => {
            let hint = match stays {
                true => "Tie those sessions to serfHealth alone.",
                false => {
                    "Expect their holders to fail over, or let the agent keep its address, as client.exposeGossipPorts does."
                }
            };
            let message = format!(
                "a rollout of the clients ends {}, and frees their locks",
                count(ending.len(), "session")
            );
            Finding::warning(CHECK, message, hint).listing(ending)
        }
    }
}
