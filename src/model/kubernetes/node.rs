//! The little of a Node that we need.

use k8s_openapi::api::core::v1::NodeAddress;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::injected::Pairs;
use super::pod::PodCondition;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Node {
    pub uid: String,
    /// A kubelet that is shutting its node down says that it is not.
    pub ready: bool,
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
    conditions: Option<Vec<PodCondition>>,
    addresses: Option<Vec<NodeAddress>>,
}

impl From<Wire> for Node {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let first = |kind| {
            status.addresses.iter().flatten().find(|one| one.type_ == kind).map(|one| one.address.clone())
        };
        Self {
            labels: metadata.labels,
            external_ip: first("ExternalIP"),
            internal_ip: first("InternalIP"),
            uid: metadata.uid,
            ready: status.conditions.iter().flatten().any(PodCondition::is_ready),
            cordoned: spec.unschedulable,
            deleted: metadata.deletion_timestamp.is_some(),
            taints: spec.taints.unwrap_or_default(),
        }
    }
}
