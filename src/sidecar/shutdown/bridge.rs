//! The bridge keeps this node's services in the catalog while its client pod is replaced.
//!
//! ```text
//! the pod that goes                              the pod that comes
//! leave removes the node --> write it back  ...  prepare the files --> agent starts with its services
//! ```

use std::cell::RefCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::context::Shutdown;
use crate::consul::{BridgedService, CheckReports, Consul, NodeServices};
use crate::disk::service_tokens;
use crate::kubernetes;
use crate::model::Wanted;
use crate::model::consul::{
    Agent, BRIDGE_MARK, CheckReport, ConsulError, ErrorKind, Json, Node, READ_SERVICES, Result,
};
use crate::model::kubernetes::Pods;
use crate::plan::successor::Successor;
use crate::plan::{Checks, bridge};
use crate::util::clock::{millis, secs};
use crate::util::text::{count, quoted};

/// From the end of `--leave-after` to the last write. The leader then removes the bridge within a minute.
const LIFETIME: Duration = secs(7);
/// A leave removes the node this soon at the earliest.
const LEAVE_TAKES: Duration = millis(300);
/// How often agent and catalog are compared with the bridge, while they can be.
pub const REVIEW_EVERY: Duration = secs(1);

pub struct Bridge {
    /// With the mark in its meta.
    agent: Agent,
    /// Each with its pod's name, if it has one.
    bridged: Vec<(Option<String>, BridgedService)>,
    /// Those that fail, such as its maintenance mode. Then no service is on the bridge.
    node_checks: Vec<CheckReport>,
    /// Services that have stopped passing since, or that Consul has refused.
    withdrawn: RefCell<BTreeSet<String>>,
    pods: watch::Receiver<Pods>,
    expires: RefCell<Instant>,
}

impl Bridge {
    /// The error says why there is to be none.
    pub async fn prepare(shutdown: &Shutdown<'_>) -> Result<Self, String> {
        let Shutdown { config, consul, api, pods, planner, .. } = shutdown;
        let (own, mut agent) =
            config.own_pod().zip(planner.agent().cloned()).ok_or("the agent was never seen")?;
        let (known, expires) = (pods.borrow().clone(), Instant::now() + config.leave_after() + LIFETIME);
        // Only the sources' services, since nothing would bring any other to the next agent.
        let wanted = planner.wanted().iter().filter(|wanted| !wanted.has_role);
        let ids = wanted.clone().map(|wanted| wanted.id.as_str()).collect();
        // Our token must not bring in what the service's own could not.
        let was_listed = |one: &Wanted| {
            one.vouched_for
                || planner.entry().is_none_or(|entry| entry.registrations.services.contains_key(&one.id))
        };
        // On a node that keeps changing, the last read of the catalog may be seconds old.
        let read_again = async {
            wanted.clone().find(|one| !was_listed(one))?;
            timeout(LEAVE_TAKES, consul.catalog_services(&agent.name)).await.ok()?.ok()
        };
        let (pod_deleted, successor, on_agent, in_catalog) = tokio::join!(
            kubernetes::is_being_deleted(api, &own, &known),
            shutdown.successor(),
            read_agent(consul, &ids),
            read_again,
        );
        if pod_deleted != Some(true) {
            return Err("this pod is not known to be deleted".into());
        }
        if let Successor::Absent(why) = successor {
            return Err(why.clone());
        }
        if !known.is_complete() {
            return Err("this node's pods are not known".into());
        }
        // Writing our ID would make Consul delete another node that has it.
        if planner.has_duplicate() {
            return Err("another agent claims this node's name or ID".into());
        }
        let (mut services, mut checks) = on_agent.map_err(|error| error.condition().message)?;
        agent.meta.insert(BRIDGE_MARK.into(), "true".into());
        let is_listed = |one: &&Wanted| {
            was_listed(one) || in_catalog.as_ref().is_some_and(|now| now.services.kept.contains_key(&one.id))
        };
        let bridged = wanted.filter(is_listed).filter_map(|wanted| {
            let (id, service) = services.remove_entry(&wanted.id)?;
            Some((wanted.pod.clone(), BridgedService::new(id, service, checks.take_if_passing(&wanted.id)?)))
        });
        let (bridged, node_checks) = (Vec::from_iter(bridged), checks.take_failing_of_node());
        if bridged.is_empty() && node_checks.is_empty() {
            return Err("no service is passing".into());
        }
        Ok(Self {
            agent,
            bridged,
            node_checks,
            withdrawn: RefCell::default(),
            pods: pods.clone(),
            expires: expires.into(),
        })
    }

