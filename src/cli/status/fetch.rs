//! Asks a sidecar for its status, at its own port.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::consul::read_token;
use crate::model::StatusReply;
use crate::util::clock::secs;
use crate::util::http::read_body;
use crate::util::text::{json_error, root_cause};

const DEADLINE: Duration = secs(5);
const MAX_REPLY: usize = 16 << 20;

/// With the first health token that one of `token_files` has.
pub async fn fetch(mut address: SocketAddr, token_files: &[PathBuf]) -> Result<StatusReply, String> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    get(address, token_files).await.map_err(|cause| format!("no sidecar answers at {address}: {cause}"))
}

async fn get(address: SocketAddr, token_files: &[PathBuf]) -> Result<StatusReply, String> {
    let broken = |error: reqwest::Error| match error.is_timeout() {
        true => format!("no answer in {DEADLINE:?}"),
        false => root_cause(&error),
    };
    // An image may have no trusted roots to load, and plain HTTP needs none.
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().timeout(DEADLINE);
    let client = client.redirect(reqwest::redirect::Policy::none()).build().map_err(broken)?;
    let mut request = client.get(format!("http://{address}/status"));
    if let Some(token) = token_files.iter().find_map(|file| read_token(file).ok()?) {
        request = request.bearer_auth(token.expose());
    }
    let reply = request.send().await.map_err(broken)?;
    if !reply.status().is_success() {
        return Err(format!("/status gave HTTP {}", reply.status().as_u16()));
    }
    let json = read_body(reply, MAX_REPLY).await.map_err(broken)?;
    let json = json.ok_or_else(|| format!("/status is over {} MiB", MAX_REPLY >> 20))?;
    serde_json::from_slice(&json).map_err(|error| format!("/status has {}", json_error(&error)))
}
