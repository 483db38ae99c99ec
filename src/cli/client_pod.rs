//! A Consul pod, as the operator's commands read it from Kubernetes.

use jiff::Timestamp;
use serde::Deserialize;

use crate::kubernetes::PodPort;
use crate::model::kubernetes::{Object, PodName};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClientPod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub labels: Labels,
    pub creation_timestamp: Timestamp,
    /// When its grace period ends.
    pub deletion_timestamp: Option<Timestamp>,
    pub owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Labels {
    pub release: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub uid: String,
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub host_network: bool,
    pub termination_grace_period_seconds: u64,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub secret: Option<SecretSource>,
    pub host_path: Option<HostPath>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretSource {
    pub secret_name: String,
}

#[derive(Deserialize)]
pub struct HostPath {
    pub path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub ports: Vec<Port>,
    pub volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub container_port: u16,
    pub host_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
    pub name: String,
    pub mount_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
    pub conditions: Vec<PodCondition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCondition {
    pub r#type: String,
    pub status: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Cause>,
    pub running: Option<Cause>,
    pub terminated: Option<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cause {
    pub reason: String,
    pub message: String,
    pub exit_code: i32,
}

impl Cause {
    /// Whether the kubelet has given up on a container that waits, at least for a while.
    pub fn lasts(&self) -> bool {
        let reasons = [
            "ImagePullBackOff",
            "InvalidImageName",
            "ErrImageNeverPull",
            "CrashLoopBackOff",
            "CreateContainerConfigError",
        ];
        reasons.contains(&&*self.reason)
    }

    pub fn describe(&self) -> String {
        format!("{} {}", self.reason, self.message).trim().into()
    }
}

/// A pod whose containers cannot be read is not taken for a client.
impl Object for ClientPod {
    fn partial(self) -> Option<Self> {
        Some(self)
    }
}

impl ClientPod {
    pub fn name(&self) -> PodName {
        PodName { namespace: self.metadata.namespace.clone(), name: self.metadata.name.clone() }
    }

    /// A pod that has no node yet stands for it.
    pub fn node(&self) -> String {
        self.spec.node_name.clone().unwrap_or_else(|| format!("({})", self.metadata.name))
    }

    pub fn daemon_set(&self) -> Option<&str> {
        self.metadata
            .owner_references
            .iter()
            .find(|owner| owner.kind == "DaemonSet")
            .map(|owner| &*owner.name)
    }

    pub fn has_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.condition("Ready").is_some_and(|it| it.status == "True")
    }

    /// Each container's name and state. The ephemeral ones come last.
    pub fn states(&self) -> impl Iterator<Item = (&str, &ContainerState)> {
        let Status {
            init_container_statuses: init, container_statuses, ephemeral_container_statuses, ..
        } = &self.status;
        [init, container_statuses, ephemeral_container_statuses]
            .into_iter()
            .flatten()
            .map(|it| (&*it.name, &it.state))
    }

    pub fn state_of(&self, container: &str) -> Option<&ContainerState> {
        self.states().find(|(name, _)| *name == container).map(|(_, state)| state)
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.spec.containers.iter().flat_map(|container| &container.ports)
    }

    /// Consul's API, by the names that HashiCorp's chart gives its ports.
    pub fn consul_api(&self) -> PodPort {
        let named = |name| self.ports().find(|port| port.name == name).map(|port| port.container_port);
        let (https, http) = (named("https"), named("http"));
        PodPort { pod: self.name(), port: https.or(http).unwrap_or(8500), is_https: https.is_some() }
    }
}
