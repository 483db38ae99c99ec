//! Writes this node's services to the catalog alone, in as few requests as Consul allows.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::catalog::{WRITE_NODE, WRITE_SERVICE, as_catalog_takes_it, delete_node, node_operation};
use super::transport::Call;
use super::{Agent, CheckReport, Consul, Fault, FaultKind, Node, READ_SERVICES};

/// In the node's meta while its entry is a bridge. The next agent's first sync replaces that.
pub const BRIDGE_MARK: &str = "tender-bridge";
/// Consul takes 64 in a transaction, and two may be the node's.
const MOST_OPERATIONS: usize = 62;
/// Half of what it takes by default.
const MOST_BYTES: usize = 256 << 10;
const AT_ONCE: usize = 4;
/// All that a transaction keeps of a service, in every version.
const PLAIN_FIELDS: &[&str] =
    &["ID", "Service", "Address", "Port", "Tags", "Meta", "Weights", "EnableTagOverride"];

/// One service with its checks, encoded beforehand: the time to write them is the gap.
pub struct Span {
    pub id: String,
    registration: Box<RawValue>,
    /// Empty if a transaction would lose something of it.
    operations: Vec<Box<RawValue>>,
}

impl Span {
    /// `agent` has the meta that the node is to have.
    pub fn new(agent: &Agent, id: &str, service: &RawValue, checks: &[CheckReport]) -> Option<Self> {
        let service = as_catalog_takes_it(serde_json::from_str(service.get()).ok()?);
        let registration = to_raw_value(&agent.catalog_registration(Some(&service), checks)).ok()?;
        let mut operations = Vec::new();
        if let Some(plain) = plain(service).filter(|_| checks.len() < MOST_OPERATIONS) {
            operations.push(json!({"Service": {"Verb": "set", "Node": agent.name, "Service": plain}}));
            operations.extend(checks.iter().map(|check| json!({"Check": {"Verb": "set", "Check": check}})));
        }
        Some(Self {
            id: id.into(),
            registration,
            operations: operations.iter().map(to_raw_value).collect::<Result<_, _>>().ok()?,
        })
    }

    fn bytes(&self) -> usize {
        self.operations.iter().map(|operation| operation.get().len()).sum()
    }
}

/// `None` for a proxy, say, or a tagged address that is not just the service's own.
fn plain(service: Value) -> Option<Map<String, Value>> {
    let Value::Object(mut fields) = service else { return None };
    let own = json!({"Address": fields.get("Address"), "Port": fields.get("Port")});
    let is_derived = |(tag, address): (&String, &Value)| tag.contains("an_ipv") && *address == own;
    let mut rest = fields.iter().filter(|(key, _)| !PLAIN_FIELDS.contains(&key.as_str()));
    let loses_nothing = rest.all(|(key, value)| match key.as_str() {
        "TaggedAddresses" => value.as_object().into_iter().flatten().all(is_derived),
        "Namespace" | "Partition" => true,
        _ => is_blank(value),
    });
    fields.retain(|key, _| PLAIN_FIELDS.contains(&key.as_str()));
    loses_nothing.then_some(fields)
}

fn is_blank(value: &Value) -> bool {
    value
        .as_object()
        .map_or(value.is_null() || value == "" || value == false, |fields| fields.values().all(is_blank))
}

