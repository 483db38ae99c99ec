//! `consul-tender status`: asks the running sidecar about this node, or about one service, pod or address.

#[cfg(test)]
mod example;
pub mod lookup;
pub mod summary;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use self::lookup::Lookup;
use super::output::{Failure, Output, Report};
use crate::consul::read_token;
use crate::disk::health_token_files;
use crate::kubernetes::Kubernetes;
use crate::model::consul::Token;
use crate::model::kubernetes::Pod;
use crate::model::{State, StatusReply};
use crate::util::clock::secs;
use crate::util::http::read_body;
use crate::util::parse;
use crate::util::text::{json_error, root_cause};

const DEADLINE: Duration = secs(5);
const MAX_REPLY: usize = 16 << 20;
const NEEDS_TOKEN: &str = "The sidecar shows names only for a health token. Run this in its container, or give --health-token-file.";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    kubectl exec -n consul POD -c consul-tender -- consul-tender status\n  \
    kubectl exec -n consul POD -c consul-tender -- consul-tender status shop/web-0\n\n\
    Exit codes: 0 the node is ready, or the one asked about is registered; 1 it is not; 2 bad input; \
    3 the sidecar did not answer, or would not show names.")]
pub struct Args {
    /// Say why this one is or is not registered: a service's name or ID, a Kubernetes Service or pod as [NAMESPACE/]NAME, or an IP address
    #[arg(value_name = "SERVICE|POD|IP", value_parser = lookup::parse_query)]
    query: Option<String>,

    /// Where the sidecar listens
    #[arg(long, env = "TENDER_LISTEN", value_name = "[IP:]PORT", value_parser = parse::listen)]
    #[arg(default_value = "8590")]
    address: SocketAddr,

    /// The health token that all nodes share, without which a sidecar with ACLs shows no names
    #[arg(long, env = "TENDER_HEALTH_TOKEN_FILE", value_name = "FILE", value_parser = parse::path)]
    health_token_file: Option<PathBuf>,

    /// The sidecar's state directory, whose own health token is used if there is no shared one
    #[arg(long, env = "TENDER_STATE_DIR", value_name = "DIR", value_parser = parse::path)]
    state_dir: Option<PathBuf>,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Report, Failure> {
    let mut address = args.address;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let files = health_token_files(args.health_token_file.as_deref(), args.state_dir.as_deref());
    let token = files.iter().find_map(|file| read_token(file).ok()?);
    let reply = fetch(address, token).await.map_err(|cause| {
        Failure::NoAnswer(format!(
            "no sidecar answers at {address}: {cause}. Run this in its container, or give --address; \
             `consul-tender doctor` needs no sidecar"
        ))
    })?;
    let now = Timestamp::now();
    let status = match reply {
        StatusReply::Whole(status) => status,
        StatusReply::Public(_) if args.query.is_some() => return Err(Failure::NoAnswer(NEEDS_TOKEN.into())),
        StatusReply::Public(status) => {
            let render = |palette| summary::render_public(&status, NEEDS_TOKEN, now, palette);
            return Ok(args.output.report(status.state == State::Ready, &status, render));
        }
    };
    let Some(query) = &args.query else {
        let ready = status.state == State::Ready;
        return Ok(args.output.report(ready, &status, |palette| summary::render(&status, now, palette)));
    };
    let mut lookup = Lookup::new(query, &status);
    if lookup.found_nothing() {
        lookup.consider_pods(pods_on(&status.node.kubernetes_name).await.as_deref());
    }
    Ok(args.output.report(lookup.registered, &lookup, |palette| lookup.render(now, palette)))
}

async fn fetch(address: SocketAddr, token: Option<Token>) -> Result<StatusReply, String> {
    let broken = |error: reqwest::Error| match error.is_timeout() {
        true => format!("no answer in {DEADLINE:?}"),
        false => root_cause(&error),
    };
    // An image may have no trusted roots to load, and plain HTTP needs none.
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().timeout(DEADLINE);
    let client = client.redirect(reqwest::redirect::Policy::none()).build().map_err(broken)?;
    let mut request = client.get(format!("http://{address}/status"));
    if let Some(token) = token {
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

/// The sidecar says nothing of pods that ask for nothing. In its container we can look for ourselves.
async fn pods_on(node: &str) -> Option<Vec<Pod>> {
    let node = parse::name(node).ok()?;
    Kubernetes::from_environment().await.ok()?.pods_on(&node).await.ok()
}
