//! The little of our own pod and of its DaemonSet that says what the next client pod will be, and how far
//! their rollout has come.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Every shipped manifest names the sidecar's container so.
pub const CONTAINER_NAME: &str = "consul-tender";

/// A pod, or a DaemonSet's template of one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    pub metadata: Metadata,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    pub metadata: Metadata,
    pub spec: DaemonSetSpec,
    pub status: DaemonSetStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetStatus {
    pub observed_generation: u64,
    pub desired_number_scheduled: usize,
    pub updated_number_scheduled: usize,
    pub number_available: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetSpec {
    pub template: PodTemplate,
    pub update_strategy: UpdateStrategy,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct UpdateStrategy {
    pub r#type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub deletion_timestamp: Option<IgnoredAny>,
    pub generation: u64,
    owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct OwnerReference {
    kind: String,
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub host_network: bool,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    security_context: SecurityContext,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    name: String,
    pub image: String,
    pub args: Vec<String>,
    pub ports: Vec<Port>,
    security_context: SecurityContext,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub host_port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SecurityContext {
    run_as_user: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    host_path: Option<HostPath>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct HostPath {
    path: String,
}

impl PodTemplate {
    /// The name of the DaemonSet that has made this pod.
    pub fn daemon_set(&self) -> Option<&str> {
        self.metadata
            .owner_references
            .iter()
            .find(|owner| owner.kind == "DaemonSet")
            .map(|owner| &*owner.name)
    }
}

impl PodSpec {
    pub fn sidecar(&self) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == CONTAINER_NAME)
    }

    /// The user that the sidecar runs as, unless that is left to its image.
    pub fn sidecars_user(&self) -> Option<i64> {
        self.sidecar()?.security_context.run_as_user.or(self.security_context.run_as_user)
    }

    pub fn host_paths(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().filter_map(|volume| Some(&*volume.host_path.as_ref()?.path))
    }
}
