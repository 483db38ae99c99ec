//! What Consul tells us and what we tell it, as plain values. Unknown fields are ignored, and `null`
//! counts as empty, because both vary between versions.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize};

pub const SERF_HEALTH: &str = "serfHealth";

pub type Meta = BTreeMap<String, String>;

pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    json: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Passing,
    Warning,
    #[default]
    #[serde(other)]
    Critical,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Weights {
    pub passing: i64,
    pub warning: i64,
}

impl Default for Weights {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

/// A service on the agent or in the catalog.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Service {
    /// Empty unless it is a proxy or a gateway.
    pub kind: String,
    #[serde(rename = "Service")]
    pub name: String,
    pub address: String,
    pub port: i64,
    #[serde(deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub meta: Meta,
    #[serde(deserialize_with = "or_default")]
    pub weights: Weights,
    pub modify_index: u64,
}

impl Service {
    pub fn meta(&self, key: &str) -> &str {
        self.meta.get(key).map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Check {
    #[serde(rename = "CheckID")]
    pub id: String,
    /// Empty for a check of the whole node.
    #[serde(rename = "ServiceID")]
    pub service_id: String,
    pub status: Health,
    #[serde(rename = "Name", deserialize_with = "super::seed::names_seed_check")]
    pub is_seed: bool,
    pub modify_index: u64,
}

/// Services and checks by ID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holdings {
    pub services: BTreeMap<String, Service>,
    pub checks: BTreeMap<String, Check>,
    /// Consul said that ACLs hid some of them.
    pub filtered: bool,
    /// On the agent. They are not among the services, so that each source registers its own as on an empty one.
    pub seeds: super::Seeds,
}

/// The agent, in its own words.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agent {
    pub id: String,
    pub name: String,
    pub datacenter: String,
    pub address: String,
    pub gossip_port: u16,
    pub leaving: bool,
    pub meta: Meta,
    pub tagged_addresses: Meta,
    /// How many gossip members it knows, itself included.
    pub members: usize,
}

impl Agent {
    /// Whether both are the same node at the same place.
    pub fn is(&self, other: &Self) -> bool {
        (&self.id, &self.name, &self.address) == (&other.id, &other.name, &other.address)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub name: String,
    pub id: String,
    pub address: String,
    pub port: u16,
    pub alive: bool,
    pub leaving: bool,
    /// Its Consul version, if it is a server.
    pub server_version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    pub all: Vec<Member>,
    pub filtered: bool,
}

pub fn host_and_port(address: &str, port: impl fmt::Display) -> String {
    match address.parse() {
        Ok(IpAddr::V6(_)) => format!("[{address}]:{port}"),
        _ => format!("{address}:{port}"),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "Node")]
    pub name: String,
    pub address: String,
    #[serde(deserialize_with = "or_default")]
    pub meta: Meta,
    pub modify_index: u64,
}

/// What the catalog holds under the agent's name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub node: Option<Node>,
    pub holdings: Holdings,
    /// A node of another name that has the agent's ID.
    pub id_holder: Option<Node>,
}

impl Entry {
    pub fn serf_health(&self) -> Option<&Check> {
        self.holdings.checks.get(SERF_HEALTH)
    }

    pub fn shows(&self, agent: &Agent) -> bool {
        self.node.as_ref().is_some_and(|node| node.id == agent.id && node.address == agent.address)
    }

    /// Shows this agent, and as alive.
    pub fn is_sound(&self, agent: &Agent) -> bool {
        self.shows(agent) && self.serf_health().is_some_and(|check| check.status == Health::Passing)
    }
}

/// Whether the agent's gossip layer runs. Nothing but a join tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gossip {
    Running,
    ShutDown,
}

/// The body of a service registration.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Registration {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub address: String,
    pub port: i64,
    pub tags: Vec<String>,
    pub meta: Meta,
    pub weights: Weights,
    pub checks: Vec<CheckDefinition>,
}

impl Registration {
    /// Compares only what we set: the agent adds tagged addresses of its own.
    pub fn matches(&self, service: &Service) -> bool {
        (&self.name, &self.address, self.port, &self.tags, &self.meta, self.weights)
            == (&service.name, &service.address, service.port, &service.tags, &service.meta, service.weights)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CheckDefinition {
    #[serde(rename = "CheckID")]
    pub id: String,
    pub name: String,
    /// Only for a new check: one that exists keeps its status.
    pub status: Health,
    #[serde(rename = "TTL")]
    pub ttl: &'static str,
}
