//! Registrations that are made on another writer's behalf, and maintenance mode.

use std::fmt;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::marks::hide_check;
use super::service::Health;

pub const NODE_MAINTENANCE: &str = "_node_maintenance";
const SERVICE_MAINTENANCE: &str = "_service_maintenance:";

/// The service that a check with this ID holds in maintenance. The empty service is the node.
pub fn maintained_by(check: &str) -> Option<&str> {
    if check == NODE_MAINTENANCE {
        Some("")
    } else {
        check.strip_prefix(SERVICE_MAINTENANCE).filter(|id| !id.is_empty())
    }
}

/// The whole body of a service's or a check's registration. It may hold a check's headers, so it never prints.
#[derive(Clone)]
pub struct Definition {
    pub id: String,
    pub body: Box<RawValue>,
}

impl Definition {
    pub fn new(id: &str, body: &impl Serialize) -> Self {
        Self { id: id.into(), body: serde_json::value::to_raw_value(body).unwrap_or_default() }
    }

    pub fn fields(&self) -> Option<Map<String, Value>> {
        serde_json::from_str(self.body.get()).ok()
    }

    #[cfg(test)]
    pub fn body(&self) -> serde_json::Value {
        serde_json::from_str(self.body.get()).unwrap()
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.body.get() == other.body.get()
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Definition").field("id", &self.id).finish_non_exhaustive()
    }
}

/// A check that we keep on another writer's service.
#[derive(Clone, Debug, PartialEq)]
pub struct TtlCheck {
    pub id: String,
    pub name: &'static str,
    pub service_id: String,
    pub ttl: String,
    pub status: Health,
    pub output: String,
}

impl TtlCheck {
    /// The check that marks the service of an ending pod.
    pub fn ending(service_id: &str, hides: bool, why: &str) -> Self {
        let (status, fate) =
            if hides { (Health::Critical, "Hidden") } else { (Health::Passing, "Left listed") };
        Self {
            id: hide_check(service_id),
            name: "Pod is ending",
            service_id: service_id.into(),
            ttl: "8760h".into(),
            status,
            output: format!("{fate} by consul-tender: {why}"),
        }
    }

    /// Consul calls the ID `CheckID` within a service, and `ID` alone.
    pub fn definition(&self, id_key: &str) -> Value {
        json!({id_key: self.id, "Name": self.name, "TTL": self.ttl, "Status": self.status,
            "SuccessBeforePassing": 1, "FailuresBeforeCritical": 1})
    }
}