/// Never splits a service from its checks.
fn batches<'a>(spans: &[&'a Span]) -> Vec<Vec<&'a Span>> {
    let (mut batches, mut operations, mut bytes) = (Vec::<Vec<_>>::new(), 0, 0);
    for span in spans.iter().filter(|span| !span.operations.is_empty()) {
        (operations, bytes) = (operations + span.operations.len(), bytes + span.bytes());
        match batches.last_mut().filter(|_| operations <= MOST_OPERATIONS && bytes <= MOST_BYTES) {
            Some(batch) => batch.push(*span),
            None => {
                (operations, bytes) = (span.operations.len(), span.bytes());
                batches.push(vec![span]);
            }
        }
    }
    batches
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcome {
    results: Vec<OperationResult>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OperationResult {
    node: Option<Node>,
}

impl Consul {
    /// Every field of each, by ID.
    pub async fn agent_services(&self) -> Result<BTreeMap<String, Box<RawValue>>, Fault> {
        self.transport.send(Call::get(READ_SERVICES, "v1/agent/services")).await?.json()
    }

    /// Each transaction holds only while the node's entry is as `found`, or as the first one left it.
    /// Returns the IDs that Consul would not take.
    pub async fn write_bridge(
        &self,
        agent: &Agent,
        found: Option<&Node>,
        spans: &[&Span],
    ) -> Result<Vec<String>, Fault> {
        let opening = match found {
            None => vec![node_operation(agent, 0)],
            Some(node) if node.meta.contains_key(BRIDGE_MARK) => {
                vec![node_operation(agent, node.modify_index)]
            }
            Some(node) => vec![delete_node(node), node_operation(agent, 0)],
        };
        let mut batches = batches(spans).into_iter();
        let (index, mut singles) = self.write_batch(&opening, batches.next().unwrap_or_default()).await?;
        let guard = [node_operation(agent, index)];
        let mut rest =
            stream::iter(batches).map(|batch| self.write_batch(&guard, batch)).buffer_unordered(AT_ONCE);
        while let Some((_, refused)) = rest.try_next().await? {
            singles.extend(refused);
        }
        singles.extend(spans.iter().filter(|span| span.operations.is_empty()));
        let written = stream::iter(singles).map(|span| self.write_single(span)).buffer_unordered(AT_ONCE);
        written.try_filter_map(async |refused| Ok(refused)).try_collect().await
    }

    /// Returns the node's index, and the batch itself if one of its services has spoilt it.
    async fn write_batch<'a>(
        &self,
        node: &[Value],
        batch: Vec<&'a Span>,
    ) -> Result<(u64, Vec<&'a Span>), Fault> {
        match self.write_operations(node, &batch).await {
            Err(fault) if is_refusal(&fault) => Ok((self.write_operations(node, &[]).await?, batch)),
            written => Ok((written?, Vec::new())),
        }
    }

    async fn write_operations(&self, node: &[Value], batch: &[&Span]) -> Result<u64, Fault> {
        let node: Vec<_> = node.iter().flat_map(to_raw_value).collect();
        let operations: Vec<_> = node.iter().chain(batch.iter().flat_map(|span| &span.operations)).collect();
        let outcome: Outcome =
            self.transport.send(Call::put(WRITE_NODE, "v1/txn").json(&operations)).await?.json()?;
        let node = outcome.results.into_iter().find_map(|result| result.node);
        node.map(|node| node.modify_index)
            .ok_or_else(|| Fault::new(FaultKind::Failed, WRITE_NODE, "the reply lacks the node"))
    }

    /// Returns its ID if it is refused.
    async fn write_single(&self, span: &Span) -> Result<Option<String>, Fault> {
        match self
            .transport
            .send(Call::put(WRITE_SERVICE, "v1/catalog/register").json(&span.registration))
            .await
        {
            Err(fault) if is_refusal(&fault) => Ok(Some(span.id.clone())),
            written => written.map(|_| None),
        }
    }
}

fn is_refusal(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Forbidden | FaultKind::Refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(service: Value, checks: usize) -> Span {
        let checks: Vec<_> = (0..checks).map(|_| CheckReport::default()).collect();
        Span::new(&Agent::default(), "", &to_raw_value(&service).unwrap(), &checks).unwrap()
    }

    #[test]
    fn what_a_transaction_would_lose_goes_by_itself() {
        let own = json!({"Address": "192.0.2.1", "Port": 80});
        let with = |key: &str, value: Value| span(json!({"Address": "192.0.2.1", "Port": 80, key: value}), 1);
        assert_eq!(with("TaggedAddresses", json!({"lan_ipv4": own, "wan_ipv4": own})).operations.len(), 2);
        assert_eq!(with("Proxy", json!({"MeshGateway": {}, "Mode": ""})).operations.len(), 2);
        assert!(with("TaggedAddresses", json!({"virtual": own})).operations.is_empty());
        assert!(
            with("TaggedAddresses", json!({"wan_ipv4": {"Address": "192.0.2.2", "Port": 80}}))
                .operations
                .is_empty()
        );
        assert!(with("Kind", json!("connect-proxy")).operations.is_empty());
        assert!(with("Connect", json!({"Native": true})).operations.is_empty());
        assert!(span(json!({}), 62).operations.is_empty());
    }

    #[test]
    fn batches_keep_to_both_limits() {
        let sizes = |span: Span, count| batches(&vec![&span; count]).iter().map(Vec::len).collect::<Vec<_>>();
        assert_eq!(sizes(span(json!({}), 1), 70), [31, 31, 8]);
        assert_eq!(sizes(span(json!({}), 3), 16), [15, 1]);
        assert_eq!(sizes(span(json!({"Tags": ["x".repeat(100 << 10)]}), 1), 3), [2, 1]);
    }
}
