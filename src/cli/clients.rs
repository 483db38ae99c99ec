//! Which pods are Consul clients, and where their sidecars are.

use std::collections::BTreeSet;

use super::client_pod::ClientPod;
use super::kubeconfig::Kubeconfig;
use super::output::Failure;
use crate::kubernetes::{Kubernetes, SecretName};
use crate::model::kubernetes::{CONTAINER_NAME, KubeError, PodName};
use crate::util::parse;
use crate::util::text::quoted;

/// Every shipped manifest names the sidecar's port so, if it may declare one.
pub const PORT_NAME: &str = "tender-health";
/// The volume, in every shipped manifest, of the Secret with the health token that all nodes share.
pub const TOKEN_VOLUME: &str = "consul-tender-health-token";
/// Begins the name of a sidecar that `attach` has added.
pub const ATTACHED: &str = "consul-tender-attached-";
const DEFAULT_PORT: u16 = 8590;
/// Enough that a rack of dead nodes waits side by side, and few enough to be kind to the API server.
pub const AT_ONCE: usize = 64;

// Where the client pods are. Not a doc comment, which clap would show as help.
#[derive(Debug, clap::Args)]
pub struct ClientFlags {
    #[command(flatten)]
    pub kubeconfig: Kubeconfig,

    /// The namespace of the Consul client pods [default: all, or the context's if you may not list all]
    #[arg(long, short, value_name = "NAME", value_parser = parse::name)]
    namespace: Option<String>,

    /// Their labels
    #[arg(long, short = 'l', value_name = "SELECTOR", default_value = "component=client")]
    selector: String,
}

impl ClientFlags {
    /// Those that have not finished.
    pub async fn list(&self, api: &Kubernetes) -> Result<Vec<ClientPod>, Failure> {
        let mut pods = api.pods_labelled::<ClientPod>(self.namespace.as_deref(), &self.selector).await;
        if self.namespace.is_none() && pods.as_ref().is_err_and(KubeError::is_forbidden) {
            pods = api.pods_labelled(Some(api.default_namespace()), &self.selector).await;
        }
        match pods {
            Ok(pods) => Ok(pods.into_iter().filter(|pod| !pod.has_finished()).collect()),
            Err(error) if error.code == Some(400) => {
                Err(Failure::BadInput(format!("--selector: {}", error.detail)))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// `lack` completes "no pod with these labels ...".
    pub fn none_found(&self, what: &str, lack: &str) -> Failure {
        let place =
            self.namespace.as_ref().map(|name| format!(" in the namespace {name}")).unwrap_or_default();
        Failure::NoAnswer(format!(
            "no {what} found: no pod{place} with the labels {} {lack}. Check --context, --namespace and --selector",
            quoted(&self.selector)
        ))
    }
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

/// The name and the port of the sidecar that the pod was made with.
pub fn own_sidecar(pod: &ClientPod) -> Option<(&str, u16)> {
    pod.spec.containers.iter().chain(&pod.spec.init_containers).find_map(|container| {
        let declared = container.ports.iter().find(|port| port.name == PORT_NAME);
        let by_name = (container.name == CONTAINER_NAME).then_some(DEFAULT_PORT);
        Some((&*container.name, declared.map(|port| port.container_port).or(by_name)?))
    })
}

fn sidecar(pod: &ClientPod) -> Option<(&str, u16)> {
    let attached =
        || pod.states().find(|(name, state)| name.starts_with(ATTACHED) && state.running.is_some());
    own_sidecar(pod).or_else(|| Some((attached()?.0, DEFAULT_PORT)))
}

impl Client {
    pub fn of(pod: &ClientPod) -> Self {
        let obstacle = |(name, _)| match pod.state_of(name).and_then(|state| state.waiting.as_ref()) {
            Some(cause) => Some(format!("the sidecar's container is waiting: {}", cause.reason)),
            None => pod.status.pod_ip.is_none().then(|| "its pod has no IP address yet".into()),
        };
        let token_secret = || {
            let source =
                pod.spec.volumes.iter().find(|volume| volume.name == TOKEN_VOLUME)?.secret.as_ref()?;
            // The API server takes any text here, and it is to become a part of a URL.
            let name = parse::name(&source.secret_name).ok()?;
            Some(SecretName { namespace: pod.metadata.namespace.clone(), name })
        };
        Self {
            node: pod.node(),
            pod: pod.name(),
            port: sidecar(pod).map(|(_, port)| port),
            obstacle: sidecar(pod).and_then(obstacle),
            token_secret: token_secret(),
        }
    }
}

/// A pod without the sidecar counts if its DaemonSet has others with one: the rollout has not reached it.
pub fn among(pods: &[ClientPod]) -> Vec<Client> {
    let with_sidecar = pods.iter().filter(|pod| sidecar(pod).is_some());
    let owners =
        BTreeSet::from_iter(with_sidecar.flat_map(|pod| &pod.metadata.owner_references).map(|it| &it.uid));
    let counts = |pod: &&ClientPod| {
        sidecar(pod).is_some()
            || pod.metadata.owner_references.iter().any(|owner| owners.contains(&owner.uid))
    };
    pods.iter().filter(counts).map(Client::of).collect()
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
        let attached = json!([{"name": format!("{ATTACHED}a"), "state": {"running": {}}}]);
        let clients = among(&[
            pod("new", "ours", PORT_NAME, json!({"podIP": "192.0.2.1", "containerStatuses": waiting})),
            pod("old", "ours", "http", json!({"podIP": "192.0.2.2"})),
            pod(
                "tried",
                "ours",
                "http",
                json!({"podIP": "192.0.2.4", "ephemeralContainerStatuses": attached}),
            ),
            pod("stranger", "theirs", "http", json!({"podIP": "192.0.2.3"})),
        ]);
        let seen: Vec<_> = clients.iter().map(|c| (&*c.node, c.port, c.obstacle.as_deref())).collect();
        let stuck = "the sidecar's container is waiting: ErrImagePull";
        assert_eq!(
            seen,
            [("new", Some(8590), Some(stuck)), ("old", None, None), ("tried", Some(8590), None)]
        );
    }

    #[test]
    fn a_sidecar_that_declares_no_port_is_found_by_its_name() {
        let pod = json!({"spec": {"containers": [{"name": "consul"}, {"name": CONTAINER_NAME}]}});
        let ports: Vec<_> = among(&[serde_json::from_value(pod).unwrap()]).iter().map(|c| c.port).collect();
        assert_eq!(ports, [Some(8590)]);
    }
}
