//! A sidecar for the Consul client agent on a Kubernetes node.

mod cli;

pub use cli::main;
