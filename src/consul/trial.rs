//! Calls that show whether the token may do something, without doing it.

use serde_json::json;
use uuid::Uuid;

use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{Agent, ErrorKind, Phrase, Purpose, READ_SERVICES, Result};

const TRY: Purpose = Purpose { what: "try a permission", needs: "that permission" };
/// No entry has this index, so a compare-and-swap that passes the ACLs fails on it.
const IMPOSSIBLE_INDEX: u64 = (1 << 53) - 1;

impl Consul {
    /// Lists are filtered in silence, but asking for one name gives an honest 403. The name is random, since
    /// the status of the reply would otherwise be the health of whoever has taken it.
    pub async fn try_reading_any_service(&self) -> Result<()> {
        let name = &format!("0-{}", Uuid::new_v4());
        self.write_if_found(Call::get(READ_SERVICES, "v1/agent/health/service/name").of(name)).await
    }

    /// The servers judge it, as they will the agent's own sync.
    pub async fn try_service_write(&self, agent: &Agent, name: &str) -> Result<()> {
        let service = json!({"ID": Uuid::new_v4(), "Service": name, "ModifyIndex": IMPOSSIBLE_INDEX});
        let swap = json!([{"Service": {"Verb": "cas", "Node": agent.name, "Service": service}}]);
        match self.transport.send(Call::put(TRY, "v1/txn").json(&swap)).await {
            Err(error) if error.kind == ErrorKind::Conflict && error.says(Phrase::StaleIndex) => Ok(()),
            reply => reply.map(drop),
        }
    }
}
