//! The sessions of a node. Only `doctor` and `survey` read them.

use serde::Deserialize;

use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{ConsulError, ErrorKind, Purpose, Result};
use crate::util::json::Item;
use crate::util::text::or_default;

const READ: Purpose = Purpose { what: "read this node's sessions", needs: "session:read" };
const MAX_SESSIONS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Session {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub node: String,
    #[serde(deserialize_with = "or_default")]
    checks: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    node_checks: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    service_checks: Vec<ServiceCheck>,
}

#[derive(Deserialize)]
struct ServiceCheck {
    #[serde(rename = "ID")]
    id: String,
}

impl Session {
    pub fn checks(&self) -> impl Iterator<Item = &String> {
        self.checks.iter().chain(&self.node_checks).chain(self.service_checks.iter().map(|check| &check.id))
    }
}

impl Consul {
    /// Asks for the right first, since a list that ACLs have emptied can look whole.
    pub async fn sessions(&self, node: &str) -> Result<Vec<Session>> {
        if !self.denied("session", "read", &[node]).await?.is_empty() {
            return Err(ConsulError::new(ErrorKind::Forbidden, READ, "the token lacks session:read"));
        }
        let add = |all: &mut Vec<Session>, item: Item| {
            item.decode().map(|one| all.extend(one.filter(|_| all.len() < MAX_SESSIONS)))
        };
        Ok(self.fold(Call::get(READ, "v1/session/node").of(node), None, Vec::new, add).await?.0)
    }
}
