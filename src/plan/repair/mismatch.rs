//! How this node's catalog entry fails to show the agent. The repairs and `doctor` share this one answer.

use super::duplicates::describe;
use crate::model::consul::{Agent, CatalogNode};
use crate::model::{Condition, Reason};

/// `NameReserved` if the entry has another node ID, and `CatalogDrift` if it is missing or wrong otherwise.
pub fn mismatch(agent: &Agent, entry: &CatalogNode) -> Option<Condition> {
    let drift = |message| Some(Condition::new(Reason::CatalogDrift, message));
    let Some(node) = &entry.node else { return drift("the catalog lacks this node".into()) };
    let holder = format!("the catalog has {}", describe(&node.name, &node.id, &node.address));
    if node.id != agent.id && !node.id.is_empty() {
        Some(Condition::new(Reason::NameReserved, format!("{holder} and the agent has ID {}", agent.id)))
    } else if !entry.shows(agent) {
        drift(holder)
    } else if entry.serf_health().is_none() {
        drift("the catalog lacks this node's serfHealth".into())
    } else {
        None
    }
}
