//! Plumbing that knows nothing of Consul or Kubernetes.

pub mod clock;
pub mod files;
pub mod http;
pub mod logging;
pub mod parse;
pub mod setting;
pub mod text;
