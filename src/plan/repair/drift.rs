//! How this node's catalog entry differs from the agent. The repairs and `doctor` share these answers.

use std::collections::BTreeSet;

use super::duplicates::describe;
use crate::model::consul::{Agent, CatalogNode, Registrations, Service};
use crate::model::{Condition, Reason};
use crate::util::text::some_of;

/// The leader registers this on servers, and no agent holds it.
const SERVERS_OWN: &str = "consul";

/// Whether the catalog has the agent's service, its checks aside.
pub fn has_service(agent: &Registrations, catalog: &Registrations, id: &str) -> bool {
    // Not tags, which EnableTagOverride lets differ. The catalog gives a multi-port service no port.
    let same = |(ours, its): (&Service, &Service)| {
        (&ours.name, &ours.address, ours.meta_digest) == (&its.name, &its.address, its.meta_digest)
            && [ours.port, 0].contains(&its.port)
    };
    agent.services.get(id).zip(catalog.services.get(id)).is_some_and(same)
}

#[derive(Debug, Default, PartialEq)]
pub struct Drift {
    /// Services that the catalog lacks or has wrong, checks included. The empty ID is the node's own checks.
    pub missing: BTreeSet<String>,
    /// Services that only the catalog has.
    pub stale: BTreeSet<String>,
}

impl Drift {
    pub fn between(agent: &Registrations, catalog: &Registrations) -> Self {
        let services = agent.services.iter().filter(|(id, _)| !has_service(agent, catalog, id));
        let checks =
            agent.checks.values().filter(|a| catalog.checks.get(&a.id).is_none_or(|b| b.status != a.status));
        // The catalog ignores case in IDs, so a removal there would also hit the agent's spelling.
        let on_agent: BTreeSet<_> = agent.services.keys().map(|id| id.to_lowercase()).collect();
        // Past the limits, the two sides may have left out different services of other writers.
        let is_seen = |side: &Registrations, id: &str| {
            agent.excess + catalog.excess == 0 || side.services.get(id).is_none_or(Service::is_managed)
        };
        Self {
            missing: services
                .map(|(id, _)| id)
                .chain(checks.map(|check| &check.service_id))
                .filter(|id| is_seen(agent, id))
                .cloned()
                .collect(),
            stale: catalog
                .services
                .keys()
                .filter(|id| {
                    *id != SERVERS_OWN && !on_agent.contains(&id.to_lowercase()) && is_seen(catalog, id)
                })
                .cloned()
                .collect(),
        }
    }

    pub fn describe(&self) -> String {
        let part = |(what, ids): (&str, &BTreeSet<String>)| {
            let names = ids.iter().map(|id| if id.is_empty() { "the node's checks" } else { id });
            (!ids.is_empty()).then(|| format!("{what}: {}", some_of(names)))
        };
        let parts =
            [("the catalog lacks or has wrong", &self.missing), ("only the catalog has", &self.stale)];
        parts.into_iter().filter_map(part).collect::<Vec<_>>().join("; ")
    }

    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.stale.is_empty()
    }

    /// What was already so in `earlier`. Agent and catalog are read one after the other, so a difference
    /// that is seen once may be a change in flight.
    pub fn confirmed_by(&self, earlier: &Self) -> Self {
        Self { missing: &self.missing & &earlier.missing, stale: &self.stale & &earlier.stale }
    }
}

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
