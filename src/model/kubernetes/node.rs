//! The little of a Node that we need.

use k8s_openapi::api::core::v1::NodeAddress;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::condition::{KubeCondition, NODE_CONDITION};
use super::injected::Pairs;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Node {
    pub uid: String,
    /// A kubelet that is shutting its node down says that it is not.
    pub ready: bool,
    pub consul_ready: Option<KubeCondition>,
    pub cordoned: bool,
    pub deleted: bool,
    pub taints: Vec<Taint>,
    pub labels: Pairs,
    pub external_ip: Option<String>,
    pub internal_ip: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    labels: Pairs,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Option<Vec<Taint>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Option<Vec<KubeCondition>>,
    addresses: Option<Vec<NodeAddress>>,
}

impl From<Wire> for Node {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let first = |kind| {
            status.addresses.iter().flatten().find(|one| one.type_ == kind).map(|one| one.address.clone())
        };
        let conditions = status.conditions.as_deref().unwrap_or_default();
        Self {
            labels: metadata.labels,
            external_ip: first("ExternalIP"),
            internal_ip: first("InternalIP"),
            uid: metadata.uid,
            ready: KubeCondition::holds(conditions, "Ready"),
            consul_ready: KubeCondition::find(conditions, NODE_CONDITION).cloned(),
            cordoned: spec.unschedulable,
            deleted: metadata.deletion_timestamp.is_some(),
            taints: spec.taints.unwrap_or_default(),
        }
    }
}
