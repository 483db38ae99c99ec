//! `--bridge`: keeps this node's services in the catalog while its client pod is replaced.
//!
//! ```text
//! the pod that goes                              the pod that comes
//! leave removes the node --> write it back  ...  seeds (run::sow) --> agent starts --> registrations
//! ```

mod decide;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::decide::Checks;
use crate::clock::{Backoff, secs};
use crate::consul::{Agent, BRIDGE_MARK, Consul, Fault, FaultKind, Node, Span};
use crate::kubernetes::{self, Kubernetes, Pods, Trouble};
use crate::leave::Departure;

/// From the reading of the services' health to the last write. The leader then removes it within a minute.
const LIFETIME: Duration = secs(10);

pub struct Bridge {
    /// With the mark in its meta.
    agent: Agent,
    /// Each with its pod's name.
    spans: Vec<(String, Span)>,
    pods: watch::Receiver<Pods>,
    expires: Cell<Instant>,
    is_whole: Cell<bool>,
}

impl Bridge {
    /// The error says why there is to be none.
    pub async fn prepare(departure: &Departure<'_>) -> Result<Self, String> {
        let Departure { config, consul, api, pods, wanted, .. } = departure;
        let (own, mut agent) =
            config.own_pod().zip(departure.agent.cloned()).ok_or("the agent was never seen")?;
        let known = pods.borrow().clone();
        let expires = Instant::now() + LIFETIME;
        let (pod_deleted, node, services, checks) = tokio::join!(
            kubernetes::is_being_deleted(api, &own, &known),
            api.node(&config.node_name),
            consul.agent_services(),
            consul.agent_checks(),
        );
        if pod_deleted != Some(true) {
            return Err("this pod is not known to be deleted".into());
        }
        decide::node_stays(&node.map_err(|trouble| trouble.condition().message)?)?;
        if !known.is_complete() {
            return Err("this node's pods are not known".into());
        }
        let explain = |fault: Fault| fault.condition().message;
        let (services, mut checks) =
            (services.map_err(explain)?, Checks::of(checks.map_err(explain)?.into_values())?);
        agent.meta.insert(BRIDGE_MARK.into(), "true".into());
        // Only the sources' services, since nothing would bring any other to the next agent.
        let spans = wanted.iter().filter_map(|wanted| {
            let span = Span::new(&agent, services.get(&wanted.id)?, &checks.take_if_passing(&wanted.id)?)?;
            Some((wanted.pod.clone()?, span))
        });
        let spans: Vec<_> = spans.collect();
        if spans.is_empty() {
            return Err("no service of a pod is passing".into());
        }
        Ok(Self { agent, spans, pods: pods.clone(), expires: expires.into(), is_whole: false.into() })
    }

    pub fn may_write(&self) -> bool {
        Instant::now() < self.expires.get()
    }

    /// Whether the last write went through.
    pub fn is_whole(&self) -> bool {
        self.is_whole.get()
    }

    /// In place of `found`, which is absent or ours.
    pub async fn write(&self, consul: &Consul, found: Option<&Node>) -> Result<(), Fault> {
        let serving: BTreeSet<_> = self.pods.borrow().serving().collect();
        let spans: Vec<_> =
            self.spans.iter().filter(|(pod, _)| serving.contains(pod)).map(|(_, span)| span).collect();
        let began = Instant::now();
        self.is_whole.set(false);
        let refused = consul.write_bridge(&self.agent, found, &spans).await.inspect_err(|fault| {
            if fault.kind == FaultKind::Forbidden {
                warn!("no bridge: {}", fault.condition().message);
                self.expires.set(began);
            }
        })?;
        self.is_whole.set(true);
        info!("bridged {} services in {} ms", spans.len() - refused, began.elapsed().as_millis());
        if refused > 0 {
            warn!("Consul refused {refused} more; the token may lack service:write on them");
        }
        Ok(())
    }
}

/// Reads the Node until that has worked once, so that a missing verb is named before a rollout needs it.
pub async fn try_permission(api: Kubernetes, node: String, report: impl Fn(Option<Trouble>)) {
    let mut backoff = Backoff::new(secs(1), secs(30));
    while let Some(trouble) = api.node(&node).await.err().filter(|trouble| trouble.code != Some(404)) {
        report(Some(trouble));
        sleep(backoff.next_pause()).await;
    }
    report(None);
}
