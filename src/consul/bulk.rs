//! Writes this node's services to the catalog alone, in as few requests as Consul allows.
//!
//! The time that this takes is the gap in discovery, and the sidecar has little CPU. So definitions stay the
//! text that the agent sent, and all services go before any check: one without checks counts as passing.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::catalog::{
    Feed, NodeServices, SERVICES_FIELD, WRITE_NODE, WRITE_SERVICE, as_catalog_takes_it, delete_node,
    node_operation,
};
use super::client::Consul;
use super::reply::Reply;
use super::transport::Call;
use crate::model::consul::{
    Agent, BRIDGE_MARK, CheckReport, ConsulError, ErrorKind, Json, Node, READ_SERVICES, Result,
};
use crate::util::clock::millis;
use crate::util::json::{Item, fits_as_tree};

/// Consul takes 64 in a transaction, and two may be the node's.
const MAX_OPERATIONS: usize = 62;
/// Half of what it takes by default.
const MAX_BYTES: usize = 256 << 10;
/// Of the definitions on a bridge together. Those past it have a gap.
const MAX_BRIDGE: usize = 3 << 20;
const AT_ONCE: usize = 4;
const WRITE_BACK_EVERY: std::time::Duration = millis(50);
/// What a transaction keeps of a service in every version, or has no need of.
#[rustfmt::skip]
const PLAIN_FIELDS: &[&str] = &[
    "ID", "Service", "Address", "Port", "Tags", "Meta", "Weights", "EnableTagOverride", "Datacenter",
    "Namespace", "Partition", "CreateIndex", "ModifyIndex",
];

/// One service on the bridge.
pub struct BridgedService {
    pub id: String,
    service: Json,
    checks: Vec<CheckReport>,
    /// Whether a transaction would lose nothing of it.
    is_plain: bool,
}

impl BridgedService {
    pub fn new(id: String, service: Json, checks: Vec<CheckReport>) -> Self {
        Self { is_plain: is_plain(&service.0), id, service, checks }
    }
}

/// Not a proxy, say, or a service with a tagged address that is not just its own.
fn is_plain(service: &RawValue) -> bool {
    let Ok(fields) = serde_json::from_str::<BTreeMap<&str, &RawValue>>(service.get()) else { return false };
    let parse = |field: &RawValue| serde_json::from_str::<Value>(field.get()).unwrap_or_default();
    let own = |key| fields.get(key).map(|field| parse(field));
    let own = json!({"Address": own("Address"), "Port": own("Port")});
    let is_derived = |(tag, address): (&String, &Value)| tag.contains("an_ipv") && *address == own;
    fields.iter().filter(|(key, _)| !PLAIN_FIELDS.contains(key)).all(|(key, field)| match *key {
        "TaggedAddresses" => parse(field).as_object().into_iter().flatten().all(is_derived),
        _ => is_blank(&parse(field)),
    })
}

fn is_blank(value: &Value) -> bool {
    value
        .as_object()
        .map_or(value.is_null() || value == "" || value == false, |fields| fields.values().all(is_blank))
}

#[derive(Serialize)]
#[serde(rename_all_fields = "PascalCase")]
enum Operation<'a> {
    Service { verb: &'static str, node: &'a str, service: &'a RawValue },
    Check { verb: &'static str, check: &'a CheckReport },
}

/// Encoded operations, each with the ID of its service.
type Batch<'a> = Vec<(&'a str, Box<RawValue>)>;

fn batches<'a>(operations: impl Iterator<Item = (&'a str, Operation<'a>)>) -> Vec<Batch<'a>> {
    let (mut batches, mut bytes) = (Vec::<Batch>::new(), 0);
    for (id, json) in operations.filter_map(|(id, operation)| Some((id, to_raw_value(&operation).ok()?))) {
        bytes += json.get().len();
        match batches.last_mut().filter(|batch| batch.len() < MAX_OPERATIONS && bytes <= MAX_BYTES) {
            Some(batch) => batch.push((id, json)),
            None => {
                bytes = json.get().len();
                batches.push(vec![(id, json)]);
            }
        }
    }
    batches
}

