//! The little of Kubernetes' objects that we need. The rest is never decoded.

mod condition;
mod daemon_set;
mod error;
mod injected;
mod node;
mod object;
mod pod;
mod pods;
mod service;
mod watched;

pub use self::condition::{KubeCondition, NODE_CONDITION, READINESS_GATE, STARTUP_TAINT, Truth};
pub use self::daemon_set::{CONTAINER_NAME, DaemonSet, PodSpec, PodTemplate};
pub use self::error::{Access, KubeError, MAX_KEPT, NO_ROOM, Refusal, Result, api_group};
pub use self::injected::{Injected, MESH_PREFIX, Pairs};
pub use self::node::{Node, Taint};
pub use self::object::Object;
pub use self::pod::{Pod, PodName};
pub use self::pods::{OwnPod, Pods, is_or_replaces_a_deleted};
pub use self::service::{
    MAX_ANNOTATIONS, Namespace, SERVICE_SYNC, Service, ServicePort, ServiceType, Services,
};
#[cfg(test)]
pub use self::watched::Keyed;
pub use self::watched::{Change, Watched};
