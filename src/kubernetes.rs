//! HTTP to Kubernetes. The `kube` crate's types stop here.

mod client;
mod event;
mod node;
mod operator;
mod secret;
mod watch;

pub use self::client::Kubernetes;
pub use self::event::Event;
pub use self::node::{is_being_deleted, live_pod, watch_pods};
pub use self::secret::{Secret, SecretHead, SecretName};
pub use self::watch::Selection;
