//! Keeps the node's registrations from one agent to the next, and knows whose each self-registered one is.
//!
//! ```text
//! agent's files --+--> ledger --> review --+--> JournalView --> planner
//! pods -----------+                        +--> start of each service --> prepared files --> next agent
//! Secret (watch) -+                        +--> Secret, if the node's disk does not keep the files
//! ```
//!
//! The ledger finds each registration's owner once, and the review asks the judge about every service. This room
//! never talks to Consul, and a pass waits for its calls to Kubernetes only before a deregistration.

mod carrying;
mod format;
mod history;
mod judge;
mod lookups;
mod merge;
mod migration;
mod mistakes;
mod notes;
mod owner;
mod pacing;
mod preparing;
mod replay;
mod review;
mod saver;
#[cfg(test)]
mod scenarios;
mod secret;
#[cfg(test)]
mod simulation;
mod start;
mod state;
mod survey;
mod task;

pub use self::preparing::Loader;
pub use self::survey::{Carried, Fates, Imported, forecast, import, survey};
pub use self::task::{Journal, Settings};
