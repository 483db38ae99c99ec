//! This node's pods, as one value that says how far it can be trusted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::KubeError;
use super::pod::{Pod, PodName};
use super::watched::Change;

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
    /// By UID. `None` until a full list has been read: unknown is not empty.
    pub by_uid: Option<Arc<BTreeMap<String, Arc<Pod>>>>,
    /// Whether changes are arriving. If not, the list is as it last was.
    pub watching: bool,
    pub error: Option<KubeError>,
    pub own: OwnPod,
    pub own_uid: Option<String>,
}

impl Pods {
    /// Whether a pod's absence from the list proves that it is gone.
    pub fn is_complete(&self) -> bool {
        self.is_this_nodes() && self.watching
    }

    /// Whether there is a full list, though perhaps not a current one.
    pub fn is_this_nodes(&self) -> bool {
        self.by_uid.is_some() && !matches!(self.own, OwnPod::Missing(_))
    }

    /// This node's pods that have not finished.
    pub fn live(&self) -> impl Iterator<Item = &Pod> {
        let pods = self.by_uid.iter().filter(|_| self.is_this_nodes()).flat_map(|pods| pods.values());
        pods.map(Arc::as_ref).filter(|pod| !pod.finished)
    }

    /// The names of those that should get traffic.
    pub fn serving(&self) -> impl Iterator<Item = String> {
        self.live().filter(|pod| pod.serves()).map(|pod| pod.name.to_string())
    }

    /// Returns whether anything changed.
    pub fn apply(&mut self, change: Change<Pod>, own: Option<&PodName>) -> bool {
        match change {
            Change::Listed(pods) => {
                self.watching = false;
                self.by_uid =
                    Some(Arc::new(pods.into_iter().map(|pod| (pod.uid.clone(), Arc::new(pod))).collect()));
            }
            Change::Watching if self.watching => return false,
            Change::Watching => (self.watching, self.error) = (true, None),
            Change::Failed(error) => (self.watching, self.error) = (false, Some(error)),
            Change::Applied(pod) => {
                let Some(pods) = &mut self.by_uid else { return false };
                if pods.get(&pod.uid).is_some_and(|known| **known == pod) {
                    return false;
                }
                Arc::make_mut(pods).insert(pod.uid.clone(), Arc::new(pod));
            }
            Change::Deleted(pod) => {
                if self.own_uid.as_ref() == Some(&pod.uid) {
                    self.own = OwnPod::Deleted;
                }
                self.by_uid.as_mut().map(|pods| Arc::make_mut(pods).remove(&pod.uid));
            }
        }
        if let (Some(own), Some(pods)) = (own, &self.by_uid)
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
