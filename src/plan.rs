//! Every decision: values in, steps and conditions out. No I/O, and time and randomness are arguments.

mod brake;
pub mod bridge;
mod hints;
pub mod leave;
mod missing;
pub mod node_id;
mod planner;
mod policy;
mod readiness;
mod repair;
pub mod restart;
mod retries;
mod service_planner;
pub mod services;
mod sparing;
pub mod successor;

pub use self::brake::{Dropped, Setting, served_name};
pub use self::bridge::Checks;
pub use self::hints::SERVERS_ARE_SET;
pub use self::node_id::{AgentStage, Decision, Facts, NodeIdMode};
pub use self::planner::Planner;
pub use self::policy::{Following, Hide, Policy, RepairKind};
pub use self::repair::ClusterRead;
pub use self::repair::diagnosis::diagnose;
pub use self::services::ending::SiblingLookups;
pub use self::services::endpoints::settings::ServiceSettings;
pub use self::services::inputs::Siblings;
pub use self::services::journaled::FROM_THE_JOURNAL;
pub use self::services::journaled::view::{Ended, JournalView, PodStage, Withheld, WithheldCause};
pub use self::services::mesh::Mesh;
pub use self::services::mesh::member::injected;
pub use self::services::mesh::settings::MeshSettings;
pub use self::services::mesh::view::{Instance, MeshView, PendingLookups};
