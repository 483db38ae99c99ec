//! The health tokens that the client pods mount, read with the operator's own access.

use std::collections::{BTreeMap, BTreeSet};

use crate::cli::clients::{Client, TOKEN_VOLUME};
use crate::kubernetes::{Kubernetes, SecretName};
use crate::model::consul::Token;

const KEY: &str = "token";

/// For each Secret its token, or why there is none.
#[derive(Default)]
pub struct HealthTokens(BTreeMap<SecretName, Result<Token, String>>);

impl HealthTokens {
    /// Reads those of these clients' Secrets that have not given a token yet.
    pub async fn read(&mut self, api: &Kubernetes, clients: &[Client]) {
        let mut secrets =
            BTreeSet::from_iter(clients.iter().filter_map(|client| client.token_secret.clone()));
        secrets.retain(|secret| !self.0.get(secret).is_some_and(Result::is_ok));
        for secret in secrets {
            let token = match api.secret_value(&secret, KEY).await {
                Ok(value) => Token::new(String::from_utf8_lossy(&value).trim())
                    .ok_or_else(|| format!("the Secret {secret} has no token under the key `{KEY}`")),
                Err(error) if error.code == Some(404) => {
                    Err(format!("the Secret {secret} does not exist; create it with the key `{KEY}`"))
                }
                Err(error) if error.is_forbidden() => Err(format!("you need `get` on the Secret {secret}")),
                Err(error) => Err(format!("the Secret {secret} cannot be read: {}", error.detail)),
            };
            self.0.insert(secret, token);
        }
    }

    /// A token goes only to a pod that mounts it.
    pub fn of(&self, client: &Client) -> Option<&Token> {
        self.0.get(client.token_secret.as_ref()?)?.as_ref().ok()
    }

    /// Why this client's sidecar has answered without names.
    pub fn why_redacted(&self, client: &Client) -> String {
        match client.token_secret.as_ref().and_then(|secret| self.0.get_key_value(secret)) {
            None => format!("the client pod has no Secret volume named {TOKEN_VOLUME}"),
            Some((_, Err(cause))) => cause.clone(),
            Some((secret, Ok(_))) => format!(
                "the sidecar does not accept the token in the Secret {secret}; the kubelet takes a minute or two \
                 to pass on a new one"
            ),
        }
    }
}
