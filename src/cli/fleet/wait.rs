//! `consul-tender fleet --wait`: follows a rollout until it is done, has stopped, or the time is up.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::ask::Asker;
use super::rollout::{Rollout, Stage, Stuck, cause_in_kubernetes, cause_in_sidecar};
use crate::cli::client_pod::ClientPod;
use crate::cli::clients::{AT_ONCE, Client, ClientFlags};
use crate::cli::output::Failure;
use crate::cli::progress::Progress;
use crate::util::clock::secs;

/// If the DaemonSet's controller could replace another pod, it would have done so in this time.
const STANDSTILL: Duration = secs(5);
/// For this long, an API server that does not answer is asked again.
const OUTAGE: Duration = secs(60);

pub async fn follow(
    asker: &mut Asker<'_>,
    flags: &ClientFlags,
    patience: Duration,
) -> Result<Rollout, Failure> {
    let (end, mut progress) = (Instant::now() + patience, Progress::logged());
    let (mut moved_at, mut seen_at, mut last) = (Instant::now(), None, String::new());
    loop {
        let began = Instant::now();
        match look(asker, flags).await {
            Ok((rollout, is_blocked)) => {
                progress.show(&rollout.progress());
                if std::mem::replace(&mut last, rollout.progress()) != last || !is_blocked {
                    moved_at = began;
                }
                if began >= moved_at + STANDSTILL {
                    return Ok(Rollout { state: Stage::Stopped, ..rollout });
                } else if rollout.is_done() || Instant::now() >= end {
                    return Ok(rollout);
                }
                seen_at = Some(began);
            }
            Err(Failure::NoAnswer(cause)) if seen_at.is_some_and(|at| began < end.min(at + OUTAGE)) => {
                progress.show(&cause)
            }
            Err(failure) => return Err(failure),
        }
        // A list of a thousand pods is not cheap for the API server.
        sleep(began.elapsed().clamp(secs(1), secs(5))).await;
    }
}

/// Also says whether nothing is on its way: every pod that is not Ready is stuck.
async fn look(asker: &mut Asker<'_>, flags: &ClientFlags) -> Result<(Rollout, bool), Failure> {
    let (mut pods, mut sets) = (flags.list(asker.api).await?, Vec::new());
    let owner = |pod: &ClientPod| Some((pod.metadata.namespace.clone(), pod.daemon_set()?.to_owned()));
    for (namespace, name) in BTreeSet::from_iter(pods.iter().filter_map(owner)) {
        match asker
            .api
            .daemon_set(&namespace, &name)
            .await?
            .filter(|set| set.spec.template.spec.sidecar().is_some())
        {
            Some(set) => sets.push(set),
            None => pods.retain(|pod| owner(pod) != Some((namespace.clone(), name.clone()))),
        }
    }
    let mut rollout = Rollout::of(&sets);
    pods.retain(|pod| !pod.is_ready() && pod.daemon_set().is_some());
    let clients = Vec::from_iter(pods.iter().map(Client::of));
    asker.tokens.read(asker.api, &clients).await;
    let judge = async |(pod, client): (&ClientPod, &Client)| {
        let cause = match cause_in_kubernetes(pod, Timestamp::now()) {
            None => cause_in_sidecar(pod, asker.ask(client).await?.ok().as_ref(), Timestamp::now()),
            cause => cause,
        };
        let stuck = |cause| Stuck { node: client.node.clone(), pod: client.pod.to_string(), cause };
        Ok::<_, Failure>(Vec::from_iter(cause.map(stuck)))
    };
    rollout.stuck = stream::iter(pods.iter().zip(&clients)).map(judge).buffered(AT_ONCE).try_concat().await?;
    let is_blocked = sets.is_empty() || !pods.is_empty() && rollout.stuck.len() == pods.len();
    Ok((rollout, is_blocked))
}
