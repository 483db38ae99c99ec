//! `consul-tender doctor`: checks one node without a sidecar, and changes nothing.

mod agent;
mod data_dir;
mod findings;
mod grants;
mod node;

use std::path::PathBuf;

use self::findings::{Finding, Findings};
use super::{Output, Report};
use crate::config::{ServerApi, parse};
use crate::permissions::Features;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Run it in the sidecar's container, where it needs no flags, or anywhere that reaches an agent. \
    The agent is found through Consul's own variables (CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN, CONSUL_CACERT...), \
    and Kubernetes as kubectl finds it. Give the feature flags that you give to `run`.\n\n\
    Exit codes: 0 no check failed, 1 a check failed, 2 bad input."
)]
pub struct Args {
    #[command(flatten)]
    features: Features,

    /// Check this service account's Kubernetes permissions [default: the caller's]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = account)]
    service_account: Option<(String, String)>,

    /// The token need only register names that begin so; repeatable [default: any name]
    #[arg(long, value_name = "PREFIX,...", value_parser = parse::prefixes)]
    service_prefix: Vec<parse::Words<String>>,

    /// The agent's data directory
    #[arg(long, env = "TENDER_DATA_DIR", value_name = "DIR", value_parser = parse::path)]
    data_dir: Option<PathBuf>,

    /// The sidecar's state directory, for the login and the roots that it keeps there
    #[arg(long, env = "TENDER_STATE_DIR", value_name = "DIR", value_parser = parse::path)]
    state_dir: Option<PathBuf>,

    /// Use the token that the sidecar got through this auth method. None is minted
    #[arg(long, env = "TENDER_LOGIN_AUTH_METHOD", value_name = "NAME", value_parser = parse::word)]
    #[arg(requires = "state_dir")]
    login_auth_method: Option<String>,

    #[command(flatten)]
    server_api: ServerApi,

    #[command(flatten)]
    output: Output,
}

/// Also as `NAMESPACE:NAME`, and as the user name that Kubernetes shows.
fn account(text: &str) -> Result<(String, String), String> {
    let (namespace, name) = (text.trim().trim_start_matches("system:serviceaccount:").split_once(['/', ':']))
        .ok_or("expected NAMESPACE/NAME")?;
    Ok((parse::name(namespace)?, parse::name(name)?))
}

pub async fn run(args: Args) -> Report {
    let ((mut findings, agent_id), of_kubernetes) =
        tokio::join!(of_consul(&args), grants::in_kubernetes(&args));
    findings.extend(of_kubernetes);
    findings.push(data_dir::check(&args, agent_id.as_deref()));
    let findings = Findings::new(findings);
    args.output.report(findings.ok, &findings, |palette| findings.render(palette))
}

/// With the agent's node ID, if it could be read.
async fn of_consul(args: &Args) -> (Vec<Finding>, Option<String>) {
    let mut findings = Vec::new();
    let Some(consul) = agent::connect(args, &mut findings).await else {
        let unchecked = ["leader", "consul-acl", "servers", "node", "self-registered"];
        findings.extend(unchecked.map(|check| Finding::skipped(check, "needs the agent")));
        return (findings, None);
    };
    let sight = node::Sight::take(&consul).await;
    findings.push(sight.leader());
    findings.extend(grants::in_consul(&consul, &sight, args).await);
    findings.push(sight.servers());
    findings.extend(node::diagnose(&consul, &sight).await);
    findings.push(node::self_registered(&consul, &sight, args).await);
    (findings, sight.agent.ok().map(|agent| agent.id))
}
