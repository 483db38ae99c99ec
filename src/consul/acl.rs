//! Logging in and out, and asking whether a token lives.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{ConsulError, ErrorKind, LOG_IN, Meta, Purpose, Result, Token};
use crate::util::clock::{millis, secs};

const LOG_OUT: Purpose = Purpose { what: "log out", needs: "nothing" };
const READ_TOKEN: Purpose = Purpose { what: "look up a token", needs: "nothing" };
const READ_PEERS: Purpose = Purpose { what: "list the servers", needs: "nothing" };
const READ_ROOTS: Purpose = Purpose { what: "fetch the Connect CA's roots", needs: "nothing" };

#[derive(Deserialize)]
struct LoginReply {
    #[serde(rename = "SecretID")]
    secret: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RootsReply {
    roots: Option<Vec<Root>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Root {
    root_cert: String,
}

impl Consul {
    /// Each call mints a token that lasts until it is logged out.
    pub async fn log_in(&self, method: &str, bearer: &Token, meta: &Meta) -> Result<Token> {
        let body = json!({"AuthMethod": method, "BearerToken": bearer.expose(), "Meta": meta});
        let call = Call::new(LOG_IN, Method::POST, "v1/acl/login").token(None).json(&body).hiding(bearer);
        let reply: LoginReply = self.read(call).await?;
        Token::new(&reply.secret)
            .ok_or_else(|| ConsulError::new(ErrorKind::Failed, LOG_IN, "the reply holds no token"))
    }

    /// For about two seconds at most. The agent looks a token up at any server, and an older agent remembers for
    /// 30 s that a follower did not have it yet. This read goes the same way, but past that cache.
    pub async fn await_replication(&self, token: &Token) {
        let call = Call::get(READ_TOKEN, "v1/acl/token/self").query("stale", "").token(Some(token));
        for _ in 0..40 {
            match self.transport.send(call.clone()).await {
                Err(error) if error.is_unknown_token() => tokio::time::sleep(millis(50)).await,
                _ => return,
            }
        }
    }

    pub async fn log_out(&self, token: &Token) -> Result<()> {
        match self.transport.send(Call::new(LOG_OUT, Method::POST, "v1/acl/logout").token(Some(token))).await
        {
            Err(error) if error.is_unknown_token() => Ok(()),
            reply => reply.map(drop),
        }
    }

    /// `None` if the token does not exist. Asks the leader, since the agent's cache and a follower may both lag.
    async fn look_up(&self, token: &Token) -> Result<Option<Value>> {
        let call = Call::get(READ_TOKEN, "v1/acl/token/self").query("consistent", "").token(Some(token));
        match self.transport.send(call).await {
            Err(error) if error.is_unknown_token() || error.kind == ErrorKind::NotFound => Ok(None),
            reply => reply?.json(),
        }
    }

    /// When the token was made and when it expires, if it exists and does expire.
    pub async fn token_life(&self, token: &Token) -> Result<Option<(Timestamp, Timestamp)>> {
        let token = self.look_up(token).await?.unwrap_or_default();
        let time = |field| token.get(field)?.as_str()?.parse().ok();
        Ok(time("CreateTime").zip(time("ExpirationTime")))
    }

    /// The token's roles and identities, or `None` if it does not exist.
    pub async fn token_grants(&self, token: &Token) -> Result<Option<BTreeSet<String>>> {
        let Some(token) = self.look_up(token).await? else { return Ok(None) };
        let lists = token.as_object().into_iter().flatten().filter_map(|(_, field)| field.as_array());
        Ok(Some(lists.flatten().map(Value::to_string).collect()))
    }

    /// The servers' addresses, which need no token. They are only as true as the connection that they came by.
    pub async fn server_addresses(&self) -> Result<Vec<String>> {
        let peers: Vec<SocketAddr> = self.read(Call::get(READ_PEERS, "v1/status/peers").token(None)).await?;
        Ok(peers
            .iter()
            .map(|peer| if peer.is_ipv6() { format!("[{}]", peer.ip()) } else { peer.ip().to_string() })
            .collect())
    }

    /// How many servers are in the Raft of the one that answers. It needs no leader.
    pub async fn count_peers(&self) -> Result<usize> {
        let call = Call::get(READ_PEERS, "v1/status/peers").within(secs(2));
        Ok(self.read::<Option<Vec<IgnoredAny>>>(call).await?.map_or(0, |peers| peers.len()))
    }

    /// As PEM. With auto-encrypt, these and not the servers' CA sign the agents' certificates.
    pub async fn connect_roots(&self) -> Result<String> {
        let call = Call::get(READ_ROOTS, "v1/connect/ca/roots").query("stale", "").token(None);
        let reply: RootsReply = self.read(call.within(secs(5))).await?;
        Ok(reply.roots.into_iter().flatten().map(|root| root.root_cert + "\n").collect())
    }
}
