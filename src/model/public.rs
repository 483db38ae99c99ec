//! What the health port tells a caller who has no health token. Pure.
//!
//! Each field is copied by name, so whatever is added to the status is private until it is added here.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::condition::Severity;
use super::consul::Tls;
use super::status::{Readings, ServiceCounts, State, Status};

/// Carries a health token through the API server's pod proxy, which drops `Authorization`.
pub const HEALTH_TOKEN_HEADER: &str = "x-consul-tender-token";

/// A body of `/status`.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum StatusReply {
    Whole(Box<Status>),
    Public(PublicStatus),
}

#[derive(Serialize, Deserialize)]
pub struct PublicStatus {
    /// Always true, so that a script can tell this from a node with no services.
    redacted: bool,
    ready: bool,
    pub state: State,
    pub severity: Option<Severity>,
    pub conditions: Vec<PublicCondition>,
    pub counts: ServiceCounts,
    read: Readings,
    observe: bool,
    tls: Tls,
    version: String,
}

#[derive(Serialize, Deserialize)]
pub struct PublicCondition {
    pub reason: String,
    pub severity: Severity,
    /// A hint is a constant of this program, so it cannot name anything in the cluster.
    pub hint: String,
    pub since: Timestamp,
}

impl PublicStatus {
    pub fn of(status: &Status) -> Self {
        let conditions = status.conditions.iter().map(|condition| PublicCondition {
            reason: condition.reason.clone(),
            severity: condition.severity,
            hint: condition.hint.clone(),
            since: condition.since,
        });
        Self {
            redacted: true,
            ready: status.ready,
            state: status.state,
            severity: status.severity,
            conditions: conditions.collect(),
            counts: ServiceCounts::of(&status.services),
            read: status.read,
            observe: status.observe,
            tls: status.tls,
            version: status.version.clone(),
        }
    }
}
