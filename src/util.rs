//! Plumbing that knows nothing of Consul or Kubernetes.

pub mod clock;
pub mod files;
pub mod http;
pub mod json;
pub mod logging;
pub mod maps;
pub mod parse;
pub mod setting;
pub mod sieve;
pub mod text;
