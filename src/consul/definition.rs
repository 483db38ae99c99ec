//! Registrations that are made on another writer's behalf, and maintenance mode.

use std::fmt;

use serde::Serialize;
use serde_json::value::RawValue;

use super::agent::REGISTER;
use super::transport::Call;
use super::{Consul, Fault, Purpose};

const DRAIN_NODE: Purpose = Purpose { what: "put the node back in maintenance", needs: "node:write" };
const DRAIN_SERVICE: Purpose = Purpose { what: "put a service back in maintenance", needs: "service:write" };

const NODE_MAINTENANCE: &str = "_node_maintenance";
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

/// The whole body of a registration. It may hold a check's headers, so it never prints.
#[derive(Clone)]
pub struct Definition {
    pub id: String,
    body: Box<RawValue>,
}

impl Definition {
    pub fn new(id: &str, body: &impl Serialize) -> Self {
        Self { id: id.into(), body: serde_json::value::to_raw_value(body).unwrap_or_default() }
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

impl Consul {
    /// Leaves alone what its owner has registered since the plan was made.
    pub async fn register_if_absent(&self, definition: &Definition) -> Result<(), Fault> {
        if self.agent_service(&definition.id).await?.is_none() {
            self.transport
                .send(Call::put(REGISTER, "v1/agent/service/register").json(&definition.body))
                .await?;
        }
        Ok(())
    }

    pub async fn enter_maintenance(&self, service: &str, reason: &str) -> Result<(), Fault> {
        let call = match service {
            "" => Call::put(DRAIN_NODE, "v1/agent/maintenance"),
            _ => Call::put(DRAIN_SERVICE, "v1/agent/service/maintenance").of(service),
        };
        self.transport.send(call.query("enable", true).query("reason", reason)).await.map(drop)
    }
}
