//! Which pods are Consul clients that have, or should have, a sidecar. Pure.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::kubernetes::SecretName;
use crate::model::kubernetes::{CONTAINER_NAME, Object, PodName};
use crate::util::parse;

/// Every shipped manifest names the sidecar's port so, if it may declare one.
pub const PORT_NAME: &str = "tender-health";
/// The volume, in every shipped manifest, of the Secret with the health token that all nodes share.
pub const TOKEN_VOLUME: &str = "consul-tender-health-token";
const DEFAULT_PORT: u16 = 8590;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClientPod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    name: String,
    secret: Option<SecretSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SecretSource {
    secret_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: serde_json::Value,
}

#[derive(Debug, Default, PartialEq)]
pub struct Client {
    pub node: String,
    pub pod: PodName,
    /// `None` if the pod has no sidecar.
    pub port: Option<u16>,
    /// Why asking would be in vain.
    pub obstacle: Option<String>,
    pub token_secret: Option<SecretName>,
}

/// A pod whose containers cannot be read is not taken for a client.
impl Object for ClientPod {
    fn partial(self) -> Option<Self> {
        Some(self)
    }
}

impl ClientPod {
    pub fn into_node(self) -> Option<String> {
        self.spec.node_name
    }

    fn sidecar(&self) -> Option<(&str, u16)> {
        self.spec.containers.iter().chain(&self.spec.init_containers).find_map(|container| {
            let declared = container.ports.iter().find(|port| port.name == PORT_NAME);
            let by_name = (container.name == CONTAINER_NAME).then_some(DEFAULT_PORT);
            Some((&*container.name, declared.map(|port| port.container_port).or(by_name)?))
        })
    }

    fn obstacle(&self) -> Option<String> {
        let (name, _) = self.sidecar()?;
        let container = self.status.container_statuses.iter().find(|container| container.name == name);
        match container.and_then(|container| container.state.pointer("/waiting/reason")?.as_str()) {
            Some(reason) => Some(format!("the sidecar's container is waiting: {reason}")),
            None => self.status.pod_ip.is_none().then(|| "its pod has no IP address yet".into()),
        }
    }

    fn token_secret(&self) -> Option<SecretName> {
        let source = self.spec.volumes.iter().find(|volume| volume.name == TOKEN_VOLUME)?.secret.as_ref()?;
        // The API server takes any text here, and it is to become a part of a URL.
        let name = parse::name(&source.secret_name).ok()?;
        Some(SecretName { namespace: self.metadata.namespace.clone(), name })
    }

    fn owners(&self) -> impl Iterator<Item = &String> {
        self.metadata.owner_references.iter().map(|owner| &owner.uid)
    }
}

/// A pod without the sidecar counts if its DaemonSet has others with one: the rollout has not reached it.
pub fn among(pods: Vec<ClientPod>) -> Vec<Client> {
    let owners: BTreeSet<_> =
        pods.iter().filter(|pod| pod.sidecar().is_some()).flat_map(ClientPod::owners).collect();
    pods.iter()
        .filter(|pod| !matches!(&*pod.status.phase, "Succeeded" | "Failed"))
        .filter(|pod| pod.sidecar().is_some() || pod.owners().any(|owner| owners.contains(owner)))
        .map(|pod| {
            let [namespace, name] = [&pod.metadata.namespace, &pod.metadata.name].map(String::clone);
            let node = pod.spec.node_name.clone().unwrap_or_else(|| format!("({name})"));
            Client {
                node,
                pod: PodName { namespace, name },
                port: pod.sidecar().map(|(_, port)| port),
                obstacle: pod.obstacle(),
                token_secret: pod.token_secret(),
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stalled_rollout_shows_and_strangers_do_not() {
        let pod = |node, owner, port, status| {
            let containers = json!([{"name": "t", "ports": [{"name": port, "containerPort": 8590}]}]);
            serde_json::from_value(json!({"metadata": {"ownerReferences": [{"uid": owner}]},
                "spec": {"nodeName": node, "containers": containers}, "status": status}))
            .unwrap()
        };
        let waiting = json!([{"name": "t", "state": {"waiting": {"reason": "ErrImagePull"}}}]);
        let clients = among(vec![
            pod("new", "ours", PORT_NAME, json!({"podIP": "192.0.2.1", "containerStatuses": waiting})),
            pod("old", "ours", "http", json!({"podIP": "192.0.2.2"})),
            pod("evicted", "ours", PORT_NAME, json!({"phase": "Failed"})),
            pod("stranger", "theirs", "http", json!({"podIP": "192.0.2.3"})),
        ]);
        let seen: Vec<_> = clients.iter().map(|c| (&*c.node, c.port, c.obstacle.as_deref())).collect();
        let stuck = "the sidecar's container is waiting: ErrImagePull";
        assert_eq!(seen, [("new", Some(8590), Some(stuck)), ("old", None, None)]);
    }

    #[test]
    fn a_sidecar_that_declares_no_port_is_found_by_its_name() {
        let pod = json!({"spec": {"containers": [{"name": "consul"}, {"name": CONTAINER_NAME}]}});
        let ports: Vec<_> =
            among(vec![serde_json::from_value(pod).unwrap()]).iter().map(|c| c.port).collect();
        assert_eq!(ports, [Some(8590)]);
    }
}
