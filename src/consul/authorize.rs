//! Asks the agent what our token may do. That writes nothing, and needs no leader while the agent remembers the token.

use std::collections::BTreeSet;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{Phrase, Purpose, Result};

const ASK: Purpose = Purpose { what: "ask what the token may do", needs: "nothing" };
/// Consul takes no more in one call.
const AT_ONCE: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    #[serde(default)]
    segment: String,
    allow: bool,
}

impl Consul {
    /// Those of `names` to which the token lacks this access. Consul's own UI asks through the same route.
    pub async fn denied(&self, resource: &str, access: &str, names: &[&str]) -> Result<BTreeSet<String>> {
        let mut denied = BTreeSet::new();
        for names in names.chunks(AT_ONCE) {
            let ask = |name| json!({"Resource": resource, "Segment": name, "Access": access});
            let call = Call::new(ASK, Method::POST, "v1/internal/acl/authorize").repeatable();
            let answers: Vec<Answer> =
                match self.read(call.json(&Vec::from_iter(names.iter().map(ask)))).await {
                    Err(error) if error.says(Phrase::AclsAreOff) => break,
                    answers => answers?,
                };
            denied.extend(answers.into_iter().filter(|answer| !answer.allow).map(|answer| answer.segment));
        }
        Ok(denied)
    }
}
