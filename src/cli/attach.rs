//! `consul-tender attach`: gives stock client pods the sidecar while they run, so that replacing them loses nothing.
//!
//! Each pod gets two ephemeral containers: the sidecar, and a check that exits with the sidecar's verdict. So the
//! verdict is in the pod's status, and we need no path to the pod and no health token.

pub mod check;
mod containers;
mod manifests;
mod report;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use self::containers::{Attachment, Fate};
use self::manifests::Manifests;
use self::report::{AttachReport, Node};
use super::client_pod::ClientPod;
use super::clients::{AT_ONCE, own_sidecar};
use super::kubeconfig::Kubeconfig;
use super::output::{Failure, Output, Report};
use super::progress::Progress;
use crate::kubernetes::Kubernetes;
use crate::util::clock::secs;
use crate::util::parse;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  kubectl kustomize manifests/daemonset | consul-tender attach --namespace consul\n\n\
    The sidecar gets the settings that the manifests give it, so its verdict holds for the rollout. It writes nothing \
    to Consul until its pod is deleted, and then writes the bridge. The client pods' service account needs the sidecar's \
    roles already. You need `list` on pods and `patch` on pods/ephemeralcontainers.\n\n\
    Exit codes: 0 every node is saved, or --accept-loss is set; 1 some node is not; 2 bad input; 3 the API server did not \
    answer or refused."
)]
pub struct Args {
    /// The manifests that you are about to apply, with the client DaemonSet that has the sidecar; - for standard input
    #[arg(long, short, value_name = "FILE", value_parser = parse::path_or_stdin, default_value = "-")]
    filename: PathBuf,

    /// The namespace of the Consul client pods [default: the DaemonSet's, or the context's]
    #[arg(long, short, value_name = "NAME", value_parser = parse::name)]
    namespace: Option<String>,

    /// Only try the sidecar: it saves no journal, writes no bridge, and lists what it would do
    #[arg(long)]
    observe: bool,

    /// Save what can be saved, and exit 0 whatever the rollout will lose
    #[arg(long)]
    accept_loss: bool,

    /// How long to wait for all the nodes
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, default_value = "4m")]
    timeout: Duration,

    #[command(flatten)]
    kubeconfig: Kubeconfig,

    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<Report, Failure> {
    let manifests = Manifests::read(&args.filename).map_err(Failure::BadInput)?;
    let api = args.kubeconfig.connect().await?;
    let attachment = Attachment::new(&manifests, args.observe);
    let namespace =
        args.namespace.as_ref().or(manifests.namespace.as_ref()).map_or(api.default_namespace(), |it| it);
    let (end, mut progress, mut refusals) =
        (Instant::now() + args.timeout, Progress::logged(), BTreeMap::new());
    loop {
        let began = Instant::now();
        let mut pods = api.pods_labelled::<ClientPod>(Some(namespace), &manifests.selector).await?;
        pods.retain(|pod| pod.daemon_set() == Some(&manifests.name));
        if pods.is_empty() {
            let name = &manifests.name;
            return Err(Failure::NoAnswer(format!(
                "the namespace {namespace} has no pod of the DaemonSet {name}"
            )));
        }
        // No agent has run in a pod that is pending, and it is too late for one that is ending.
        pods.retain(|pod| {
            own_sidecar(pod).is_none()
                && pod.status.phase == "Running"
                && pod.metadata.deletion_timestamp.is_none()
        });
        pods.sort_by_key(|pod| !pod.is_ready());
        let fate = |pod: &ClientPod| {
            refusals.get(&pod.metadata.name).cloned().map_or(attachment.fate(pod), Fate::Lost)
        };
        let fates = Vec::from_iter(pods.iter().map(fate));
        let next = next_pods(&fates, args.accept_loss);
        let report = AttachReport::of(pods.iter().zip(&fates).map(Node::of), &attachment);
        progress.show(&report.progress());
        if next.is_empty() && !fates.iter().any(|fate| matches!(fate, Fate::Pending(_))) || began >= end {
            let all_well = args.accept_loss || report.is_whole();
            return Ok(args
                .output
                .report(all_well, &report, |palette| report.render(args.accept_loss, palette)));
        }
        refusals.extend(attach(&api, &attachment, next.iter().filter_map(|at| pods.get(*at))).await?);
        // A list of a thousand pods is not cheap for the API server.
        sleep(began.elapsed().clamp(secs(1), secs(5))).await;
    }
}

/// The positions of the pods to attach to now. A container cannot be taken out again, so one pod goes first.
fn next_pods(fates: &[Fate], accept_loss: bool) -> Vec<usize> {
    let untried = (0..fates.len()).filter(|at| fates.get(*at) == Some(&Fate::Untried));
    let has_worked =
        fates.iter().any(|fate| *fate == Fate::Saved || accept_loss && matches!(fate, Fate::Lost(_)));
    let is_first = fates.iter().all(|fate| *fate == Fate::Untried);
    untried.take(if has_worked { usize::MAX } else { is_first.into() }).collect()
}

/// Returns the pods that the API server has refused, each with the cause.
async fn attach(
    api: &Kubernetes,
    attachment: &Attachment<'_>,
    pods: impl Iterator<Item = &ClientPod>,
) -> Result<Vec<(String, String)>, Failure> {
    let add = async |pod: &ClientPod| {
        (
            pod.metadata.name.clone(),
            api.add_ephemeral_containers(&pod.name(), &attachment.containers(pod)).await,
        )
    };
    let (mut added, mut refusals) = (stream::iter(pods).map(add).buffer_unordered(AT_ONCE), Vec::new());
    while let Some((pod, outcome)) = added.next().await {
        match outcome {
            Err(error) if error.is_forbidden() => return Err(error.into()),
            // Any other failure may pass, and the next look tries again.
            Err(error) if matches!(error.code, Some(400 | 403..=405 | 422)) => {
                refusals.push((
                    pod,
                    format!("Kubernetes takes no ephemeral container for its pod: {}", error.detail),
                ));
            }
            _ => {}
        }
    }
    Ok(refusals)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_others_follow_only_if_the_first_pod_is_saved_or_the_loss_is_accepted() {
        let next = |first: Fate| {
            [false, true].map(|accept| next_pods(&[first.clone(), Fate::Untried, Fate::Untried], accept))
        };
        assert_eq!(next(Fate::Untried), [[0], [0]]);
        assert!(next(Fate::Pending(String::new())).iter().all(Vec::is_empty));
        assert_eq!(next(Fate::Saved), [[1, 2], [1, 2]]);
        assert_eq!(next(Fate::Lost(String::new())), [vec![], vec![1, 2]]);
    }
}
