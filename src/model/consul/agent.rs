//! The agent, and the gossip pool as it sees that.

use std::fmt;
use std::net::IpAddr;

use super::service::Meta;
use crate::model::condition::{Condition, Reason};
use crate::util::text::some_of;

/// The agent, as `/v1/agent/self` describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agent {
    pub id: String,
    pub name: String,
    pub datacenter: String,
    pub version: String,
    pub address: String,
    pub gossip_port: u16,
    pub leaving: bool,
    pub leaves_on_terminate: bool,
    /// False also if the agent does not say.
    pub acls_are_off: bool,
    pub meta: Meta,
    pub tagged_addresses: Meta,
    /// How many gossip members it knows, itself included.
    pub members: usize,
}

impl Agent {
    /// Whether it knows an HTTP check's `DisableRedirects`. Without that, a pod can send the agent to any address.
    pub fn can_refuse_redirects(&self) -> bool {
        matches!(self.release(), [1, 9, (17..)] | [1, 10, (10..)]) || self.release() >= [1, 11, 5]
    }

    pub fn names_files_by_sha256(&self) -> bool {
        matches!(self.release(), [1, 9, (11..)]) || self.release() >= [1, 10, 4]
    }

    fn release(&self) -> [u32; 3] {
        let mut numbers = self.version.split(['.', '-', '+']).map(|number| number.parse().unwrap_or(0));
        std::array::from_fn(|_| numbers.next().unwrap_or(0))
    }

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

impl Member {
    /// Whether it is a server, or may be `agent` or a rival of it. `entry_id` is in the catalog under its name.
    pub fn concerns(&self, agent: &Agent, entry_id: Option<&str>) -> bool {
        self.server_version.is_some()
            || self.name.eq_ignore_ascii_case(&agent.name)
            || self.id == agent.id
            || Some(&*self.id) == entry_id
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    /// Those that were asked for.
    pub kept: Vec<Member>,
    pub total: usize,
    /// The names of some clients that gossip has as failed.
    pub failed: Vec<String>,
    /// How many servers are in the Raft of the one that was asked, or 0 if that is unknown.
    pub peers: usize,
    pub filtered: bool,
}

impl Members {
    pub fn live_servers(&self) -> impl Iterator<Item = &Member> {
        self.kept.iter().filter(|member| member.alive && member.server_version.is_some())
    }

    /// A server that is just joining looks the same for a moment.
    pub fn two_clusters(&self) -> Option<Condition> {
        let live = self.live_servers().count();
        (1..live).contains(&self.peers).then(|| {
            let all = some_of(self.live_servers().map(|server| format!("{} at {}", server.name, server.address)));
            let message = format!(
                "gossip has {live} live servers ({all}), and the one that answers has {} in its Raft, so this \
                 agent has probably joined two clusters with one datacenter name",
                self.peers
            );
            Condition::new(Reason::TwoClusters, message)
        })
    }
}

pub fn host_and_port(address: &str, port: impl fmt::Display) -> String {
    match address.parse() {
        Ok(IpAddr::V6(_)) => format!("[{address}]:{port}"),
        _ => format!("{address}:{port}"),
    }
}

/// Whether the agent's gossip layer runs. Nothing but a join tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gossip {
    Running,
    ShutDown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tls {
    #[default]
    Off,
    Verified,
    /// `CONSUL_HTTP_SSL_VERIFY` is false.
    Unverified,
}
