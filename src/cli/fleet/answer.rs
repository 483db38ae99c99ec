//! What `fleet` reads of a sidecar's status.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{NodeStatus, Severity};

/// States and reasons stay text, since a sidecar may be newer than we are.
#[derive(Default, Deserialize)]
pub struct Answer {
    #[serde(default)]
    pub redacted: bool,
    pub state: String,
    pub conditions: Vec<Finding>,
    pub version: Option<String>,
    #[serde(default)]
    pub failed_clients: Vec<String>,
    #[serde(default)]
    pub node: NodeStatus,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub reason: String,
    pub severity: Severity,
    pub message: Option<String>,
    pub hint: String,
    pub since: Option<Timestamp>,
}
