//! Which part of the node a pass must look at, and when it must look at all of it. Pure.
//!
//! A whole pass costs us, the agent and the servers in proportion to the node's services. So on a large node
//! a change is followed by a look at its own pods and services, and whole passes have a budget.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::services::OptionalSources;
use super::services::owned::Owner;
use super::services::source::Siblings;
use crate::model::consul::{Registrations, is_selectable};
use crate::model::kubernetes::{Node, Pod, Pods, Service, Services, Watched};
use crate::util::clock::{Budget, Moment, millis, times};
use crate::util::maps::{changed, only};

pub const REST_PER_SERVICE: Duration = millis(25);
const WHOLE_AT_ONCE: u32 = 2;
/// A node with fewer services gets only whole passes. The simulation's nodes are small, and must get both kinds.
const SMALL_NODE: usize = if cfg!(test) { 1 } else { 20 };
/// Beyond this a whole pass is about as cheap.
const MAX_PART: usize = 48;

/// What a pass has planned from.
struct Seen {
    pods: Pods,
    services: Services,
    siblings: Siblings,
    node: Option<Arc<Node>>,
}

#[derive(Default)]
pub struct Scope {
    /// `None` unless the last pass left the node steady.
    seen: Option<Seen>,
    /// The agent's services that we or the controller manage, each after its pod's name.
    held: BTreeSet<(String, String)>,
    size: usize,
    /// When the next whole pass is due, whatever the budget.
    whole_by: Moment,
    budget: Budget,
    /// Something has changed that no whole pass has seen.
    pub is_behind: bool,
}

/// The pods that a change concerns.
pub struct Part {
    /// Those of them that are still there.
    pub pods: Pods,
    pub uids: BTreeSet<String>,
    /// The IDs of their services.
    pub ids: BTreeSet<String>,
}

impl Part {
    /// Whether the agent can be asked for just these services.
    pub fn can_be_read(&self) -> bool {
        self.ids.len() <= MAX_PART && self.ids.iter().all(|id| is_selectable(id))
    }
}

impl Scope {
    /// The next pass is a whole one, and does not wait.
    pub fn widen(&mut self) {
        (self.seen, self.is_behind) = (None, false);
    }

    pub fn begin_whole(
        &mut self,
        pods: &Pods,
        optional: &OptionalSources,
        on_agent: &Registrations,
        now: Moment,
    ) {
        if now < self.whole_by {
            self.budget.spend(times(REST_PER_SERVICE, self.size), WHOLE_AT_ONCE, now);
        }
        (self.size, self.whole_by) = (on_agent.services.len(), now);
        self.seen = (self.size >= SMALL_NODE).then(|| Seen::of(pods, optional));
        let managed =
            on_agent.services.iter().filter(|(_, service)| self.seen.is_some() && service.is_managed());
        let held = managed.map(|(id, service)| {
            (Owner::of(id, service).map_or(service.mark("pod-name"), |owner| owner.pod).into(), id.clone())
        });
        self.held = held.collect();
    }

    /// Ends a whole pass that has found nothing to write.
    pub fn rest_until(&mut self, moment: Moment) {
        self.whole_by = moment;
    }

    /// How long the whole pass must wait that a change calls for.
    pub fn wait(&mut self, now: Moment) -> Option<Duration> {
        let due = self.whole_by.min(self.budget.allowed_at());
        self.is_behind = self.seen.is_some() && now < due;
        self.is_behind.then(|| due - now)
    }

    /// What has changed since the last pass. `None` if that takes a whole one.
    pub fn part(&mut self, pods: &Pods, optional: &OptionalSources, now: Moment) -> Option<Part> {
        let seen = self.seen.take().filter(|seen| now < self.whole_by && seen.node == optional.node)?;
        let (old, new) = (seen.pods.list.current()?, pods.list.current().filter(|_| pods.is_complete())?);
        let mut concerned = changed(old, new);
        for (namespace, services) in &optional.services {
            let services = changed_services(seen.services.get(namespace), services)?;
            let selected = pods
                .live()
                .filter(|pod| pod.name.namespace == *namespace && services.iter().any(|s| s.selects(pod)));
            concerned.extend(selected.take(if services.is_empty() { 0 } else { MAX_PART + 1 }));
        }
        concerned.extend(pods.live().filter(|pod| pod.terminating && seen.siblings != optional.siblings));
        if concerned.len() > MAX_PART {
            return None;
        }
        // Pods that share a name or an address can share a service's ID.
        let is_related = |pod: &&Pod| {
            concerned
                .iter()
                .any(|other| other.name.name == pod.name.name || other.ip.is_some() && other.ip == pod.ip)
        };
        concerned.extend(Vec::from_iter(pods.live().filter(is_related)));
        let uids: BTreeSet<_> = concerned.iter().map(|pod| pod.uid.clone()).collect();
        let ids = concerned.iter().flat_map(|pod| self.held_by(&pod.name.name)).cloned().collect();
        let list = Watched { by_key: Some(only(new, &uids).into()), watching: true, error: None };
        self.seen = Some(Seen::of(pods, optional));
        Some(Part { pods: Pods { list, own: pods.own.clone(), ..Pods::default() }, uids, ids })
    }

    /// `pod` is its name, with or without the namespace.
    pub fn note(&mut self, pod: &str, id: &str) {
        self.held.insert((pod.rsplit('/').next().unwrap_or(pod).into(), id.into()));
    }

    fn held_by<'a>(&'a self, pod: &'a str) -> impl Iterator<Item = &'a String> {
        let from = self.held.range((pod.to_owned(), String::new())..);
        from.take_while(move |(name, _)| name == pod).map(|(_, id)| id)
    }
}

impl Seen {
    fn of(pods: &Pods, optional: &OptionalSources) -> Self {
        let (services, siblings) = (optional.services.clone(), optional.siblings.clone());
        Self { pods: pods.clone(), services, siblings, node: optional.node.clone() }
    }
}

/// `None` if a list that was current no longer is.
fn changed_services<'a>(
    old: Option<&'a Watched<Arc<Service>>>,
    new: &'a Watched<Arc<Service>>,
) -> Option<Vec<&'a Service>> {
    match (old.and_then(Watched::current), new.current()) {
        (Some(old), Some(new)) if std::ptr::eq(old, new) => Some(Vec::new()),
        (Some(old), Some(new)) => Some(changed(old, new)),
        (None, new) => Some(new.into_iter().flat_map(|new| new.values()).map(Arc::as_ref).collect()),
        (Some(_), None) => None,
    }
}
