//! Calls that reach the servers. Each names this node and no other.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::Consul;
use super::transport::{Call, Reply};
use crate::model::consul::{
    Agent, CatalogNode, Check, CheckReport, Claim, ConsulError, ErrorKind, Health, Node, Purpose,
    READ_CATALOG, Registrations, Result, SERF_HEALTH, SerfHealth, Service, Token,
};
use crate::util::clock::secs;
use crate::util::text::or_default;

pub const WRITE_NODE: Purpose = Purpose { what: "change this node's catalog entry", needs: "node:write" };
pub const WRITE_SERVICE: Purpose = Purpose { what: "mend a service in the catalog", needs: "service:write" };

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "S: DeserializeOwned")]
pub struct NodeServices<S = Service> {
    pub node: Option<Node>,
    #[serde(default, deserialize_with = "or_default")]
    pub services: BTreeMap<String, S>,
    #[serde(skip)]
    pub filtered: bool,
}

/// The two reads that between them wake for every change to a node.
#[derive(Clone, Copy)]
pub enum Feed {
    Services,
    Checks,
}

impl Feed {
    /// All that matters in a reply of checks. The agent also syncs their output, every few minutes each.
    pub fn statuses(self, body: &[u8]) -> Option<Vec<(String, Health)>> {
        let checks: Vec<Check> =
            matches!(self, Self::Checks).then(|| serde_json::from_slice(body).ok())??;
        Some(checks.into_iter().map(|check| (check.id, check.status)).collect())
    }

    fn call(self, node: &str) -> Call {
        let path = match self {
            Self::Services => "v1/catalog/node",
            Self::Checks => "v1/health/node",
        };
        Call::get(READ_CATALOG, path).of(node)
    }
}

/// Whose token a write for another writer's service is made with. Ours would let in what its owner may not register.
pub enum Author {
    Sidecar,
    /// The token, if any, that the service was registered with.
    Owner(Option<Token>),
    Unknown,
}

/// Undoes what the agent's API does to a service that Consul would refuse to take back.
pub fn as_catalog_takes_it(mut service: Value) -> Value {
    // The API drops the flag that lets an upstream from a config entry have no listener.
    let upstreams = service.pointer_mut("/Proxy/Upstreams").and_then(Value::as_array_mut);
    for upstream in upstreams.into_iter().flatten().filter_map(Value::as_object_mut) {
        if upstream.get("LocalBindPort").is_none_or(|port| port == 0)
            && !upstream.contains_key("LocalBindSocketPath")
        {
            upstream.insert("CentrallyConfigured".into(), true.into());
        }
    }
    if let Some(fields) = service.as_object_mut() {
        let multi_port = fields.get("Ports").and_then(Value::as_array).is_some_and(|ports| !ports.is_empty())
            && fields.get("Kind").is_none_or(|kind| kind != "connect-proxy");
        fields.retain(|key, _| !(key == "ContentHash" || key == "Datacenter" || multi_port && key == "Port"));
    }
    service
}

/// Holds only if the node's `ModifyIndex` is `index`, or there is no node and that is 0.
pub fn node_operation(agent: &Agent, index: u64) -> Value {
    json!({"Node": {"Verb": "cas", "Node": {
        "ID": agent.id, "Node": agent.name, "Address": agent.address, "Datacenter": agent.datacenter,
        "TaggedAddresses": agent.tagged_addresses, "Meta": agent.meta, "ModifyIndex": index}}})
}

pub fn delete_node(node: &Node) -> Value {
    json!({"Node": {"Verb": "delete-cas", "Node": {
        "ID": node.id, "Node": node.name, "Address": node.address, "ModifyIndex": node.modify_index}}})
}

impl Agent {
    /// Makes the node if there is none, and otherwise leaves that as it is.
    pub fn catalog_registration(&self, service: Option<&Value>, checks: &[impl Serialize]) -> Value {
        json!({
            "ID": self.id, "Node": self.name, "Address": self.address, "NodeMeta": self.meta,
            "SkipNodeUpdate": true, "Service": service, "Checks": checks})
    }
}