    /// A preStop hook may yet turn maintenance on, a check fail, and an application deregister.
    pub async fn follow_agent(&self, shutdown: &Shutdown<'_>) -> Infallible {
        let Shutdown { consul, watchers, .. } = shutdown;
        let follow = async {
            while self.may_write() {
                sleep(REVIEW_EVERY).await;
                if let Ok(on_agent) = consul.agent_registrations().await {
                    let ids = self.bridged.iter().map(|(_, one)| one.id.as_str());
                    self.withdrawn.borrow_mut().extend(bridge::lapsed(ids, &on_agent).map(Into::into));
                    watchers.journal.iter().for_each(|journal| journal.saw_agent(&on_agent));
                }
            }
        };
        tokio::join!(follow, self.withdraw_revoked(shutdown));
        std::future::pending().await
    }

    /// The next agent could not register a service whose token is revoked, and would never remove it either.
    /// Our former token is no such case, since the next sidecar puts its own in that one's place.
    async fn withdraw_revoked(&self, Shutdown { config, consul, planner, .. }: &Shutdown<'_>) {
        let Some((data_dir, in_use)) = config.pod.data_dir.as_deref().zip(consul.token_fingerprint()) else {
            return;
        };
        let ours = planner.persisted.token.into_iter().chain([in_use]);
        let mut is_revoked = BTreeMap::from_iter(ours.map(|token| (token, false)));
        for (id, token) in service_tokens(data_dir).into_iter().filter_map(|(id, token)| Some((id, token?))) {
            if let Entry::Vacant(unknown) = is_revoked.entry(token.fingerprint()) {
                unknown.insert(consul.token_grants(&token).await == Ok(None));
            }
            self.withdrawn
                .borrow_mut()
                .extend((is_revoked.get(&token.fingerprint()) == Some(&true)).then_some(id));
        }
    }

    pub fn may_write(&self) -> bool {
        Instant::now() < *self.expires.borrow()
    }

    fn serving(&self) -> Vec<&BridgedService> {
        let (pods, withdrawn) = (BTreeSet::from_iter(self.pods.borrow().serving()), self.withdrawn.borrow());
        let serves = |(pod, one): &&(Option<String>, BridgedService)| {
            pod.as_ref().is_none_or(|pod| pods.contains(pod)) && !withdrawn.contains(&one.id)
        };
        self.bridged.iter().filter(serves).map(|(_, one)| one).collect()
    }

    /// In place of `found`, which is absent or this agent's own entry.
    pub async fn write(&self, consul: &Consul, found: Option<&Node>) -> Result<()> {
        self.write_services(consul, found, &self.serving()).await
    }

    /// Makes a standing bridge whole, and rids it of what the agent's last sync has added or is no longer true.
    pub async fn repair(&self, consul: &Consul, node: &Node) -> Result<()> {
        let NodeServices { node: found, services, filtered } = consul.catalog_services(&node.name).await?;
        if found.as_ref() != Some(node) || filtered {
            return Ok(());
        }
        let (mut missing, mut surplus) = (self.serving(), services.kept);
        missing.retain(|one| surplus.remove(&one.id).is_none());
        for (id, service) in surplus {
            match consul.remove_from_catalog(&self.agent, &id, &service.name, service.modify_index).await {
                Err(error) if error.kind.is_general() => return Err(error),
                _ => {}
            }
        }
        if missing.is_empty() { Ok(()) } else { self.write_services(consul, Some(node), &missing).await }
    }

    async fn write_services(
        &self,
        consul: &Consul,
        found: Option<&Node>,
        bridged: &[&BridgedService],
    ) -> Result<()> {
        let began = Instant::now();
        let refused = consul.write_bridge(&self.agent, found, &self.node_checks, bridged).await.inspect_err(
            |error| {
                if error.kind == ErrorKind::Forbidden {
                    warn!("no bridge: {}", error.condition().message);
                    self.expires.replace(began);
                }
            },
        )?;
        info!(
            "bridged {} in {} ms",
            count(bridged.len() - refused.len(), "service"),
            began.elapsed().as_millis()
        );
        if let Some((id, error)) = refused.first() {
            warn!("Consul refused {} more, such as {}: {}", refused.len(), quoted(id), error.detail);
        }
        // Any other failure may pass, so the next review tries those again.
        let is_final = |(_, error): &(String, ConsulError)| {
            matches!(error.kind, ErrorKind::Forbidden | ErrorKind::Refused)
        };
        self.withdrawn.borrow_mut().extend(refused.into_iter().filter(is_final).map(|(id, _)| id));
        Ok(())
    }
}

async fn read_agent(consul: &Consul, ids: &BTreeSet<&str>) -> Result<(BTreeMap<String, Json>, Checks)> {
    let services = consul.agent_services(|id| ids.contains(id)).await?;
    match consul.agent_checks(|check| check.service_id.is_empty() || ids.contains(&*check.service_id)).await?
    {
        CheckReports { by_id, all_fit: true, filtered: false } => {
            Ok((services, Checks::of(by_id.into_values())))
        }
        // One that we do not see may be failing.
        _ => Err(ConsulError::new(
            ErrorKind::Refused,
            READ_SERVICES,
            "ACLs hide some of their checks, or those are too many or too large",
        )),
    }
}
