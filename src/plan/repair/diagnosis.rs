//! Names a node's broken states from one look, for `doctor`. The planner, which acts, waits for more proof.

use super::drift::{Drift, mismatch};
use super::duplicates::{self, describe};
use crate::model::consul::{Agent, CatalogNode, Health, Member, Registrations};
use crate::model::{Condition, Reason};

/// `members` is the whole list, which shows that the token can see this node's entry.
pub fn diagnose(
    agent: &Agent,
    members: &[Member],
    on_agent: &Registrations,
    entry: &CatalogNode,
) -> Vec<Condition> {
    if agent.leaving {
        return vec![Condition::new(Reason::Leaving, "the agent is leaving the cluster")];
    }
    let us = describe(&agent.name, &agent.id, &agent.address);
    let serf_health = entry.serf_health().map(|check| check.status);
    let mut found = Vec::new();
    let mut report = |reason, message: String| found.push(Condition::new(reason, message));

    let id_holder = entry.id_holder.as_ref().map(|node| describe(&node.name, &node.id, &node.address));
    if let Some(duplicate) = duplicates::among(members, agent, entry).or(id_holder) {
        report(
            Reason::DuplicateNode,
            format!("another agent claims the name or the ID of {us}: {duplicate}"),
        );
    }
    let drift = Drift::between(on_agent, &entry.registrations);
    match mismatch(agent, entry) {
        Some(wrong) => report(wrong.reason, wrong.message),
        None if !drift.is_empty() => report(Reason::CatalogDrift, drift.describe()),
        None => {}
    }
    if entry.shows(agent) && serf_health == Some(Health::Critical) {
        report(Reason::AwaitingRejoin, "the servers' gossip has this node as failed".into());
    }
    found.sort_by_key(|condition| condition.reason);
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::consul::{Check, Node, SERF_HEALTH};

    #[test]
    fn each_broken_state_has_its_name() {
        use Reason::*;
        let agent = Agent { id: "new".into(), name: "node".into(), ..Agent::default() };
        let twin = [Member { name: "NODE".into(), alive: true, ..Member::default() }];
        let cases: [(_, _, &[Member], &[Reason]); 5] = [
            ("new", Health::Passing, &[], &[]),
            ("old", Health::Passing, &[], &[NameReserved]),
            ("", Health::Passing, &[], &[CatalogDrift]),
            ("new", Health::Critical, &[], &[AwaitingRejoin]),
            ("new", Health::Passing, &twin, &[DuplicateNode]),
        ];
        for (id, status, members, expected) in cases {
            let mut entry = CatalogNode {
                node: Some(Node { id: id.into(), ..Node::default() }),
                ..CatalogNode::default()
            };
            entry.registrations.checks.insert(SERF_HEALTH.into(), Check { status, ..Check::default() });
            let found = diagnose(&agent, members, &Registrations::default(), &entry);
            assert_eq!(found.iter().map(|condition| condition.reason).collect::<Vec<_>>(), expected);
        }
    }
}
