//! Writes to the agent that must not overwrite what another writer has done meanwhile.

use serde_json::Value;

use super::agent::REGISTER;
use super::catalog::Author;
use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{Definition, ErrorKind, NODE_MAINTENANCE, Purpose, Result, Token, TtlCheck};
use crate::util::clock::secs;

const DROP_CHECK: Purpose = Purpose { what: "remove a check of ours", needs: "service:write" };
const SYNC: Purpose = Purpose { what: "make the agent sync", needs: "node:write" };
const ADD_CHECK: Purpose = Purpose { what: "add a check to a service", needs: "service:write" };
const READ_PROXY_DEFAULTS: Purpose = Purpose { what: "read proxy-defaults", needs: "nothing" };

impl Consul {
    /// Leaves alone what its owner has registered since the plan was made. An entry at the address `replaces`
    /// counts as absent. Returns whether it wrote.
    pub async fn register_if_absent(&self, definition: &Definition, replaces: Option<&str>) -> Result<bool> {
        let is_replaced = |on_agent: &Value| {
            replaces.is_some() && on_agent.get("Address").and_then(Value::as_str) == replaces
        };
        match self.agent_service(&definition.id).await? {
            Some(on_agent) if !is_replaced(&on_agent) => Ok(false),
            _ => self.register_service(definition, Author::Sidecar).await.map(|()| true),
        }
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
            Some(_) => self.register_service(definition, Author::Sidecar).await.map(|()| true),
            None => Ok(false),
        }
    }

    /// The service keeps the checks that the definition does not name.
    pub async fn register_service(&self, definition: &Definition, author: Author) -> Result<()> {
        let call = Call::put(REGISTER, "v1/agent/service/register").repeatable().json(&definition.body);
        self.write_as(author, call).await
    }

    /// No route asks for a sync, but every write to the agent ends with one. This write changes nothing: it
    /// sets the node's maintenance mode to what it is.
    pub async fn sync_now(&self) -> Result<()> {
        let enable = !self.agent_checks(|check| check.id == NODE_MAINTENANCE).await?.by_id.is_empty();
        self.write(Call::put(SYNC, "v1/agent/maintenance").query("enable", enable)).await
    }

    pub async fn drop_check(&self, id: &str) -> Result<()> {
        self.write_if_found(Call::put(DROP_CHECK, "v1/agent/check/deregister").of(id)).await
    }

    /// For a check that we may have written as a file, onto a service that only its `owners` token may change.
    pub async fn drop_own_check(&self, id: &str, owners: impl FnOnce() -> Option<Token>) -> Result<()> {
        match self.drop_check(id).await {
            Err(error) if error.kind == ErrorKind::Forbidden => {
                let call = Call::put(DROP_CHECK, "v1/agent/check/deregister").of(id);
                self.write_as(Author::Owner(owners()), call).await.map_err(|_| error)
            }
            dropped => dropped,
        }
    }
}
