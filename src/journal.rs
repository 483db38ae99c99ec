//! Remembers what applications have registered by themselves, in one Secret for each node.
//!
//! ```text
//! agent's files --------+                          +--> Secret
//! Secret (watch) -------+--> merge --> review -----+
//! pods -----------------+                          +--> JournalView --> sources
//! ```
//!
//! The ledger finds each registration's owner once, and the review asks the judge about every entry. It never
//! talks to Consul, and a pass waits for its calls to Kubernetes only before a deregistration.

mod format;
mod history;
mod judge;
mod lookups;
mod merge;
mod mistakes;
mod owner;
mod pacing;
mod renewal;
mod replay;
mod review;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulation;
mod state;
mod survey;
mod task;

pub use self::renewal::registered_with;
pub use self::survey::{Fates, Imported, import, survey};
pub use self::task::Journal;
