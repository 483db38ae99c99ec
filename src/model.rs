//! Plain values that the other rooms share. No I/O.

mod action;
mod allow;
mod condition;
pub mod consul;
pub mod kubernetes;
mod label;
mod node_id;
mod permissions;
mod public;
mod restart;
mod source;
mod start;
mod state;
pub mod status;
mod wanted;

pub use self::action::{Action, GonePod, Step};
pub use self::allow::{Allow, AllowFlags, Denial, Rules};
pub use self::condition::{Condition, Reason, Severity, Subject};
pub use self::label::Label;
pub use self::node_id::{IdFile, Owner};
pub use self::permissions::{ConsulRule, Feature, Features, KubernetesRule, LeaveMode, Reach, Scope};
pub use self::public::{HEALTH_TOKEN_HEADER, PublicStatus, StatusReply};
pub use self::restart::{Ending, ExitNote, Restart, Restarted};
pub use self::source::{Source, View, Views};
pub use self::start::Start;
pub use self::state::PersistedState;
pub use self::status::{
    ActionStatus, ConditionStatus, LeftOut, NodeStatus, Reading, Readings, ServiceCounts, ServiceStatus,
    State, Status,
};
pub use self::wanted::Wanted;
