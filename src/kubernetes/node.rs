//! This node and its pods.

use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use kube::api::GetParams;
use tokio::sync::watch;

use super::client::Kubernetes;
use super::list::Selection;
use super::memory_budget::MemoryBudget;
use crate::model::kubernetes::{
    Access, DaemonSet, Node, OwnPod, Pod, PodName, PodTemplate, Pods, Result, is_or_replaces_a_deleted,
};

/// `on_word` is called whenever the API server says anything, even that nothing has changed.
pub async fn watch_pods(
    api: Kubernetes,
    node: String,
    own: Option<PodName>,
    room: MemoryBudget,
    out: watch::Sender<Pods>,
    on_word: impl Fn(&Pods),
) -> Infallible {
    let share = room.share();
    let admit = |pod: Arc<Pod>| {
        let known = out.borrow().list.equal_to(&pod);
        known.or_else(|| {
            Some(if share.take_modestly(pod.bytes) {
                pod
            } else {
                Arc::unwrap_or_clone(pod).stripped().into()
            })
        })
    };
    let on = |change| {
        out.send_if_modified(|pods| {
            let changed = pods.apply(change, own.as_ref());
            if pods.own == OwnPod::Deleted {
                pods.own_deleted_at.get_or_insert_with(Timestamp::now);
            }
            changed
        });
        on_word(&out.borrow());
        share.hold(out.borrow().list.values().map(|pod| pod.bytes).sum());
    };
    api.follow(&Selection::pods_on(&node), &admit, on).await
}

/// The unfinished pod of this name, on any node, by a consistent read.
pub async fn live_pod(api: &Kubernetes, name: &PodName) -> Result<Option<Pod>> {
    let (mut pods, _) = api.list::<Pod>(&Selection::named("pods", &name.namespace, &name.name)).await?;
    Ok(pods.pop().filter(|pod| !pod.finished))
}

/// Asks the API server, since the watch may be behind or down. `None` if it cannot be told.
pub async fn is_being_deleted(api: &Kubernetes, own: &PodName, known: &Pods) -> Option<bool> {
    if known.own == OwnPod::Deleted {
        return Some(true);
    }
    let selection = Selection::named("pods", &own.namespace, &own.name);
    match api.list::<Pod>(&selection).await.ok()?.0.first() {
        Some(pod) => Some(is_or_replaces_a_deleted(pod, known.own_uid.as_deref())),
        // A pod that never was there has not vanished: its name is wrong.
        None if known.own_uid.is_none() && matches!(known.own, OwnPod::Missing(_)) => None,
        None => Some(true),
    }
}

const GET_NODE: Access = Access { verb: "get", resource: "nodes" };
const GET_DAEMON_SET: Access = Access { verb: "get", resource: "daemonsets" };

impl Kubernetes {
    pub async fn node(&self, name: &str) -> Result<Node> {
        let request = kube::core::Request::new("/api/v1/nodes").get(name, &GetParams::default());
        self.call(GET_NODE, request).await
    }

    pub async fn pod_template(&self, name: &PodName) -> Result<Option<PodTemplate>> {
        Ok(self.list(&Selection::named("pods", &name.namespace, &name.name)).await?.0.pop())
    }

    /// `None` if it is gone. Both names are the API server's own, so they are safe in a path.
    pub async fn daemon_set(&self, namespace: &str, name: &str) -> Result<Option<DaemonSet>> {
        let all = kube::core::Request::new(format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"));
        match self.call(GET_DAEMON_SET, all.get(name, &GetParams::default())).await {
            Err(error) if error.code == Some(404) => Ok(None),
            read => read.map(Some),
        }
    }
}
