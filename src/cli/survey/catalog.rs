//! Reads Consul's catalog with the operator's access to Kubernetes, as HashiCorp's chart has set Consul up.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cli::client_pod::ClientPod;
use crate::cli::output::Failure;
use crate::consul::{Consul, Session};
use crate::kubernetes::{Kubernetes, PodPort, SecretName};
use crate::model::consul::{Fields, Health, Phrase, Token};
use crate::model::kubernetes::Result;
use crate::util::clock::secs;

const DEADLINE: Duration = secs(20);
const RELAYS_TRIED: usize = 3;
/// The IDs of Consul's own policies `global-management` and `builtin/global-read-only`.
const SEE_EVERYTHING: [&str; 2] =
    ["00000000-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CatalogCheck {
    #[serde(rename = "CheckID")]
    pub id: String,
    #[serde(rename = "ServiceID")]
    pub service_id: String,
    pub r#type: String,
    pub status: Health,
}

/// One node's services by ID, and its checks.
pub type Entry = (BTreeMap<String, Fields>, Vec<CatalogCheck>);

pub struct Catalog<'a> {
    api: &'a Kubernetes,
    relay: PodPort,
    token: Option<Token>,
    /// Why the token may not see all that there is.
    pub blind_spot: Option<String>,
}

impl<'a> Catalog<'a> {
    /// Through a server of the same release, or else through one of the `clients`.
    pub async fn open(api: &'a Kubernetes, clients: &[ClientPod]) -> Result<Self, Failure> {
        let client = clients.first().ok_or(Failure::NoAnswer("no client pod".into()))?;
        let (namespace, release) = (&client.metadata.namespace, &client.metadata.labels.release);
        let mut servers = api.pods_labelled::<ClientPod>(Some(namespace), "component=server").await?;
        servers.retain(|server| server.metadata.labels.release == *release && server.is_ready());
        let mut token = Consul::from_environment().map_err(|bad| Failure::BadInput(bad.to_string()))?.token();
        let name = format!(
            "{}-bootstrap-acl-token",
            client.daemon_set().unwrap_or_default().trim_end_matches("-client")
        );
        let secret = SecretName { namespace: namespace.clone(), name };
        // A server has every token anyway. A client's node must not come by this one unasked.
        if token.is_none() && !servers.is_empty() {
            let value = api.secret_value(&secret, "token").await.unwrap_or_default();
            token = Token::new(String::from_utf8_lossy(&value).trim());
        }
        let relays = if servers.is_empty() { clients } else { &servers };
        let mut failure = "no Consul pod is Ready".to_owned();
        for relay in relays.iter().filter(|pod| pod.is_ready()).take(RELAYS_TRIED) {
            let catalog = Self { api, relay: relay.consul_api(), token: token.clone(), blind_spot: None };
            let blind_spot = match catalog.get::<Value>("acl/token/self").await {
                Err(error) if Phrase::AclsAreOff.is_in(&error.detail) => None,
                Err(error) if error.is_forbidden() && error.detail.contains("pods/proxy") => {
                    return Err(error.into());
                }
                Err(error) if error.code != Some(403) && error.code != Some(401) => {
                    failure = format!("Consul does not answer in the pod {}: {}", relay.name(), error.detail);
                    continue;
                }
                _ if token.is_none() => {
                    let cure = format!("set CONSUL_HTTP_TOKEN, or get `get` on the Secret {secret}");
                    return Err(Failure::NoAnswer(format!("Consul has ACLs, so a token is needed: {cure}")));
                }
                Err(error) => {
                    return Err(Failure::NoAnswer(format!(
                        "Consul does not take the token: {}",
                        error.detail
                    )));
                }
                Ok(token) if sees_everything(&token) => None,
                Ok(_) => Some("the token has neither global-management nor builtin/global-read-only".into()),
            };
            return Ok(Self { blind_spot, ..catalog });
        }
        Err(Failure::NoAnswer(failure))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let token = self.token.as_ref().map(|token| ("x-consul-token", token));
        self.api.ask_pod(&self.relay, &format!("v1/{path}"), token, DEADLINE).await
    }

    pub async fn sessions(&self) -> Result<Vec<Session>> {
        Ok(self.get::<Option<_>>("session/list").await?.unwrap_or_default())
    }

    /// `None` if the catalog has no such node. Its name is the API server's, so it is safe in a path.
    pub async fn entry(&self, node: &str) -> Result<Option<Entry>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Listed {
            services: Option<BTreeMap<String, Fields>>,
        }
        let Some(Listed { services }) = self.get(&format!("catalog/node/{node}")).await? else {
            return Ok(None);
        };
        let checks: Option<_> = self.get(&format!("health/node/{node}")).await?;
        Ok(Some((services.unwrap_or_default(), checks.unwrap_or_default())))
    }
}

fn sees_everything(token: &Value) -> bool {
    let policies = token.get("Policies").and_then(Value::as_array).into_iter().flatten();
    policies.filter_map(|policy| policy.get("ID")?.as_str()).any(|id| SEE_EVERYTHING.contains(&id))
}
