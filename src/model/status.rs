//! The body of `/status`, and the rule that turns conditions into readiness. Pure.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::condition::{Condition, Reason, Severity};
use super::consul::{Agent, CatalogNode, FailingCheck, Health, Registrations, Service, Tls};
use super::restart::Restart;
use super::source::Source;
use super::wanted::Wanted;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// First Ready has not been proven yet.
    #[default]
    Starting,
    Ready,
    /// Ready, with trouble that is shared or concerns single pods.
    Degraded,
    Unready,
    Leaving,
}

impl State {
    pub fn of(conditions: &[Condition], was_ready: bool) -> Self {
        let has = |reason| conditions.iter().any(|condition| condition.reason == reason);
        if has(Reason::Leaving) {
            Self::Leaving
        } else if conditions.iter().any(|condition| condition.clears_ready) {
            Self::Unready
        } else if !was_ready && has(Reason::Starting) {
            Self::Starting
        } else if conditions.is_empty() {
            Self::Ready
        } else {
            Self::Degraded
        }
    }

    pub fn is_ready(self) -> bool {
        matches!(self, Self::Ready | Self::Degraded)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Degraded => "degraded",
            Self::Unready => "unready",
            Self::Leaving => "leaving",
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub ready: bool,
    pub state: State,
    /// The gravest of the conditions'.
    pub severity: Option<Severity>,
    pub conditions: Vec<ConditionStatus>,
    pub node: NodeStatus,
    pub services: Vec<ServiceStatus>,
    pub left_out: Vec<LeftOut>,
    pub read: Readings,
    pub restart: Option<Restart>,
    /// Other nodes of this DaemonSet that gossip has as failed.
    pub failed_clients: Vec<String>,
    /// Oldest first.
    pub actions: VecDeque<ActionStatus>,
    pub observe: bool,
    /// The name of its container, if `attach` has put this sidecar into a stock pod.
    #[serde(default)]
    pub attached: Option<String>,
    /// The next client pod would find the registrations, but for any that a condition names.
    #[serde(default)]
    pub kept: bool,
    /// Of the connection to the agent.
    pub tls: Tls,
    /// Why the last Event could not be written.
    pub events_error: Option<String>,
    pub version: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConditionStatus {
    pub reason: String,
    pub severity: Severity,
    pub message: String,
    pub hint: String,
    pub since: Timestamp,
}

/// When the sidecar last knew each side to be as the status shows it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Readings {
    pub agent: Option<Reading>,
    pub catalog: Option<Reading>,
    pub pods: Option<Reading>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub age_seconds: u64,
    /// A later read has failed, or is overdue.
    pub stale: bool,
}

/// What is not known is `null`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NodeStatus {
    pub kubernetes_name: String,
    pub name: Option<String>,
    pub id: Option<String>,
    pub address: Option<String>,
    pub catalog_id: Option<String>,
    pub catalog_address: Option<String>,
    pub serf_health: Option<Health>,
}

