//! Writes to the agent that must not overwrite what another writer has done meanwhile.

use serde_json::{Map, Value, json};

use super::agent::REGISTER;
use super::catalog::{Author, as_catalog_takes_it};
use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{
    ConsulError, Definition, ErrorKind, NODE_MAINTENANCE, Purpose, Result, SEED_MARK, TtlCheck, own_check,
};
use crate::util::clock::secs;

const DRAIN_NODE: Purpose = Purpose { what: "put the node back in maintenance", needs: "node:write" };
const DRAIN_SERVICE: Purpose = Purpose { what: "put a service back in maintenance", needs: "service:write" };
const SYNC: Purpose = Purpose { what: "make the agent sync", needs: "node:write" };
const ADD_CHECK: Purpose = Purpose { what: "add a check to a service", needs: "service:write" };
const READ_PROXY_DEFAULTS: Purpose = Purpose { what: "read proxy-defaults", needs: "nothing" };

impl Consul {
    /// Leaves alone what its owner has registered since the plan was made. A seed, or an entry at the
    /// address `replaces`, counts as absent. Returns whether it wrote.
    pub async fn register_if_absent(
        &self,
        definition: &Definition,
        replaces: Option<&str>,
        before_write: impl FnOnce(),
    ) -> Result<bool> {
        let on_agent = self.agent_service(&definition.id).await?;
        let was_seed = on_agent.as_ref().is_some_and(is_seed);
        let absent = on_agent.is_none_or(|on_agent| {
            was_seed || replaces.is_some() && on_agent.get("Address").and_then(Value::as_str) == replaces
        });
        if absent {
            before_write();
            self.register_definition(definition).await?;
        }
        if was_seed {
            // At once, since it would turn critical if we stopped. A failure is left to the next pass.
            let _ = self.drop_check(&own_check(&definition.id)).await;
        }
        Ok(absent)
    }

    pub async fn add_check(&self, check: &TtlCheck) -> Result<()> {
        self.register_ttl_check(check).await?;
        self.confirm(check).await
    }

    pub async fn register_ttl_check(&self, check: &TtlCheck) -> Result<()> {
        let mut body = check.definition("ID");
        body.as_object_mut().map(|fields| fields.insert("ServiceID".into(), check.service_id.clone().into()));
        self.write(Call::put(ADD_CHECK, "v1/agent/check/register").json(&body)).await
    }

    /// A check that exists keeps its status.
    pub async fn register_check(&self, check: &Definition, author: Author) -> Result<()> {
        self.write_as(author, Call::put(ADD_CHECK, "v1/agent/check/register").json(&check.body)).await
    }

    /// A registration can carry no output, and the agent saves a status only when it is updated.
    pub async fn confirm(&self, check: &TtlCheck) -> Result<()> {
        self.update_check(&check.id, check.status, &check.output).await
    }

    /// Empty if none is set.
    pub async fn mesh_gateway_mode(&self) -> Result<String> {
        let call = Call::get(READ_PROXY_DEFAULTS, "v1/config/proxy-defaults/global").within(secs(2));
        let entry: Value = match self.transport.send(call).await {
            Err(error) if error.kind == ErrorKind::NotFound => Value::Null,
            reply => reply?.json()?,
        };
        Ok(entry.pointer("/MeshGateway/Mode").and_then(Value::as_str).unwrap_or_default().into())
    }

    /// Leaves alone what its owner has deregistered since the plan was made.
    pub async fn register_again(&self, definition: &Definition) -> Result<bool> {
        match self.agent_service(&definition.id).await? {
            Some(_) => self.register_definition(definition).await.map(|()| true),
            None => Ok(false),
        }
    }

    async fn register_definition(&self, definition: &Definition) -> Result<()> {
        let call = Call::put(REGISTER, "v1/agent/service/register").repeatable();
        let call = match &definition.parent {
            None => call.json(&definition.body),
            Some(parent) => {
                let parent = self.agent_service(parent).await?.filter(|parent| !is_seed(parent));
                let absent = || {
                    ConsulError::new(ErrorKind::Deferred, REGISTER, "the proxy's service is not registered")
                };
                call.json(&parent.and_then(|parent| nest(parent, definition)).ok_or_else(absent)?)
            }
        };
        self.write(call).await
    }

    /// No route asks for a sync, but every write to the agent ends with one. This write changes nothing: it
    /// sets the node's maintenance mode to what it is.
    pub async fn sync_now(&self) -> Result<()> {
        let enable = !self.agent_checks(|check| check.id == NODE_MAINTENANCE).await?.by_id.is_empty();
        self.write(Call::put(SYNC, "v1/agent/maintenance").query("enable", enable)).await
    }

    pub async fn enter_maintenance(&self, service: &str, reason: &str) -> Result<()> {
        let call = match service {
            "" => Call::put(DRAIN_NODE, "v1/agent/maintenance"),
            _ => Call::put(DRAIN_SERVICE, "v1/agent/service/maintenance").of(service),
        };
        self.write(call.query("enable", true).query("reason", reason)).await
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

const DROP_CHECK: Purpose = Purpose { what: "remove a check of ours", needs: "service:write" };
/// Of a service as the agent's API has it. For the last look before a write: the plan has seen its check.
pub fn is_seed(service: &Value) -> bool {
    service.get("Meta").is_some_and(|meta| meta.get(SEED_MARK).is_some())
}

impl Consul {
    /// Leaves alone what its owner has registered since the plan was made.
    pub async fn drop_seed(&self, id: &str) -> Result<bool> {
        match self.agent_service(id).await? {
            Some(service) if is_seed(&service) => self.deregister(id).await.map(|()| true),
            _ => Ok(false),
        }
    }

    pub async fn drop_check(&self, id: &str) -> Result<()> {
        self.write_if_found(Call::put(DROP_CHECK, "v1/agent/check/deregister").of(id)).await
    }
}
