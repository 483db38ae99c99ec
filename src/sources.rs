//! Where services come from. Each source compares what it wants with what the agent holds. Pure.

mod annotated;
mod annotations;
mod journaled;
pub mod mesh;
#[cfg(test)]
mod properties;
pub mod seeds;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::journaled::{Drain, Ghost, Kept, Owed, Recall};
use self::mesh::{Mesh, Questions};
use crate::allow::Allow;
use crate::clock::Moment;
use crate::condition::{Condition, Reason};
use crate::consul::{Health, Holdings, READ_SERVICES, Registration, forbidden};
use crate::kubernetes::{OwnPod, Pod, PodName, Pods};
use crate::plan::{Action, Step};

/// The sources that are off by default, as last seen.
#[derive(Default)]
pub struct Optional {
    pub journal: Option<Recall>,
    pub prune_ghosts: bool,
    /// Whether to fill [`SourcePlan::settled`], which is large and needed only after a change of token.
    pub list_settled: bool,
    pub mesh: Option<Mesh>,
}

impl Optional {
    /// What an incomplete plan is waiting for.
    pub fn awaited(&self) -> Option<&'static str> {
        let journal = self.journal.as_ref().is_some_and(|recall| !recall.complete);
        journal
            .then_some("this node's pods and journal")
            .or(self.mesh.as_ref().map(|_| "this node's pods and their Services"))
    }
}

/// What a source plans from.
struct Inputs<'a> {
    /// By UID; a full list, though perhaps not a current one.
    pods: &'a BTreeMap<String, Arc<Pod>>,
    held: &'a Holdings,
    allow: &'a Allow,
    /// Whether pods and agent are seen in full and as they are now, so that absence proves something.
    may_delete: bool,
    /// Whether changes of pods are arriving.
    is_current: bool,
    now: Moment,
}

/// A service that should be on the agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub id: String,
    pub name: String,
    pub source: &'static str,
    pub pod: Option<String>,
    pub address: String,
    pub port: i64,
    pub health: Health,
    /// Whether first Ready waits for it. Another writer's entry never holds that back.
    pub awaited: bool,
    /// Its pod asks for it and `--allow` agrees, so our token may write it to the catalog.
    pub vouched_for: bool,
}

impl Wanted {
    fn new(registration: &Registration, source: &'static str, pod: Option<&PodName>, health: Health) -> Self {
        let Registration { id, name, address, port, .. } = registration;
        let pod = pod.map(PodName::to_string);
        Self {
            id: id.clone(),
            name: name.clone(),
            source,
            pod,
            address: address.clone(),
            port: *port,
            health,
            awaited: true,
            vouched_for: true,
        }
    }
}

#[derive(Debug, Default)]
pub struct SourcePlan {
    pub steps: Vec<Step>,
    pub wanted: Vec<Wanted>,
    /// TTL checks that are right as they are, and must not lapse.
    pub keep_alive: Vec<String>,
    /// Registrations that the agent holds as we wrote them, with our token.
    pub settled: Option<Vec<Registration>>,
    pub conditions: Vec<Condition>,
    /// Every enabled source has been read in full.
    pub complete: bool,
    /// An enabled source lacks a permission, which holds first Ready past its timeout.
    pub lacks_permission: bool,
    /// The proxies among the steps. Registering one needs a server, so they go last and hold up nothing else.
    pub proxies: BTreeSet<String>,
    pub questions: Questions,
    /// When a wait of its own ends.
    pub next_look: Option<Moment>,
}

impl SourcePlan {
    fn look_again(&mut self, at: Moment) {
        self.next_look = Some(self.next_look.map_or(at, |next| next.min(at)));
    }
}

/// What is wrong with the sources themselves. It needs no agent, so it is known while that is down.
pub fn troubles(pods: &Pods) -> Vec<Condition> {
    let mut conditions: Vec<_> = pods.trouble.iter().map(|trouble| trouble.condition()).collect();
    if let OwnPod::Missing(own) = &pods.own {
        let message = format!("the pods of --node-name do not include our own, {own}; that list is not used");
        conditions.push(Condition::new(Reason::WrongNode, message));
    }
    conditions
}

pub fn plan(pods: &Pods, held: &Holdings, allow: &Allow, optional: &mut Optional, now: Moment) -> SourcePlan {
    let mut plan = SourcePlan {
        complete: pods.is_complete() && !held.filtered,
        lacks_permission: pods.trouble.as_ref().is_some_and(|trouble| trouble.is_forbidden()),
        ..SourcePlan::default()
    };
    if held.filtered {
        plan.conditions.push(forbidden(READ_SERVICES, "ACLs hide some of them, so nothing is removed"));
    }
    if let Some(by_uid) = pods.by_uid.as_ref().filter(|_| pods.is_this_nodes()) {
        let inputs = Inputs {
            pods: by_uid,
            held,
            allow,
            may_delete: plan.complete,
            is_current: pods.is_complete(),
            now,
        };
        plan.settled = optional.list_settled.then(Vec::new);
        annotated::plan(&inputs, &mut plan);
        if let Some(mesh) = &mut optional.mesh {
            mesh.plan(&inputs, &mut plan);
        }
        if let Some(recall) = &optional.journal {
            journaled::plan(recall, optional.prune_ghosts, &inputs, &mut plan);
        }
    }
    if let Some(recall) = &optional.journal {
        plan.complete &= recall.complete;
        plan.lacks_permission |= recall.lacks_permission;
    }
    plan.steps.sort_by_key(|step| urgency(&step.action, &plan.proxies));
    plan
}

/// What stops traffic to a dead address goes before what adds an address.
fn urgency(action: &Action, proxies: &BTreeSet<String>) -> u8 {
    match action {
        Action::SetHealth { status: Health::Critical, .. } => 0,
        Action::Deregister { .. } => 1,
        _ if proxies.contains(action.target()) => 3,
        _ => 2,
    }
}
