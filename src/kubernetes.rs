//! HTTP to Kubernetes. The `kube` crate's types stop here.

mod client;
mod event;
mod list;
mod memory_budget;
mod node;
mod operator;
mod patch;
mod reply;
mod secret;
mod throttle;
mod watch;

pub use self::client::Kubernetes;
pub use self::event::Event;
pub use self::list::Selection;
pub use self::memory_budget::MemoryBudget;
pub use self::node::{is_being_deleted, live_pod, watch_pods};
pub use self::operator::PodPort;
pub use self::secret::{Secret, SecretHead, SecretName};
