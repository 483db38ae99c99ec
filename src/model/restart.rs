//! How the last client pod or agent ended, and what that cost this node's services.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Left,
    Bridged,
    /// It stopped without a leave, for its successor to carry on.
    Stayed,
    Crashed,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Bridged => "bridged",
            Self::Stayed => "stayed",
            Self::Crashed => "crashed",
            Self::Unknown => "unknown",
        }
    }
}

/// What one client pod tells the next, through the journal. While it runs this says `crashed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExitNote {
    pub ended: Ending,
    /// When its services went from the catalog, or may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// What was created in the catalog up to this index has been there ever since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u64>,
    /// How long it took to write the bridge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_ms: Option<u32>,
}

impl ExitNote {
    pub fn of(ended: Ending) -> Self {
        Self { ended, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Restarted {
    Pod,
    /// Its container alone.
    Agent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    pub of: Restarted,
    pub ended: Ending,
    /// When the last one ended, if that is known.
    pub ended_at: Option<Timestamp>,
    /// When this sidecar started, or found the agent gone.
    pub at: Timestamp,
    /// Until the catalog had every service again; counted from `at` if `ended_at` is unknown. `None` until then.
    pub missing_seconds: Option<f64>,
    /// The services stayed for an unknown part of that time.
    pub is_upper_bound: bool,
}
