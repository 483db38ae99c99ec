//! A condition in the status of a pod or a Node, and the names under which the sidecar writes to those.

use serde::{Deserialize, Serialize};

pub const NODE_CONDITION: &str = "ConsulReady";
pub const STARTUP_TAINT: &str = "consul-tender/not-ready";
pub const READINESS_GATE: &str = "consul-tender/registered";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KubeCondition {
    pub r#type: String,
    pub status: Truth,
    pub reason: String,
    pub message: String,
}

impl KubeCondition {
    pub fn new(r#type: &str, status: Truth, reason: &str, message: impl Into<String>) -> Self {
        Self { r#type: r#type.into(), status, reason: reason.into(), message: message.into() }
    }

    pub fn find<'a>(all: &'a [Self], r#type: &str) -> Option<&'a Self> {
        all.iter().find(|one| one.r#type == r#type)
    }

    pub fn holds(all: &[Self], r#type: &str) -> bool {
        Self::find(all, r#type).is_some_and(|one| one.status == Truth::True)
    }
}
