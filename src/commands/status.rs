//! `consul-tender status`: asks the running sidecar about this node, or about one service, pod or address.

mod lookup;
mod summary;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;

use self::lookup::Lookup;
use super::{Failure, Output, Report};
use crate::clock::secs;
use crate::config::parse;
use crate::kubernetes::{Kubernetes, Pod};
use crate::status::{State, Status};
use crate::text::{json_fault, root_cause};

const DEADLINE: Duration = secs(5);
const LARGEST_REPLY: usize = 16 << 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    kubectl exec -n consul POD -c consul-tender -- consul-tender status\n  \
    kubectl exec -n consul POD -c consul-tender -- consul-tender status shop/web-0\n\n\
    Exit codes: 0 the node is ready, or the one asked about is registered; 1 it is not; 2 bad input; \
    3 the sidecar did not answer.")]
pub struct Args {
    /// Say why this one is or is not registered: a service's name or ID, [NAMESPACE/]POD, or an IP address
    #[arg(value_name = "SERVICE|POD|IP", value_parser = lookup::parse_query)]
    query: Option<String>,

    /// Where the sidecar listens
    #[arg(long, env = "TENDER_LISTEN", value_name = "[IP:]PORT", value_parser = parse::listen)]
    #[arg(default_value = "8590")]
    address: SocketAddr,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Report, Failure> {
    let mut address = args.address;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let status = fetch(address).await.map_err(|cause| {
        Failure::NoAnswer(format!(
            "no sidecar answers at {address}: {cause}. Run this in its container, or give --address; \
             `consul-tender doctor` needs no sidecar"
        ))
    })?;
    let now = Timestamp::now();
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

async fn fetch(address: SocketAddr) -> Result<Status, String> {
    let broken = |error: reqwest::Error| match error.is_timeout() {
        true => format!("no answer in {DEADLINE:?}"),
        false => root_cause(&error),
    };
    // An image may have no trusted roots to load, and plain HTTP needs none.
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().timeout(DEADLINE);
    let client = client.redirect(reqwest::redirect::Policy::none()).build().map_err(broken)?;
    let mut reply = client.get(format!("http://{address}/status")).send().await.map_err(broken)?;
    if !reply.status().is_success() {
        return Err(format!("/status gave HTTP {}", reply.status().as_u16()));
    }
    let mut json = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(broken)? {
        json.extend_from_slice(&chunk);
        if json.len() > LARGEST_REPLY {
            return Err(format!("/status is over {} MiB", LARGEST_REPLY >> 20));
        }
    }
    serde_json::from_slice(&json).map_err(|error| format!("/status has {}", json_fault(&error)))
}

/// The sidecar says nothing of pods that ask for nothing. In its container we can look for ourselves.
async fn pods_on(node: &str) -> Option<Vec<Pod>> {
    let node = parse::name(node).ok()?;
    Kubernetes::from_environment().await.ok()?.pods_on(&node).await.ok()
}

#[cfg(test)]
mod example {
    use serde_json::json;

    use super::*;

    pub fn now() -> Timestamp {
        "2026-01-01T12:14:00Z".parse().unwrap()
    }

    /// A node whose name is reserved, and which has one pod with a bad annotation.
    pub fn status() -> Status {
        let service = |id, name, pod: Option<&str>, address, [wanted, on_agent, in_catalog]: [bool; 3]| {
            json!({"id": id, "name": name, "pod": pod, "source": pod.map(|_| "annotation"), "address": address,
                "port": 80, "health": on_agent.then_some("passing"), "wanted": wanted, "on_agent": on_agent,
                "in_catalog": in_catalog})
        };
        serde_json::from_value(json!({
            "ready": false, "state": "unready", "observe": false, "tls": "off", "version": "1.2.3",
            "node": {"kubernetes_name": "node-17", "name": "node-17", "id": "new-id", "address": "192.0.2.17",
                "catalog_id": "old-id", "catalog_address": "192.0.2.9", "serf_health": "passing"},
            "conditions": [
                {"reason": "NameReserved", "message": "the catalog has another ID", "hint": "Wait.",
                    "since": "2026-01-01T12:00:00Z"},
                {"reason": "InvalidPod", "message": "pod shop/cart-0: no port is named \"htp\"",
                    "hint": "Correct it.", "since": "2026-01-01T12:13:30Z"}],
            "services": [
                service("old\u{1b}[2J", "old", None, "192.0.2.3", [false, false, true]),
                service("shop_db-0_db", "db", Some("shop/db-0"), "2001:db8::2", [true, true, true]),
                service("shop_web-0_web", "web", Some("shop/web-0"), "192.0.2.1", [true, true, false])],
            "actions": [
                {"at": "2026-01-01T12:01:00Z", "action": "deregister", "target": "shop_job-1_job",
                    "evidence": "its pod is gone", "result": "ok"},
                {"at": "2026-01-01T12:02:00Z", "action": "register", "target": "shop_web-0_web",
                    "evidence": "the agent lacks it", "result": "ok"}]}))
        .unwrap()
    }
}
