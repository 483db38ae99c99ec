//! Every decision: values in, steps and conditions out. No I/O, and time and randomness are arguments.

pub mod bridge;
pub mod leave;
pub mod node_id;
mod planner;
mod policy;
mod readiness;
mod renewal;
mod repair;
mod retries;
pub mod services;

pub use self::bridge::Checks;
pub use self::leave::{AgentLeaveState, LeaveAction, LeaveMode};
pub use self::node_id::{AgentStage, Decision, Facts, NodeIdMode};
pub use self::planner::Planner;
pub use self::policy::{Policy, RepairKind};
pub use self::repair::ClusterRead;
pub use self::repair::diagnosis::diagnose;
pub use self::repair::gossip::gossip_down;
pub use self::services::journaled::{Ghost, JournalView, Kept, SavedMaintenance, ToRestore};
pub use self::services::mesh::Mesh;
pub use self::services::mesh::member::injected;
pub use self::services::mesh::settings::MeshSettings;
pub use self::services::mesh::view::{Instance, MeshView, PendingLookups};
