//! Writes the condition of each pod that waits at its readiness gate, so that no pass waits for the API server.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::info;

use super::faults::Faults;
use crate::kubernetes::Kubernetes;
use crate::model::kubernetes::{KubeCondition, KubeError, Pod, Pods, Truth};
use crate::plan::GateConditions;
use crate::util::clock::{Backoff, millis, secs};

pub struct GateWriter {
    pub api: Kubernetes,
    pub pods: watch::Receiver<Pods>,
    pub wanted: watch::Receiver<GateConditions>,
    pub faults: Faults,
}

/// By UID: what has been sent for which version of the pod, and why that failed.
type Sent = BTreeMap<String, (String, KubeCondition, Option<KubeError>)>;

impl GateWriter {
    pub async fn run(mut self) -> Infallible {
        let (mut sent, mut retries, mut retry) = (Sent::new(), Backoff::new(millis(100), secs(15)), None);
        loop {
            while let Some((pod, version, condition)) = self.next(&sent) {
                // The pod has changed or gone, and the watch will bring that.
                let is_outdated = |error: &KubeError| matches!(error.code, Some(404 | 409));
                let written = self.api.set_gate(&pod, &condition).await;
                if written.is_ok() && condition.status == Truth::True {
                    info!("opened the readiness gate of pod {}: its services pass in the catalog", pod.name);
                }
                sent.insert(
                    pod.uid.clone(),
                    (version, condition, written.err().filter(|error| !is_outdated(error))),
                );
            }
            sent.retain(|uid, _| self.wanted.borrow().contains_key(uid));
            let error = sent.values().find_map(|(.., error)| error.clone());
            retry = match self.faults.note("readiness gate", error, &mut retries) {
                true => None,
                false => retry.or_else(|| Some(Box::pin(sleep(retries.next_pause())))),
            };
            tokio::select! {
                Ok(()) = self.wanted.changed() => {}
                Ok(()) = self.pods.changed() => {}
                Some(()) = OptionFuture::from(retry.as_mut()) => {
                    retry = None;
                    sent.retain(|_, (.., error)| error.is_none());
                }
                else => std::future::pending().await,
            }
        }
    }

    /// The next write, with the pod's version. Gates that open go first.
    fn next(&self, sent: &Sent) -> Option<(Arc<Pod>, String, KubeCondition)> {
        let (pods, wanted) = (self.pods.borrow(), self.wanted.borrow());
        let due = wanted.iter().filter_map(|(uid, condition)| {
            let pod = pods.list.by_key.as_ref()?.get(uid)?;
            let gate = pod.shut_gate.as_ref().filter(|gate| gate.condition.as_ref() != Some(condition))?;
            let is_sent =
                sent.get(uid).is_some_and(|(version, last, _)| (version, last) == (&gate.version, condition));
            (!is_sent).then_some((pod, &gate.version, condition))
        });
        let (pod, version, condition) = due.min_by_key(|(.., condition)| condition.status != Truth::True)?;
        Some((pod.clone(), version.clone(), condition.clone()))
    }
}
