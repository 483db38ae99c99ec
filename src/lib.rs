//! A sidecar for the Consul client agent on a Kubernetes node. It keeps three views equal: the pods on the
//! node, the agent's state, and the node's entry in the catalog.
//!
//! ```text
//! kubernetes (watch) --> sources --+
//! journal, mesh_watch -----^       +--> plan (pure) --> run (apply) --> board --> admin
//! consul (agent, catalog) ---------+
//!
//! before the agent starts: identity          on SIGTERM: leave, bridge
//! ```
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
