//! Registrations that are made on another writer's behalf, and maintenance mode.

use std::fmt;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::agent::REGISTER;
use super::catalog::as_catalog_takes_it;
use super::seed::{is_seed, own_check};
use super::transport::Call;
use super::{Consul, Fault, FaultKind, Health, Purpose};
use crate::clock::secs;

const DRAIN_NODE: Purpose = Purpose { what: "put the node back in maintenance", needs: "node:write" };
const DRAIN_SERVICE: Purpose = Purpose { what: "put a service back in maintenance", needs: "service:write" };
const SYNC: Purpose = Purpose { what: "make the agent sync", needs: "node:write" };
const ADD_CHECK: Purpose = Purpose { what: "add a check to a service", needs: "service:write" };
const READ_PROXY_DEFAULTS: Purpose = Purpose { what: "read proxy-defaults", needs: "nothing" };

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
    /// The service whose `SidecarService` it is to be, since only then does Consul remove the two together.
    pub parent: Option<String>,
    body: Box<RawValue>,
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

/// A check that another service's owner would keep, and that we keep in its place.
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

impl Consul {
    /// Leaves alone what its owner has registered since the plan was made. A seed, or an entry at the
    /// address `replaces`, counts as absent. Returns whether it wrote.
    pub async fn register_if_absent(
        &self,
        definition: &Definition,
        replaces: Option<&str>,
    ) -> Result<bool, Fault> {
        let held = self.agent_service(&definition.id).await?;
        let was_seed = held.as_ref().is_some_and(is_seed);
        let absent = held.is_none_or(|held| {
            was_seed || replaces.is_some() && held.get("Address").and_then(Value::as_str) == replaces
        });
        if absent {
            self.register_definition(definition).await?;
        }
        if was_seed {
            // At once, since it would turn critical if we stopped. A failure is left to the next pass.
            let _ = self.drop_check(&own_check(&definition.id)).await;
        }
        Ok(absent)
    }

    pub async fn add_check(&self, check: &TtlCheck) -> Result<(), Fault> {
        let mut body = check.definition("ID");
        body.as_object_mut().map(|fields| fields.insert("ServiceID".into(), check.service_id.clone().into()));
        self.transport.send(Call::put(ADD_CHECK, "v1/agent/check/register").json(&body)).await?;
        self.confirm(check).await
    }

    /// A registration can carry no output, and the agent saves a status only when it is updated.
    pub async fn confirm(&self, check: &TtlCheck) -> Result<(), Fault> {
        self.update_check(&check.id, check.status, &check.output).await
    }

    /// Empty if none is set.
    pub async fn mesh_gateway_mode(&self) -> Result<String, Fault> {
        let call = Call::get(READ_PROXY_DEFAULTS, "v1/config/proxy-defaults/global").within(secs(2));
        let entry: Value = match self.transport.send(call).await {
            Err(fault) if fault.kind == FaultKind::NotFound => Value::Null,
            reply => reply?.json()?,
        };
        Ok(entry.pointer("/MeshGateway/Mode").and_then(Value::as_str).unwrap_or_default().into())
    }

    /// Leaves alone what its owner has deregistered since the plan was made.
    pub async fn register_again(&self, definition: &Definition) -> Result<(), Fault> {
        if self.agent_service(&definition.id).await?.is_some() {
            self.register_definition(definition).await?;
        }
        Ok(())
    }

    async fn register_definition(&self, definition: &Definition) -> Result<(), Fault> {
        let call = Call::put(REGISTER, "v1/agent/service/register").repeatable();
        let call = match &definition.parent {
            None => call.json(&definition.body),
            Some(parent) => {
                let parent = self.agent_service(parent).await?.filter(|parent| !is_seed(parent));
                let absent =
                    || Fault::new(FaultKind::Deferred, REGISTER, "the proxy's service is not registered");
                call.json(&parent.and_then(|parent| nest(parent, definition)).ok_or_else(absent)?)
            }
        };
        self.transport.send(call).await.map(drop)
    }

    /// No route asks for a sync, but every write to the agent ends with one. This write changes nothing: it
    /// sets the node's maintenance mode to what it is.
    pub(super) async fn sync_now(&self) -> Result<(), Fault> {
        let enable = self.agent_checks().await?.contains_key(NODE_MAINTENANCE);
        self.transport.send(Call::put(SYNC, "v1/agent/maintenance").query("enable", enable)).await.map(drop)
    }

    pub async fn enter_maintenance(&self, service: &str, reason: &str) -> Result<(), Fault> {
        let call = match service {
            "" => Call::put(DRAIN_NODE, "v1/agent/maintenance"),
            _ => Call::put(DRAIN_SERVICE, "v1/agent/service/maintenance").of(service),
        };
        self.transport.send(call.query("enable", true).query("reason", reason)).await.map(drop)
    }
}

/// `parent` as the agent holds it now, with `proxy` as its sidecar. Its checks stay, although none is named.
fn nest(parent: Value, proxy: &Definition) -> Option<Map<String, Value>> {
    let (Value::Object(mut parent), mut proxy) = (as_catalog_takes_it(parent), proxy.fields()?) else {
        return None;
    };
    proxy.remove("ID");
    // The agent's API shows these as empty where they were not set.
    parent.retain(|_, value| *value != json!([]) && *value != json!({}));
    let name = parent.remove("Service")?;
    parent.extend([("Name".into(), name), ("Connect".into(), json!({"SidecarService": proxy}))]);
    Some(parent)
}
