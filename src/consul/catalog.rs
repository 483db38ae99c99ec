//! Calls that reach the servers. Each write names this node and no other.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::Consul;
use super::reply::Reply;
use super::transport::Call;
use crate::model::consul::{
    Agent, CatalogNode, Check, CheckReport, Claim, ConsulError, ErrorKind, Meta, Node, Purpose, Quota,
    READ_CATALOG, Registrations, Result, SERF_HEALTH, SerfHealth, Service, Token,
};
use crate::util::clock::secs;
use crate::util::json::Item;

pub const WRITE_NODE: Purpose = Purpose { what: "change this node's catalog entry", needs: "node:write" };
pub const WRITE_SERVICE: Purpose = Purpose { what: "mend a service in the catalog", needs: "service:write" };

const NO_SERVICE: &str = r#"ID == """#;
pub const SERVICES_FIELD: Option<&str> = Some("Services");

pub struct NodeServices {
    pub node: Option<Node>,
    pub services: Quota<Service>,
    pub filtered: bool,
}

fn node_in(reply: &Reply) -> Result<Option<Node>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Outline {
        node: Option<Node>,
    }
    Ok(reply.json::<Option<Outline>>()?.and_then(|outline| outline.node))
}

/// Of one reply of a feed.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fingerprint {
    pub content: u64,
    /// Without the checks' output, which the agent syncs every few minutes each.
    pub digest: u64,
    /// Without the services and their checks.
    pub node: u64,
}

/// The two reads that between them wake for every change to a node.
#[derive(Clone, Copy)]
pub enum Feed {
    Services,
    Checks,
}

impl Feed {
    pub(super) fn consistent(self, node: &str) -> Call {
        self.call(node).query("consistent", "")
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

    /// Looks a node up by name or by ID.
    pub async fn catalog_node(&self, name_or_id: &str) -> Result<Option<Node>> {
        node_in(
            &self.transport.send(Feed::Services.consistent(name_or_id).query("filter", NO_SERVICE)).await?,
        )
    }

    /// Of any node, from any server.
    pub async fn node_meta(&self, name: &str) -> Result<Meta> {
        let call = Feed::Services.call(name).query("stale", "").query("filter", NO_SERVICE);
        Ok(node_in(&self.transport.send(call).await?)?.map(|node| node.meta).unwrap_or_default())
    }

    pub async fn catalog_services(&self, name: &str) -> Result<NodeServices> {
        let (services, reply) = self.read_services(Feed::Services.consistent(name), SERVICES_FIELD).await?;
        // A name that looks like the start of a node ID finds that node.
        let node = node_in(&reply)?.filter(|node| node.name.eq_ignore_ascii_case(name));
        let services = if node.is_some() { services } else { Quota::new(0) };
        Ok(NodeServices { node, services, filtered: reply.filtered })
    }

    /// Catalog sync keeps a whole cluster's instances on one node. Also says whether ACLs hid some.
    pub async fn services_of_other_node(&self, name: &str) -> Result<(BTreeMap<String, Service>, bool)> {
        let add = |all: &mut BTreeMap<_, _>, item: Item| {
            item.decode().map(|one| all.extend(Some(item.key).zip(one)))
        };
        let (all, reply) =
            self.fold(Feed::Services.consistent(name), SERVICES_FIELD, BTreeMap::new, add).await?;
        Ok((all, reply.filtered))
    }

    pub async fn catalog_entry(&self, agent: &Agent) -> Result<CatalogNode> {
        let NodeServices { node, services, filtered } = self.catalog_services(&agent.name).await?;
        let (checks, reply) = self.read_checks(Feed::Checks.consistent(&agent.name), &services).await?;
        let id_holder = match &node {
            Some(node) if node.id == agent.id => None,
            _ => self
                .catalog_node(&agent.id)
                .await?
                .filter(|node| !node.name.eq_ignore_ascii_case(&agent.name)),
        };
        let registrations = Registrations::of(services, checks, filtered || reply.filtered);
        Ok(CatalogNode { node, registrations, id_holder })
    }

    /// Waits until `feed` may have moved past `index`. Returns the new index. A brief reply has no services.
    pub async fn await_change(
        &self,
        feed: Feed,
        node: &str,
        is_brief: bool,
        index: u64,
        wait: Duration,
    ) -> Result<(u64, Fingerprint)> {
        let (field, filter) = match feed {
            Feed::Services => (SERVICES_FIELD, NO_SERVICE),
            Feed::Checks => (None, r#"ServiceID == """#),
        };
        let call = feed.call(node).query("index", index).query("wait", format!("{}s", wait.as_secs()));
        let call = if is_brief { call.query("filter", filter) } else { call };
        // Consul adds up to a sixteenth to the wait.
        let incoming = self.transport.open(&call.within(wait + wait / 16 + secs(10))).await?;
        let [mut content, mut digest, mut own]: [DefaultHasher; 3] = Default::default();
        let mut each = |item: Item| {
            item.hash(&mut content);
            match feed {
                Feed::Services => item.hash(&mut digest),
                Feed::Checks => item.decode()?.into_iter().for_each(|check: Check| {
                    (check.id, check.status).hash(if check.service_id.is_empty() {
                        &mut own
                    } else {
                        &mut digest
                    });
                }),
            }
            Ok(())
        };
        let reply = incoming.split(field, &mut each).await?;
        if field.is_some() {
            node_in(&reply)?.map(|node| node.modify_index).hash(&mut own);
        }
        Ok((
            reply.index,
            Fingerprint { content: content.finish(), digest: digest.finish(), node: own.finish() },
        ))
    }

    /// Waits until the node's checks may have moved past `index`, as when the node is deleted. Returns the new index,
    /// and whether the leader has the node as failed.
    pub async fn await_checks(&self, node: &str, index: u64, wait: Duration) -> Result<(u64, bool)> {
        let call =
            Feed::Checks.call(node).query("index", index).query("wait", format!("{}ms", wait.as_millis()));
        let call = call.query("filter", r#"CheckID == "serfHealth" and Status == "critical""#);
        let reply = self.transport.open(&call).await?.whole().await?;
        Ok((reply.index.max(1), reply.json::<Vec<IgnoredAny>>().is_ok_and(|failed| !failed.is_empty())))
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
