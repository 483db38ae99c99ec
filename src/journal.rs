//! Remembers what applications have registered by themselves, in one Secret for each node.
//!
//! ```text
//! agent's files --------+                          +--> Secret
//! Secret (watch) -------+--> merge --> review -----+
//! pods -----------------+                          +--> Recall --> sources
//! ```
//!
//! It never talks to Consul, and a pass never waits for its calls to Kubernetes.

mod format;
mod history;
mod judge;
mod merge;
mod pacing;
mod renewal;
mod replay;
mod review;
#[cfg(test)]
mod scenarios;
mod state;
mod task;

pub use self::renewal::registered_with;
pub use self::task::Journal;
