//! Registrations that are made on another writer's behalf, and maintenance mode.

use std::fmt;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::service::Health;

pub const NODE_MAINTENANCE: &str = "_node_maintenance";
const SERVICE_MAINTENANCE: &str = "_service_maintenance:";
/// The ID of the check that holds a service in maintenance. The empty service is the node.
pub fn maintenance_check(service: &str) -> String {
    if service.is_empty() { NODE_MAINTENANCE.into() } else { format!("{SERVICE_MAINTENANCE}{service}") }
}

/// The reverse of [`maintenance_check`].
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
    /// The service whose `SidecarService` it is to be, since only then does Consul remove the two together.
    pub parent: Option<String>,
    pub body: Box<RawValue>,
}

impl Definition {
    pub fn new(id: &str, body: &impl Serialize) -> Self {
        Self { id: id.into(), parent: None, body: serde_json::value::to_raw_value(body).unwrap_or_default() }
    }

    pub fn within(self, parent: Option<&str>) -> Self {
        Self { parent: parent.map(Into::into), ..self }
    }

    pub fn fields(&self) -> Option<Map<String, Value>> {
        serde_json::from_str(self.body.get()).ok()
    }

    /// With that status for each check that states none.
    pub fn starting_as_passing(&self) -> Self {
        let Some(mut body) = self.fields() else { return self.clone() };
        let checks = body.get_mut("Checks").and_then(Value::as_array_mut).into_iter().flatten();
        for check in checks.filter_map(Value::as_object_mut) {
            check.entry("Status").or_insert(json!(Health::Passing));
        }
        Self::new(&self.id, &body).within(self.parent.as_deref())
    }

    #[cfg(test)]
    pub fn body(&self) -> serde_json::Value {
        serde_json::from_str(self.body.get()).unwrap()
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        (self.body.get(), &self.parent) == (other.body.get(), &other.parent)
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
    pub ttl: &'static str,
    pub status: Health,
    pub output: String,
}

impl TtlCheck {
    /// Consul calls the ID `CheckID` within a service, and `ID` alone.
    pub fn definition(&self, id_key: &str) -> Value {
        json!({id_key: self.id, "Name": self.name, "TTL": self.ttl, "Status": self.status,
            "SuccessBeforePassing": 1, "FailuresBeforeCritical": 1})
    }
}
