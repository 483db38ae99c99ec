//! A sidecar for the Consul client agent on a Kubernetes node. It keeps three views equal: the pods on the
//! node, the agent's state, and the node's entry in the catalog.
//!
//! docs/contributing/architecture.md shows the modules, and the way that data takes through them.
//!
//! The program is the interface. The library exposes nothing but its entry point.

mod cli;
mod consul;
mod disk;
mod journal;
mod kubernetes;
mod model;
mod plan;
mod sidecar;
#[cfg(test)]
mod testing;
mod util;

pub use cli::main;
