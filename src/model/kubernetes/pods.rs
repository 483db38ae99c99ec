//! This node's pods, as one value that says how far it can be trusted.

use std::sync::Arc;

use jiff::Timestamp;

use super::pod::{Pod, PodName};
use super::watched::{Change, Keyed, Watched};

/// What the list says of the sidecar's own pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum OwnPod {
    /// Nothing yet, or its name was not given.
    #[default]
    Unknown,
    Running,
    Deleted,
    /// A full list lacked it, so that list is not this node's.
    Missing(PodName),
}

#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub list: Watched<Arc<Pod>>,
    pub own: OwnPod,
    pub own_uid: Option<String>,
    /// When the watch first showed our own pod as deleted.
    pub own_deleted_at: Option<Timestamp>,
}

impl Keyed for Arc<Pod> {
    fn key(&self) -> &str {
        &self.uid
    }
}

impl Pods {
    /// A complete and current list.
    pub fn listing(pods: impl IntoIterator<Item = Pod>) -> Self {
        let by_key = Some(Arc::new(pods.into_iter().map(|pod| (pod.uid.clone(), Arc::new(pod))).collect()));
        Self { list: Watched { by_key, watching: true, error: None }, ..Self::default() }
    }

    /// Whether a pod's absence from the list proves that it is gone.
    pub fn is_complete(&self) -> bool {
        self.is_this_nodes() && self.list.watching
    }

    /// Whether there is a full list, though perhaps not a current one.
    pub fn is_this_nodes(&self) -> bool {
        self.list.by_key.is_some() && !matches!(self.own, OwnPod::Missing(_))
    }

    /// This node's pods that have not finished.
    pub fn live(&self) -> impl Iterator<Item = &Pod> {
        let pods = self.list.by_key.iter().filter(|_| self.is_this_nodes()).flat_map(|pods| pods.values());
        pods.map(Arc::as_ref).filter(|pod| !pod.finished)
    }

    /// The names of those that should get traffic.
    pub fn serving(&self) -> impl Iterator<Item = String> {
        self.live().filter(|pod| pod.serves()).map(|pod| pod.name.to_string())
    }

    /// Returns whether anything changed.
    pub fn apply(&mut self, change: Change<Arc<Pod>>, own: Option<&PodName>) -> bool {
        if matches!(&change, Change::Deleted(pod) if self.own_uid.as_ref() == Some(&pod.uid)) {
            self.own = OwnPod::Deleted;
        }
        if !self.list.apply(change) {
            return false;
        }
        if let (Some(own), Some(pods)) = (own, &self.list.by_key)
            && self.own != OwnPod::Deleted
        {
            let found = pods.values().find(|pod| pod.name == *own);
            self.own = match found {
                None => OwnPod::Missing(own.clone()),
                Some(pod) if is_or_replaces_a_deleted(pod, self.own_uid.as_deref()) => OwnPod::Deleted,
                Some(_) => OwnPod::Running,
            };
            self.own_uid = self.own_uid.take().or(found.map(|pod| pod.uid.clone()));
        }
        true
    }
}

pub fn is_or_replaces_a_deleted(pod: &Pod, our_uid: Option<&str>) -> bool {
    pod.terminating || our_uid.is_some_and(|uid| uid != pod.uid)
}
