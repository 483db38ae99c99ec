//! `consul-tender fleet`: asks every sidecar through the API server.

mod ask;
mod clients;
mod report;
mod search;
mod tokens;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use self::ask::{AT_ONCE, Silence, ask_each};
use self::clients::{Client, ClientPod, PORT_NAME};
use self::report::{Answer, FleetReport, Node};
use self::tokens::HealthTokens;
use super::kubeconfig::Kubeconfig;
use super::output::{Failure, Output, Report};
use super::status::lookup::parse_query;
use crate::kubernetes::Kubernetes;
use crate::model::kubernetes::CONTAINER_NAME;
use crate::model::kubernetes::KubeError;
use crate::util::parse;
use crate::util::text::quoted;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Uses your kubeconfig as kubectl does. You need `list` on pods and `get` on pods/proxy, and \
    `get` on nodes to see Consul nodes that have outlived theirs. With ACLs, names and messages need `get` on the \
    Secret of the health token.\n\n\
    Exit codes: 0 every node is ready, or the one asked about is registered; 1 otherwise; 2 bad input; 3 no sidecar was found, or the API \
    server did not answer or refused, or the sidecars would not show the names to search."
)]
pub struct Args {
    /// Find this one on whichever nodes have it: a service's name or ID, a Kubernetes Service or pod as [NAMESPACE/]NAME, or an IP address
    #[arg(value_name = "SERVICE|POD|IP", value_parser = parse_query)]
    query: Option<String>,

    #[command(flatten)]
    kubeconfig: Kubeconfig,

    /// The namespace of the Consul client pods [default: all, or the context's if you may not list all]
    #[arg(long, short, value_name = "NAME", value_parser = parse::name)]
    namespace: Option<String>,

    /// Their labels
    #[arg(long, short = 'l', value_name = "SELECTOR", default_value = "component=client")]
    selector: String,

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
    let api = args.kubeconfig.connect().await?;
    let clients = find(&api, &args).await?;
    let tokens = HealthTokens::read(&api, &clients).await;
    if let Some(query) = &args.query {
        return search::run(&api, &clients, &tokens, query, args.timeout, &args.output).await;
    }
    let mut nodes = Vec::new();
    let take = |client: &Client, answer: Result<Answer, _>| {
        nodes.push(match answer {
            Ok(answer) if answer.redacted => Node::redacted(client, answer, tokens.why_redacted(client)),
            Ok(answer) => Node::answered(client, answer),
            Err(Silence::NoSidecar) => Node::without_sidecar(client),
            Err(Silence::Unreachable(cause)) => Node::unreachable(client, &cause),
        });
    };
    ask_each(&api, &clients, &tokens, args.timeout, take).await?;
    let orphans = orphans(&api, &nodes).await.ok();
    let report = FleetReport::of(nodes, orphans);
    Ok(args.output.report(report.all_ready(), &report, |palette| report.render(Timestamp::now(), palette)))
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

async fn find(api: &Kubernetes, args: &Args) -> Result<Vec<Client>, Failure> {
    let mut namespace = args.namespace.as_deref();
    let mut pods = api.pods_labelled::<ClientPod>(namespace, &args.selector).await;
    if namespace.is_none() && pods.as_ref().is_err_and(KubeError::is_forbidden) {
        namespace = Some(api.default_namespace());
        pods = api.pods_labelled(namespace, &args.selector).await;
    }
    let clients = clients::among(pods.map_err(|error| match error.code {
        Some(400) => Failure::BadInput(format!("--selector: {}", error.detail)),
        _ => Failure::NoAnswer(error.condition().message),
    })?);
    if clients.is_empty() {
        return Err(Failure::NoAnswer(format!(
            "no sidecar found: no pod in {} with the labels {} has a container named {CONTAINER_NAME} or a \
             port named {PORT_NAME}. Check --context, --namespace and --selector",
            namespace.map_or("any namespace".into(), |name| format!("the namespace {name}")),
            quoted(&args.selector)
        )));
    }
    Ok(clients)
}
