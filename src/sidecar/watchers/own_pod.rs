//! Reads our own pod once. It names our DaemonSet, and may be gone from the API server by the time that it ends.

use tokio::sync::watch;
use tokio::time::sleep;

use crate::kubernetes::Kubernetes;
use crate::model::kubernetes::{KubeError, PodName, PodTemplate};
use crate::util::clock::{Backoff, secs};

#[derive(Default)]
pub struct OwnPodView {
    pub pod: Option<PodTemplate>,
    /// The refusal to read its DaemonSet.
    pub error: Option<KubeError>,
}

/// With `tries_daemon_set` it goes on until that has been read, so that a missing verb is named before a rollout.
pub async fn read_own_pod(
    api: Kubernetes,
    name: PodName,
    tries_daemon_set: bool,
    out: watch::Sender<OwnPodView>,
) {
    let mut retry = Backoff::new(secs(1), secs(60));
    let pod = loop {
        match api.pod_template(&name).await {
            Ok(Some(pod)) => break pod,
            _ => sleep(retry.next_pause()).await,
        }
    };
    let daemon_set = pod.daemon_set().filter(|_| tries_daemon_set).map(String::from);
    out.send_modify(|view| view.pod = Some(pod));
    while let Some(daemon_set) = &daemon_set {
        let error = api.daemon_set(&name.namespace, daemon_set).await.err();
        out.send_modify(|view| view.error = error.clone().filter(KubeError::is_forbidden));
        if error.is_none() {
            return;
        }
        sleep(retry.next_pause()).await;
    }
}
