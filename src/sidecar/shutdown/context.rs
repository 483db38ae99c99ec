//! What every part of the shutdown works with: the next pod, and the agent's preStop hook.

use std::time::Duration;

use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;
use tracing::warn;

use crate::consul::Consul;
use crate::disk::{Gate, let_the_agent_stop};
use crate::kubernetes::Kubernetes;
use crate::model::kubernetes::{KubeError, Pods};
use crate::plan::Planner;
use crate::plan::successor::{Facts, Successor};
use crate::sidecar::config::{Config, PodFlags};
use crate::sidecar::credentials::Credentials;
use crate::sidecar::watchers::Watchers;
use crate::util::clock::{millis, secs};

pub const POLL: Duration = millis(40);

pub struct Shutdown<'a> {
    pub config: &'a Config,
    pub consul: &'a Consul,
    pub api: &'a Kubernetes,
    pub credentials: &'a Credentials<'a>,
    pub pods: watch::Receiver<Pods>,
    /// As the last pass left it.
    pub planner: &'a Planner,
    pub watchers: &'a Watchers,
    pub successor: OnceCell<Successor>,
}

impl Shutdown<'_> {
    pub(super) fn hook_has_begun(&self) -> bool {
        self.config.pod.data_dir.as_deref().and_then(Gate::read) == Some(Gate::Stopping)
    }

    /// An agent that does not leave by itself exits at once on SIGTERM, so its preStop hook holds it until this call.
    pub(super) fn release_the_hook(&self) {
        if let Some(Err(error)) = self.config.pod.state_dir.as_deref().map(let_the_agent_stop) {
            warn!("the agent's preStop hook must run out, since we cannot end it: {error}");
        }
    }

    /// What the next client pod will be. Kubernetes is asked once, for 2 s at most.
    pub(super) async fn successor(&self) -> &Successor {
        async fn answer<T>(call: impl Future<Output = Result<T, KubeError>>) -> Result<T, String> {
            let answer = timeout(secs(2), call).await.map_err(|_| "the API server does not answer")?;
            answer.map_err(|error| error.condition().message)
        }
        let ask = async || {
            let (own, Config { node_name, pod_namespace, pod: PodFlags { host_ip, .. }, .. }) =
                (self.watchers.own_pod.borrow().pod.clone(), self.config);
            let clients = async {
                let own = own.as_ref().ok_or("this pod has not been read")?;
                let (namespace, name) =
                    pod_namespace.as_deref().zip(own.daemon_set()).ok_or("this pod has no DaemonSet")?;
                Ok((&own.spec, answer(self.api.daemon_set(namespace, name)).await?))
            };
            let (node, clients) = tokio::join!(answer(self.api.node(node_name)), clients);
            let on_node = self
                .planner
                .agent()
                .filter(|agent| host_ip.is_some() && agent.address.parse().ok() == *host_ip);
            Successor::of(Facts {
                node_name,
                node,
                clients,
                port_on_node: on_node.map(|agent| agent.gossip_port),
            })
        };
        self.successor.get_or_init(ask).await
    }
}
