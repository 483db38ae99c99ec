//! `consul-tender fleet`: asks every sidecar through the API server.

mod answer;
mod ask;
mod report;
mod rollout;
mod search;
mod tokens;
mod wait;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use self::answer::Answer;
use self::ask::{Asker, Silence};
use self::report::{FleetReport, Node};
use super::clients::{self, AT_ONCE, Client, ClientFlags, PORT_NAME};
use super::output::{Failure, Output, Report};
use super::status::lookup::parse_query;
use super::verdict::FailOn;
use crate::kubernetes::Kubernetes;
use crate::model::kubernetes::{CONTAINER_NAME, KubeError};
use crate::util::parse;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Uses your kubeconfig as kubectl does. You need `list` on pods and `get` on pods/proxy, and \
    `get` on nodes to see Consul nodes that have outlived theirs. --wait needs `get` on daemonsets. With ACLs, names and messages need `get` on the \
    Secret of the health token.\n\n\
    Exit codes: 0 no node fails by --fail-on and the rollout is done, or the one asked about is registered; 1 otherwise; 2 bad input; 3 no sidecar was found, or the API \
    server did not answer or refused, or the sidecars would not show the names to search."
)]
pub struct Args {
    /// Find this one on whichever nodes have it: a service's name or ID, a Kubernetes Service or pod as [NAMESPACE/]NAME, or an IP address
    #[arg(value_name = "SERVICE|POD|IP", value_parser = parse_query)]
    query: Option<String>,

    #[command(flatten)]
    clients: ClientFlags,

    /// First follow the rollout of the client pods, for this long at most. It ends early if the rollout has stopped
    #[arg(long, value_name = "DURATION", value_parser = parse::long_duration, conflicts_with = "query")]
    wait: Option<Duration>,

    #[command(flatten)]
    fail_on: FailOn,

    /// How long to wait for each sidecar
    #[arg(long, value_name = "DURATION", value_parser = deadline, default_value = "5s")]
    timeout: Duration,

    #[command(flatten)]
    output: Output,
}

fn deadline(text: &str) -> Result<Duration, String> {
    Some(parse::duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "must be more than 0".into())
}

pub async fn run(args: Args) -> Result<Report, Failure> {
    let api = args.clients.kubeconfig.connect().await?;
    let mut asker = Asker { api: &api, tokens: Default::default(), deadline: args.timeout };
    let rollout = match args.wait {
        Some(patience) => Some(wait::follow(&mut asker, &args.clients, patience).await?),
        None => None,
    };
    let pods = args.clients.list(&api).await?;
    let mut clients = clients::among(&pods);
    if clients.is_empty() && rollout.as_ref().is_some_and(|rollout| rollout.desired > 0) {
        // The rollout has stopped before its first new pod.
        clients = pods.iter().map(Client::of).collect();
    } else if clients.is_empty() {
        let lack = format!("has a container named {CONTAINER_NAME} or a port named {PORT_NAME}");
        return Err(args.clients.none_found("sidecar", &lack));
    }
    asker.tokens.read(&api, &clients).await;
    if let Some(query) = &args.query {
        return search::run(&asker, &clients, query, &args.output).await;
    }
    let mut nodes = Vec::new();
    let take = |client: &Client, answer: Result<Answer, _>| {
        nodes.push(match answer {
            Ok(answer) if answer.redacted => {
                Node::redacted(client, answer, asker.tokens.why_redacted(client))
            }
            Ok(answer) => Node::answered(client, answer),
            Err(Silence::NoSidecar) => Node::without_sidecar(client),
            Err(Silence::Unreachable(cause)) => Node::unreachable(client, &cause),
        });
    };
    asker.ask_each(&clients, take).await?;
    let orphans = orphans(&api, &nodes).await.ok();
    let mut report = FleetReport::of(nodes, orphans);
    report.rollout = rollout;
    Ok(args
        .output
        .report(report.passes(args.fail_on), &report, |palette| report.render(Timestamp::now(), palette)))
}

/// The failed clients that have no Node.
async fn orphans(api: &Kubernetes, nodes: &[Node]) -> Result<Vec<String>, KubeError> {
    let failed = nodes.iter().flat_map(|node| &node.failed_clients).filter_map(|name| parse::name(name).ok());
    let look_up = async |name: String| match api.node(&name).await {
        Err(error) if error.code == Some(404) => Ok(vec![name]),
        node => node.map(|_| Vec::new()),
    };
    stream::iter(BTreeSet::from_iter(failed)).map(look_up).buffered(AT_ONCE).try_concat().await
}
