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

mod admin;
mod allow;
mod board;
mod bridge;
mod cli;
mod clock;
mod commands;
mod condition;
mod config;
mod consul;
mod credentials;
#[cfg(test)]
mod docs;
mod events;
mod files;
mod identity;
mod journal;
mod kubernetes;
mod leave;
mod logging;
mod mesh_watch;
mod metrics;
#[cfg(test)]
mod model;
mod permissions;
mod plan;
mod policy;
mod run;
#[cfg(test)]
mod simulation;
mod sources;
mod state_dir;
mod status;
mod text;
mod values;

pub use cli::main;
