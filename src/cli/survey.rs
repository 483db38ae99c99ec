//! `consul-tender survey`: what the first rollout would meet on every node. It changes nothing.
//!
//! It reads the catalog through one Consul pod, so the token goes nowhere else and a dead node costs no time.

mod catalog;
mod node;
mod report;

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};

use self::catalog::Catalog;
use self::node::NodeSurvey;
use self::report::Survey;
use super::client_pod::ClientPod;
use super::clients::{AT_ONCE, ClientFlags};
use super::output::{Failure, Output, Report};
use super::progress::Progress;
use crate::disk::read_allow;
use crate::kubernetes::Kubernetes;
use crate::model::kubernetes::{KubeError, Pods};
use crate::model::{Allow, AllowFlags};
use crate::util::text::some_of;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Uses your kubeconfig as kubectl does. You need `list` on pods in all namespaces, and `get` on \
    pods/proxy. With ACLs it takes CONSUL_HTTP_TOKEN, or else the bootstrap token from the Secret of HashiCorp's chart.\n\n\
    Exit codes: 0 every node was seen and can be saved; 1 otherwise; 2 bad input; 3 no client pod was found, or the API \
    server or Consul did not answer or refused."
)]
pub struct Args {
    #[command(flatten)]
    clients: ClientFlags,

    #[command(flatten)]
    allow: AllowFlags,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Report, Failure> {
    let (allow, api) =
        (read_allow(&args.allow).map_err(Failure::BadInput)?, args.clients.kubeconfig.connect().await?);
    let mut clients = args.clients.list(&api).await?;
    clients.retain(|pod| pod.daemon_set().is_some() && pod.spec.node_name.is_some());
    let sets =
        clients.iter().filter_map(|pod| Some(format!("{}/{}", pod.metadata.namespace, pod.daemon_set()?)));
    match BTreeSet::from_iter(sets) {
        sets if sets.is_empty() => return Err(args.clients.none_found("Consul client", "is a DaemonSet's")),
        sets if sets.len() > 1 => {
            return Err(Failure::BadInput(format!(
                "choose one DaemonSet with --namespace or --selector: {}",
                some_of(sets)
            )));
        }
        _ => {}
    }
    let catalog = Catalog::open(&api, &clients).await?;
    let sessions = catalog.sessions().await?;
    let (mut nodes, mut progress) = (Vec::new(), Progress::brief());
    let mut looks =
        stream::iter(&clients).map(|client| look(&api, &catalog, client, &allow)).buffer_unordered(AT_ONCE);
    while let Some(node) = looks.next().await {
        nodes.push(node?);
        progress.show(&format!("read {} of {} nodes", nodes.len(), clients.len()));
    }
    let keeps_address =
        clients.iter().all(|pod| pod.spec.host_network || pod.ports().any(|port| port.host_port == 8301));
    let survey = Survey::of(nodes, sessions, keeps_address, catalog.blind_spot.clone());
    Ok(args.output.report(survey.ok, &survey, |palette| survey.render(palette)))
}

/// Fails only if we may not look, which says nothing about the node.
async fn look(
    api: &Kubernetes,
    catalog: &Catalog<'_>,
    client: &ClientPod,
    allow: &Allow,
) -> Result<NodeSurvey, KubeError> {
    let name = client.node();
    let pods = api.pods_with_field(None, format!("spec.nodeName={name}"));
    match tokio::try_join!(pods, catalog.entry(&name)) {
        Ok((pods, entry)) => Ok(NodeSurvey::of(client, entry, &Pods::listing(pods), allow)),
        Err(error) if error.is_forbidden() => Err(error),
        Err(error) => Ok(NodeSurvey::unseen(client, error.detail)),
    }
}