/// The node's index, from the reply to a transaction that wrote it.
fn node_index(reply: &Reply) -> Result<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Outcome {
        results: Vec<Written>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Written {
        node: Option<Box<Node>>,
    }
    let node = reply.json::<Outcome>()?.results.into_iter().find_map(|written| written.node);
    node.map(|node| node.modify_index)
        .ok_or_else(|| ConsulError::new(ErrorKind::Failed, WRITE_NODE, "the reply lacks the node"))
}

impl Consul {
    /// Every field of each whose ID is `needed`.
    pub async fn agent_services(&self, needed: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Json>> {
        self.definitions(Call::get(READ_SERVICES, "v1/agent/services"), None, needed).await
    }

    async fn definitions(
        &self,
        call: Call,
        field: Option<&str>,
        needed: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<String, Json>> {
        let add = |(all, bytes): &mut (BTreeMap<_, _>, usize), item: Item| {
            let json: Option<Json> = if needed(&item.key) { item.decode()? } else { None };
            let fits =
                |json: &Json| *bytes + json.size() <= MAX_BRIDGE && fits_as_tree(json.0.get().as_bytes());
            if let Some(json) = json.filter(fits) {
                *bytes += json.size();
                all.insert(item.key, json);
            }
            Ok(())
        };
        Ok(self.fold(call, field, Default::default, add).await?.0.0)
    }

    /// Each transaction holds only while the node's entry is as `found`, or as the first one left it.
    /// `agent` has the meta that the node is to have. A node with `node_checks` has no services. Returns the IDs
    /// that Consul did not take, each with why.
    pub async fn write_bridge(
        &self,
        agent: &Agent,
        found: Option<&Node>,
        node_checks: &[CheckReport],
        bridged: &[&BridgedService],
    ) -> Result<Vec<(String, ConsulError)>> {
        let mut opening = match found {
            None => vec![node_operation(agent, 0)],
            Some(node) if node.meta.contains_key(BRIDGE_MARK) => {
                vec![node_operation(agent, node.modify_index)]
            }
            Some(node) => vec![delete_node(node), node_operation(agent, 0)],
        };
        opening.extend(
            node_checks
                .iter()
                .take(MAX_OPERATIONS)
                .map(|check| json!({"Check": {"Verb": "set", "Check": check}})),
        );
        self.write_services(agent, &opening, bridged).await
    }

    /// Makes the agent sync now, which deletes from the catalog every service that it does not hold. Those in
    /// `keep` are written back as they go. They get no checks, since the agent deletes those separately.
    pub async fn sync_keeping(&self, agent: &Agent, keep: &[String]) -> Result<()> {
        let keep: BTreeSet<_> = keep.iter().map(String::as_str).collect();
        let before =
            self.definitions(Feed::Services.consistent(&agent.name), SERVICES_FIELD, |id| keep.contains(id));
        let bridged: Vec<_> = before
            .await?
            .into_iter()
            .map(|(id, service)| BridgedService::new(id, service, Vec::new()))
            .collect();
        let mut sync = std::pin::pin!(self.sync_now());
        loop {
            let synced = tokio::time::timeout(WRITE_BACK_EVERY, &mut sync).await;
            // A failure costs a longer gap, and nothing else: the registrations follow.
            let _ = self.write_back(agent, &bridged).await;
            if let Ok(result) = synced {
                return result;
            }
        }
    }

    async fn write_back(&self, agent: &Agent, bridged: &[BridgedService]) -> Result<()> {
        let NodeServices { node, services, .. } = self.catalog_services(&agent.name).await?;
        let missing: Vec<_> = bridged.iter().filter(|one| !services.kept.contains_key(&one.id)).collect();
        if let Some(node) = node.filter(|node| node.id == agent.id && !missing.is_empty()) {
            self.write_services(agent, &[node_operation(agent, node.modify_index)], &missing).await?;
        }
        Ok(())
    }

    async fn write_services(
        &self,
        agent: &Agent,
        opening: &[Value],
        bridged: &[&BridgedService],
    ) -> Result<Vec<(String, ConsulError)>> {
        let plain = bridged.iter().filter(|one| one.is_plain);
        let mut services = batches(plain.map(|one| to_service(agent, one)));
        // The others wait for the first, so where there are others that is only the node.
        let first = if services.len() == 1 { services.pop() } else { None };
        let (reply, mut rejected) = self.write_batch(opening, first.unwrap_or_default()).await?;
        let guard = [node_operation(agent, node_index(&reply)?)];
        rejected.extend(self.write_batches(&guard, services).await?);

        let (singles, written): (Vec<&BridgedService>, Vec<&BridgedService>) =
            bridged.iter().partition(|one| !one.is_plain || rejected.contains(one.id.as_str()));
        let singles =
            stream::iter(singles).map(|one| self.write_single(agent, one)).buffer_unordered(AT_ONCE);
        let refused = singles.try_filter_map(async |refused| Ok(refused)).try_collect().await?;

        let checks = written.iter().flat_map(|one| &one.checks);
        let checks = checks.map(|check| (check.service_id.as_str(), Operation::Check { verb: "set", check }));
        self.write_batches(&guard, batches(checks)).await?;
        Ok(refused)
    }

    async fn write_batches<'a>(&self, node: &[Value], batches: Vec<Batch<'a>>) -> Result<Vec<&'a str>> {
        let written =
            stream::iter(batches).map(|batch| self.write_batch(node, batch)).buffer_unordered(AT_ONCE);
        written.map_ok(|(_, rejected)| Vec::from_iter(rejected)).try_concat().await
    }