impl NodeStatus {
    pub fn new(kubernetes_name: String, agent: Option<&Agent>, entry: Option<&CatalogNode>) -> Self {
        let node = entry.and_then(|entry| entry.node.as_ref());
        Self {
            kubernetes_name,
            name: agent.map(|agent| agent.name.clone()),
            id: agent.map(|agent| agent.id.clone()),
            address: agent.map(|agent| agent.address.clone()),
            catalog_id: node.map(|node| node.id.clone()),
            catalog_address: node.map(|node| node.address.clone()),
            serf_health: entry.and_then(CatalogNode::serf_health).map(|check| check.status),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub id: String,
    pub name: String,
    pub address: String,
    pub port: i64,
    /// Which of our sources it is from; `null` for another writer's.
    pub source: Option<String>,
    pub pod: Option<String>,
    pub kubernetes_service: Option<String>,
    /// The worst of its checks on the agent, or what it would start with.
    pub health: Option<Health>,
    /// One of its checks, or of the node's, that does not pass.
    #[serde(default)]
    pub failing_check: Option<FailingCheck>,
    pub wanted: bool,
    pub on_agent: Option<bool>,
    pub in_catalog: Option<bool>,
}

/// How many services each view has. A view that could not be read has `None`.
#[derive(Serialize, Deserialize)]
pub struct ServiceCounts {
    pub wanted: usize,
    pub agent: Option<usize>,
    pub catalog: Option<usize>,
}

impl ServiceCounts {
    pub fn of(services: &[ServiceStatus]) -> Self {
        Self {
            wanted: services.iter().filter(|service| service.wanted).count(),
            agent: services.iter().map(|service| service.on_agent.map(usize::from)).sum(),
            catalog: services.iter().map(|service| service.in_catalog.map(usize::from)).sum(),
        }
    }
}

/// A pod of this node that a Kubernetes Service selects, and that `--services` does not register for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub service: String,
    pub pod: String,
    /// What follows "the Service".
    pub why: String,
}

/// Every service that is wanted, on the agent, or in the catalog, by ID.
pub fn services(
    wanted: &[Wanted],
    agent: Option<&Registrations>,
    catalog: Option<&Registrations>,
) -> Vec<ServiceStatus> {
    let mut rows = BTreeMap::new();
    for Wanted { id, name, source, pod, service: kubernetes_service, address, port, health, .. } in
        wanted.iter().cloned()
    {
        let (source, health) = (Some(source.name().into()), Some(health));
        rows.insert(
            id,
            ServiceStatus {
                name,
                address,
                port,
                source,
                pod,
                kubernetes_service,
                health,
                wanted: true,
                ..Default::default()
            },
        );
    }
    for (id, Service { name, address, port, .. }) in
        [agent, catalog].into_iter().flatten().flat_map(|h| &h.services)
    {
        let row = || ServiceStatus {
            name: name.clone(),
            address: address.clone(),
            port: *port,
            ..Default::default()
        };
        rows.entry(id.clone()).or_insert_with(row);
    }
    let mut worst = BTreeMap::new();
    for check in agent.iter().flat_map(|on_agent| on_agent.checks.values()) {
        let known = worst.entry(&*check.service_id).or_insert(check);
        *known = std::cmp::max_by_key(check, *known, |check| check.status);
    }
    let failure_of = |id: &str| worst.get(id)?.failure.as_deref().cloned();
    let finish = |(id, row): (String, ServiceStatus)| ServiceStatus {
        health: worst.get(&*id).map(|check| check.status).or(row.health),
        failing_check: failure_of(&id).or_else(|| failure_of("")),
        on_agent: agent.map(|on_agent| on_agent.services.contains_key(&id)),
        in_catalog: catalog.map(|on_agent| on_agent.services.contains_key(&id)),
        id,
        ..row
    };
    rows.into_iter().map(finish).collect()
}

/// Marks applications' own services that are not wanted, such as hidden ones, as self-registered all the same.
pub fn name_source(services: &mut [ServiceStatus], ids: BTreeSet<&str>) {
    for service in services.iter_mut().filter(|service| ids.contains(&*service.id)) {
        service.source.get_or_insert_with(|| Source::SelfRegistered.name().into());
    }
}

/// How many instances of each name callers find passing in this entry.
pub fn passing_instances(entry: &CatalogNode) -> BTreeMap<&str, i64> {
    let all = &entry.registrations;
    let failing = all.checks.values().filter(|check| check.status == Health::Critical);
    let failing: BTreeSet<_> = failing.map(|check| check.service_id.as_str()).collect();
    let mut counts = BTreeMap::new();
    for (id, service) in all.services.iter().filter(|(_, service)| service.kind != "connect-proxy") {
        *counts.entry(&*service.name).or_default() +=
            i64::from(!failing.contains(&**id) && !failing.contains(""));
    }
    counts
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ActionStatus {
    pub at: Timestamp,
    pub action: String,
    pub target: String,
    /// The condition that it repairs.
    pub reason: Option<String>,
    pub evidence: String,
    /// `ok`, `failed` or `observed`.
    pub result: String,
    pub error: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(reasons: &[Reason], was_ready: bool) -> State {
        State::of(&reasons.iter().map(|reason| Condition::new(*reason, "")).collect::<Vec<_>>(), was_ready)
    }

    #[test]
    fn only_a_fault_of_this_node_clears_ready() {
        let clearing: Vec<_> =
            Reason::ALL.iter().filter(|reason| !state(&[**reason], true).is_ready()).collect();
        assert_eq!(
            clearing,
            [
                &Reason::Leaving,
                &Reason::AgentDown,
                &Reason::GossipDown,
                &Reason::NameReserved,
                &Reason::ServicesDropped
            ]
        );
    }

    #[test]
    fn shared_trouble_does_not_stand_in_for_proof() {
        assert_eq!(state(&[Reason::NoLeader, Reason::Starting], false), State::Starting);
        assert_eq!(state(&[Reason::NoLeader], true), State::Degraded);
        assert_eq!(state(&[], true), State::Ready);
    }
}
