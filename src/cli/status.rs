//! `consul-tender status`: asks the running sidecar about this node, or about one service, pod or address.

#[cfg(test)]
mod example;
pub mod fetch;
pub mod lookup;
pub mod summary;

use std::net::SocketAddr;
use std::path::PathBuf;

use jiff::Timestamp;

use self::fetch::fetch;
use self::lookup::Lookup;
use super::output::{Failure, Output, Report};
use super::verdict::FailOn;
use crate::disk::health_token_files;
use crate::kubernetes::Kubernetes;
use crate::model::StatusReply;
use crate::model::kubernetes::Pod;
use crate::util::parse;

const NEEDS_TOKEN: &str = "The sidecar shows names only for a health token. Run this in its container, or give --health-token-file.";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    kubectl exec -n consul POD -c consul-tender -- consul-tender status\n  \
    kubectl exec -n consul POD -c consul-tender -- consul-tender status shop/web-0\n\n\
    Exit codes: 0 the node does not fail by --fail-on, or the one asked about is registered; 1 otherwise; 2 bad input; \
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
    fail_on: FailOn,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Report, Failure> {
    let files = health_token_files(args.health_token_file.as_deref(), args.state_dir.as_deref());
    let reply = fetch(args.address, &files).await.map_err(|cause| {
        Failure::NoAnswer(format!(
            "{cause}. Run this in its container, or give --address; `consul-tender doctor` needs no sidecar"
        ))
    })?;
    let now = Timestamp::now();
    let status = match reply {
        StatusReply::Whole(status) => status,
        StatusReply::Public(_) if args.query.is_some() => return Err(Failure::NoAnswer(NEEDS_TOKEN.into())),
        StatusReply::Public(status) => {
            let render = |palette| summary::render_public(&status, NEEDS_TOKEN, now, palette);
            return Ok(args.output.report(
                args.fail_on.passes(status.state.name(), status.severity),
                &status,
                render,
            ));
        }
    };
    let Some(query) = &args.query else {
        let passes = args.fail_on.passes(status.state.name(), status.severity);
        return Ok(args.output.report(passes, &status, |palette| summary::render(&status, now, palette)));
    };
    let mut lookup = Lookup::new(query, &status);
    if lookup.found_nothing() {
        lookup.consider_pods(pods_on(&status.node.kubernetes_name).await.as_deref());
    }
    Ok(args.output.report(lookup.registered, &lookup, |palette| lookup.render(now, palette)))
}

/// The sidecar says nothing of pods that ask for nothing. In its container we can look for ourselves.
async fn pods_on(node: &str) -> Option<Vec<Pod>> {
    let node = parse::name(node).ok()?;
    Kubernetes::from_environment().await.ok()?.pods_on(&node).await.ok()
}