    /// If Consul objects to one of them, writes the node alone and returns the IDs of all.
    async fn write_batch<'a>(&self, node: &[Value], batch: Batch<'a>) -> Result<(Reply, BTreeSet<&'a str>)> {
        let node: Vec<_> = node.iter().flat_map(to_raw_value).collect();
        let all: Vec<_> = node.iter().chain(batch.iter().map(|(_, operation)| operation)).collect();
        let call = Call::put(WRITE_NODE, "v1/txn");
        match self.transport.send(call.clone().json(&all)).await {
            Err(error) if !error.kind.is_general() => {
                Ok((self.transport.send(call.json(&node)).await?, batch.iter().map(|(id, _)| *id).collect()))
            }
            reply => Ok((reply?, BTreeSet::new())),
        }
    }

    /// Fails only in a way that would stop the others too.
    async fn write_single(
        &self,
        agent: &Agent,
        one: &BridgedService,
    ) -> Result<Option<(String, ConsulError)>> {
        let service = one.service.fields().map(Value::from).map(as_catalog_takes_it);
        let body = agent.catalog_registration(service.as_ref(), &one.checks);
        match self.transport.send(Call::put(WRITE_SERVICE, "v1/catalog/register").json(&body)).await {
            Err(error) if !error.kind.is_general() => Ok(Some((one.id.clone(), error))),
            written => written.map(|_| None),
        }
    }
}

fn to_service<'a>(agent: &'a Agent, one: &'a BridgedService) -> (&'a str, Operation<'a>) {
    (&one.id, Operation::Service { verb: "set", node: &agent.name, service: &one.service.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(service: Value) -> BridgedService {
        BridgedService::new(String::new(), Json::of(service.as_object().unwrap()), Vec::new())
    }

    #[test]
    fn what_a_transaction_would_lose_goes_by_itself() {
        let own = json!({"Address": "192.0.2.1", "Port": 80});
        let is_plain =
            |key: &str, value: Value| one(json!({"Address": "192.0.2.1", "Port": 80, key: value})).is_plain;
        assert!(is_plain("TaggedAddresses", json!({"lan_ipv4": own, "wan_ipv4": own})));
        assert!(is_plain("Proxy", json!({"MeshGateway": {}, "Mode": ""})));
        assert!(!is_plain("TaggedAddresses", json!({"virtual": own})));
        assert!(!is_plain("TaggedAddresses", json!({"wan_ipv4": {"Address": "192.0.2.2", "Port": 80}})));
        assert!(!is_plain("Kind", json!("connect-proxy")));
        assert!(!is_plain("Connect", json!({"Native": true})));
    }

    #[test]
    fn batches_keep_to_both_limits() {
        let agent = Agent::default();
        let sizes = |one: BridgedService, count| {
            batches((0..count).map(|_| to_service(&agent, &one))).iter().map(Vec::len).collect::<Vec<_>>()
        };
        assert_eq!(sizes(one(json!({})), 130), [62, 62, 6]);
        assert_eq!(sizes(one(json!({"Tags": ["x".repeat(100 << 10)]})), 3), [2, 1]);
    }
}
