//! `consul-tender doctor`: checks one node, with or without a sidecar, and changes nothing.

mod agent;
pub mod args;
mod catalog_sync;
mod data_dir;
mod findings;
mod grants;
mod node;
mod self_registered;
mod sessions;
mod sidecar;

use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use self::args::Args;
use self::findings::{Finding, Findings};
use super::output::{Failure, Report};
use crate::disk::read_allow;
use crate::model::Allow;
use crate::util::clock::secs;

/// Whatever hangs, `doctor` has its say after this time.
const DEADLINE: Duration = secs(13);
const EACH_CALL: Duration = secs(4);

pub async fn run(args: Args) -> Result<Report, Failure> {
    // Beside a sidecar, a file that cannot be read is its to report.
    let unread = |cause| {
        if args.is_beside_a_sidecar() { Ok(args.allow.with(None)) } else { Err(Failure::BadInput(cause)) }
    };
    let allow = read_allow(&args.allow).or_else(unread)?;
    let end = Instant::now() + DEADLINE;
    let of_kubernetes = async {
        let hint = "Check the API server, the path to it, and the credentials.";
        let late =
            |_| vec![Finding::failed(grants::KUBERNETES, "the API server is too slow to answer", hint)];
        timeout_at(end.into(), grants::in_kubernetes(&args)).await.unwrap_or_else(late)
    };
    let ((mut findings, agent_id), of_kubernetes, of_sidecar) =
        tokio::join!(of_consul(&args, &allow, end), of_kubernetes, sidecar::check(&args));
    findings.extend(of_kubernetes);
    findings.push(data_dir::check(&args, agent_id.as_deref()));
    findings.extend(of_sidecar);
    let findings = Findings::new(findings);
    Ok(args.output.report(findings.ok, &findings, |palette| findings.render(palette)))
}

/// With the agent's node ID, if it could be read.
async fn of_consul(args: &Args, allow: &Allow, end: Instant) -> (Vec<Finding>, Option<String>) {
    let mut findings = Vec::new();
    let Some(consul) = agent::connect(args, (EACH_CALL, end), &mut findings).await else {
        let unchecked = ["leader", "consul-acl", "servers", "node", "sessions", "self-registered"];
        findings.extend(unchecked.map(|check| Finding::skipped(check, "needs the agent")));
        return (findings, None);
    };
    let facts = node::AgentFacts::take(&consul).await;
    findings.push(facts.leader(args));
    findings.extend(grants::in_consul(&consul, &facts, args).await);
    findings.push(facts.servers(args));
    findings.extend(node::diagnose(&consul, &facts, args).await);
    findings.extend(sessions::check(&consul, &facts, args).await);
    let late = |_| Finding::skipped(self_registered::CHECK, "the API server is too slow to answer");
    findings.push(
        timeout_at(end.into(), self_registered::check(&consul, &facts, args, allow))
            .await
            .unwrap_or_else(late),
    );
    if args.features.has_services() && facts.reaches_servers() {
        // It reads a whole cluster's Services and pods, so it takes the time that it needs.
        let consul = consul.impatient(secs(20), end + secs(3600));
        findings.push(catalog_sync::check(&consul, &facts, args, allow).await);
    }
    (findings, facts.agent.ok().map(|agent| agent.id))
}
