//! What every source plans from, and what it adds to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::mesh::view::PendingLookups;
use crate::model::consul::{MAX_SERVICES, Registration, Registrations};
use crate::model::kubernetes::{Node, Pod, Services};
use crate::model::{Action, Condition, LeftOut, Step, Wanted};
use crate::plan::brake::Dropped;
use crate::plan::policy::Policy;
use crate::util::clock::Moment;

/// We register no more than this, so that all of ours stay in sight beside the controller's.
pub const MAX_MANAGED: usize = MAX_SERVICES - 100;
pub const MAX_SERVICES_PER_POD: usize = 32;
/// Of the registrations in one plan that are larger than usual. The rest wait for the next.
const MAX_BODIES: usize = 1 << 20;
const USUAL_BODY: usize = 1500;

pub const ID_IS_TAKEN: &str =
    "Deregister the other writer's service from this agent, or rename one of the two.";

/// For each of this node's marked instances, by ID: whether a sibling passes in its place.
pub type Siblings = BTreeMap<String, bool>;
/// The IDs that need an entry in [`Siblings`], by their service's name.
pub type SiblingLookups = BTreeMap<String, BTreeSet<String>>;

/// An instance on the agent whose pod is terminating or gone.
#[derive(Debug)]
pub struct Ending {
    pub why: String,
    /// Its pod is still Ready.
    pub serves: bool,
    /// Deregisters it, if `--hide deregister` may.
    pub removal: Option<Action>,
}

/// What a source plans from.
pub struct Inputs<'a> {
    /// By UID; a full list, though perhaps not a current one.
    pub pods: &'a BTreeMap<String, Arc<Pod>>,
    pub on_agent: &'a Registrations,
    /// How many of the agent's services are ours or the controller's.
    pub managed: usize,
    /// While our token is new: the services that have been registered with it.
    pub renewed: Option<&'a BTreeSet<String>>,
    pub services: &'a Services,
    pub siblings: &'a Siblings,
    /// If it is needed, and has been read.
    pub node: Option<&'a Node>,
    pub policy: &'a Policy,
    pub agent_can_refuse_redirects: bool,
    /// Whether pods and agent are seen in full and as they are now, so that absence proves something.
    pub may_delete: bool,
    /// Whether changes of pods are arriving.
    pub is_current: bool,
    pub now: Moment,
}

#[derive(Debug, Default)]
pub struct SourcePlan {
    pub steps: Vec<Step>,
    pub wanted: Vec<Wanted>,
    pub dropped: Vec<Dropped>,
    /// For the journal, beside the served names: what the next sidecar needs to tell which of them it drops.
    pub served_notes: BTreeSet<String>,
    pub left_out: Vec<LeftOut>,
    /// TTL checks that are right as they are, and must not lapse.
    pub keep_alive: Vec<String>,
    /// Registrations that the agent holds as we wrote them, with our token.
    pub unchanged: Option<Vec<Registration>>,
    pub conditions: Vec<Condition>,
    /// By ID.
    pub endings: BTreeMap<String, Ending>,
    pub sibling_lookups: SiblingLookups,
    /// Every enabled source has been read in full, and so has the agent.
    pub complete: bool,
    /// Every enabled source has been read in full, so that `wanted` lacks nothing.
    pub knows_all_wanted: bool,
    /// An enabled source lacks a permission.
    pub lacks_permission: bool,
    /// The proxies among the steps. Registering one needs a server, so they go last and hold up nothing else.
    pub proxies: BTreeSet<String>,
    pub lookups: PendingLookups,
    /// When a wait of its own ends.
    pub next_look: Option<Moment>,
    pub body_bytes: usize,
    /// Some registrations must wait for the next plan.
    pub is_full: bool,
}

impl SourcePlan {
    /// For one more registration.
    pub fn has_room_for(&mut self, bytes: usize) -> bool {
        let fits = bytes <= USUAL_BODY || self.body_bytes < MAX_BODIES;
        self.body_bytes += if fits && bytes > USUAL_BODY { bytes } else { 0 };
        self.is_full |= !fits;
        fits
    }

    pub fn look_again(&mut self, at: Moment) {
        self.next_look = Some(self.next_look.map_or(at, |next| next.min(at)));
    }
}