impl Consul {
    /// Answers at once, where other calls wait 7 s for a leader.
    pub async fn require_leader(&self) -> Result<()> {
        let leader: String = self.read(Call::get(READ_CATALOG, "v1/status/leader")).await?;
        if leader.is_empty() {
            Err(ConsulError::new(ErrorKind::NoLeader, READ_CATALOG, "no leader"))
        } else {
            Ok(())
        }
    }

    async fn read_consistently(&self, feed: Feed, node: &str) -> Result<Reply> {
        self.transport.send(feed.call(node).query("consistent", "")).await
    }

    /// Looks a node up by name or by ID.
    pub async fn catalog_node(&self, name_or_id: &str) -> Result<Option<Node>> {
        let without_services =
            Feed::Services.call(name_or_id).query("consistent", "").query("filter", r#"ID == """#);
        let reply = self.transport.send(without_services).await?;
        Ok(reply.json::<Option<NodeServices>>()?.and_then(|reply| reply.node))
    }

    pub async fn catalog_services<S: DeserializeOwned>(&self, name: &str) -> Result<NodeServices<S>> {
        let reply = self.read_consistently(Feed::Services, name).await?;
        // A name that looks like the start of a node ID finds that node.
        let found = reply.json::<Option<NodeServices<S>>>()?;
        let found = found
            .filter(|found| found.node.as_ref().is_some_and(|node| node.name.eq_ignore_ascii_case(name)));
        let (node, services) = found.map(|found| (found.node, found.services)).unwrap_or_default();
        Ok(NodeServices { node, services, filtered: reply.filtered })
    }

    pub async fn catalog_entry(&self, agent: &Agent) -> Result<CatalogNode> {
        let NodeServices { node, services, filtered } = self.catalog_services(&agent.name).await?;
        let reply = self.read_consistently(Feed::Checks, &agent.name).await?;
        let checks =
            reply.json::<Option<Vec<Check>>>()?.into_iter().flatten().map(|c| (c.id.clone(), c)).collect();
        let id_holder = match &node {
            Some(node) if node.id == agent.id => None,
            _ => self
                .catalog_node(&agent.id)
                .await?
                .filter(|node| !node.name.eq_ignore_ascii_case(&agent.name)),
        };
        Ok(CatalogNode {
            node,
            registrations: Registrations {
                services,
                checks,
                filtered: filtered || reply.filtered,
                ..Registrations::default()
            },
            id_holder,
        })
    }

    /// Waits until `feed` may have moved past `index`. Returns the new index and the raw content.
    pub async fn await_change(
        &self,
        feed: Feed,
        node: &str,
        index: u64,
        wait: Duration,
    ) -> Result<(u64, Vec<u8>)> {
        let call = feed.call(node).query("index", index).query("wait", format!("{}s", wait.as_secs()));
        // Consul adds up to a sixteenth to the wait.
        let reply = self.transport.send_once(&call.within(wait + wait / 16 + secs(10))).await?;
        Ok((reply.index, reply.body))
    }

    /// Waits until the node's checks may have moved past `index`, as when the node is deleted. Returns the new index.
    pub async fn await_checks(&self, node: &str, index: u64, wait: Duration) -> Result<u64> {
        let call =
            Feed::Checks.call(node).query("index", index).query("wait", format!("{}ms", wait.as_millis()));
        Ok(self.transport.send_once(&call.query("filter", r#"CheckID == """#)).await?.index.max(1))
    }

    /// One transaction. The entry's services stay, so that those which are still true see no gap.
    pub async fn claim_node(&self, agent: &Agent, claim: Claim) -> Result<()> {
        let serf_health = |verb, index| {
            json!({"Check": {"Verb": verb, "Check": {
                "Node": agent.name, "CheckID": SERF_HEALTH, "Name": "Serf Health Status",
                "Status": "passing", "Output": "Agent alive and reachable", "ModifyIndex": index}}})
        };
        let node = node_operation(agent, claim.node_index);
        let operations = match claim.serf_health {
            SerfHealth::Keep => json!([node]),
            SerfHealth::Create => json!([node, serf_health("cas", 0)]),
            SerfHealth::Replace(index) => {
                json!([serf_health("delete-cas", index), node, serf_health("cas", 0)])
            }
        };
        self.transact(WRITE_NODE, &operations).await
    }

    pub async fn remove_node(&self, node: &Node) -> Result<()> {
        self.transact(WRITE_NODE, &json!([delete_node(node)])).await
    }

    pub async fn remove_from_catalog(
        &self,
        agent: &Agent,
        id: &str,
        service: &str,
        index: u64,
    ) -> Result<()> {
        let service = json!({"ID": id, "Service": service, "ModifyIndex": index});
        let operation = json!({"Service": {"Verb": "delete-cas", "Node": agent.name, "Service": service}});
        self.transact(WRITE_SERVICE, &json!([operation])).await
    }

    /// Writes what the agent's own sync would. Registering with the agent again is no substitute: newer
    /// agents take an unchanged registration as already in sync, and it would replace the owner's token.
    pub async fn copy_to_catalog(
        &self,
        agent: &Agent,
        service: Option<Value>,
        checks: &[&CheckReport],
        author: Author,
    ) -> Result<()> {
        let of_service = service.is_some() || checks.iter().any(|check| !check.service_id.is_empty());
        let purpose = if of_service { WRITE_SERVICE } else { WRITE_NODE };
        let body = agent.catalog_registration(service.map(as_catalog_takes_it).as_ref(), checks);
        let call = Call::put(purpose, "v1/catalog/register").json(&body);
        self.write_as(author, call).await
    }

    pub(super) async fn write_as(&self, author: Author, call: Call) -> Result<()> {
        let purpose = call.purpose;
        let refused = |why| Err(ConsulError::new(ErrorKind::Refused, purpose, why));
        match author {
            Author::Sidecar => self.write(call).await,
            Author::Owner(token) => match self.transport.send(call.token(token.as_ref())).await {
                Err(error) if error.kind == ErrorKind::Forbidden => {
                    refused("the token that registered it is revoked, or may not write it")
                }
                reply => reply.map(drop),
            },
            Author::Unknown => {
                refused("the token that registered it is unknown, so it is left to the agent's next sync")
            }
        }
    }

    async fn transact(&self, purpose: Purpose, operations: &Value) -> Result<()> {
        self.write(Call::put(purpose, "v1/txn").json(operations)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Consul 1.22 shows the default port twice, and refuses a service that sets both.
    #[test]
    fn a_multi_port_service_is_copied_without_its_single_port() {
        let ports = json!([{"Name": "http", "Port": 80, "Default": true}]);
        let shown = json!({"ID": "a", "Port": 80, "Ports": ports, "ContentHash": "1", "Datacenter": "dc1"});
        assert_eq!(as_catalog_takes_it(shown), json!({"ID": "a", "Ports": ports}));
        assert_eq!(as_catalog_takes_it(json!({"Port": 80, "Ports": []})), json!({"Port": 80, "Ports": []}));
    }

    #[test]
    fn only_an_upstream_with_no_listener_is_marked_as_central() {
        let upstreams =
            json!([{"LocalBindPort": 1}, {"LocalBindSocketPath": "/s"}, {"DestinationName": "*"}]);
        let taken = as_catalog_takes_it(json!({"Proxy": {"Upstreams": upstreams}}));
        let marks = [0, 1, 2].map(|n| taken["Proxy"]["Upstreams"][n]["CentrallyConfigured"] == true);
        assert_eq!(marks, [false, false, true]);
    }
}
