//! The table that every source fills: for each ID, what the agent should hold. Sources plan no writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::consul::{Definition, Health, MAX_SERVICES, Registration, TtlCheck};
use crate::model::kubernetes::{Pod, PodName};
use crate::model::{Condition, GonePod, LeftOut, Source, View, Views, Wanted};
use crate::plan::brake::Dropped;
use crate::util::clock::Moment;

use super::mesh::view::PendingLookups;

/// We register no more than this, so that all of ours stay in sight beside the controller's.
pub const MAX_MANAGED: usize = MAX_SERVICES - 100;
pub const MAX_SERVICES_PER_POD: usize = 32;
pub const ID_IS_TAKEN: &str =
    "Deregister the other writer's service from this agent, or rename one of the two.";
/// The bytes that one table may hold of registrations that are larger than usual.
const MAX_BODIES: usize = 1 << 20;
const USUAL_BODY: usize = 1500;

#[derive(Default)]
pub struct Table<'a> {
    /// By service ID. The sidecar leaves alone any service that has no entry.
    pub entries: BTreeMap<String, Entry<'a>>,
    pub undecided: Undecided<'a>,
    /// How many managed services the agent will have once it has all the entries.
    pub managed: usize,
    pub findings: Findings,
    body_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Entry<'a> {
    pub intent: Intent,
    /// The check that follows the pod's readiness, as it should be.
    pub readiness: Option<Readiness<'a>>,
    /// Checks that we once registered with the service, and that no annotation asks for now.
    pub surplus_checks: Vec<String>,
    /// Set if the service's pod is terminating or gone.
    pub ending: Option<Ending>,
    /// Of our own instance: [`Registration::offer`], by which a second claim to the ID is told from the same one.
    pub offer: u64,
}

#[derive(Debug, Default)]
pub enum Intent {
    /// The service's definition stays as the agent has it.
    #[default]
    Keep,
    /// The agent should have this definition, and has what [`Held`] says.
    Present(Body, Held),
    Remove {
        why: String,
        proof: Proof,
    },
    /// The agent lacks what a file or the journal has, and must reload. The text says what it lacks.
    Restore(&'static str),
}

#[derive(Debug)]
pub enum Body {
    /// An annotated pod's or a Kubernetes Service's instance, which is entirely ours.
    Own(Arc<Registration>),
    /// A mesh pod's service or proxy, until the controller adopts it. `replaces` is the address that the ID has now.
    StandIn { definition: Arc<Definition>, replaces: Option<String>, check: Option<TtlCheck> },
    /// Whatever the agent's own file has.
    AsSaved(Arc<Definition>),
    /// A service with this name that the journal wrote as a file, so that no ACL has seen it.
    Carried(String),
}

/// What the agent has under an ID, compared with the body that it should have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Held {
    Absent,
    /// The registration was broken off, so the service lacks the check that follows its pod.
    Unfinished,
    /// The service of a dead pod that had the same name.
    OfDeadPod,
    Outdated,
    /// The agent syncs it with a token that we no longer use.
    OldToken,
}

#[derive(Debug)]
pub enum Readiness<'a> {
    /// The check that comes with our own registration.
    Own(&'a Pod, Health),
    /// Our own check on a service that is to go. It fails if the service cannot be removed.
    Retired,
    /// The mesh's Kubernetes check, which is registered apart from its service.
    Mesh(PodName, Health),
}

/// What the writer must confirm just before it deregisters a service.
#[derive(Clone, Debug)]
pub enum Proof {
    None,
    /// The list of pods lacks this pod, so the API server is asked for it by name.
    PodIsGone(GonePod),
    /// An application's own service is judged again, by fresh reads of its file and its pods.
    OwnerHasEnded,
}

#[derive(Debug)]
pub struct Ending {
    pub why: String,
    /// The pod is still Ready.
    pub serves: bool,
    /// Set if `--hide deregister` may remove the service.
    pub removal: Option<Proof>,
}

/// What tells `owned::retire` why one of our services on the agent has no entry.
#[derive(Default)]
pub struct Undecided<'a> {
    /// Pods by UID, each with a Kubernetes Service or none, for which we cannot tell what should be registered.
    pub pods: BTreeSet<(&'a str, Option<&'a str>)>,
    /// Namespaces whose Services are not known.
    pub namespaces: BTreeMap<&'a str, Unread>,
    /// IDs that `--hide deregister` keeps off the agent.
    pub unlisted: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unread {
    /// The first list is a moment away.
    Pending,
    Failed,
}

/// All that the sources have to say besides their entries.
#[derive(Debug, Default)]
pub struct Findings {
    pub views: Views,
    /// The services that should be in the catalog.
    pub wanted: Vec<Wanted>,
    pub conditions: Vec<Condition>,
    /// The services that a setting keeps off the agent, for the brake.
    pub dropped: Vec<Dropped>,
    /// What the next sidecar's brake needs to tell whether its own settings drop a Kubernetes Service.
    pub served_notes: BTreeSet<String>,
    pub left_out: Vec<LeftOut>,
    /// What each pod needs whose readiness gate is shut, by UID.
    pub gated: BTreeMap<String, Needs>,
    pub lookups: PendingLookups,
    /// When a source's own wait ends.
    pub next_look: Option<Moment>,
    /// The table lacks services that are wanted: they did not fit, or the agent has yet to load them.
    pub is_partial: bool,
}

/// What stands between a pod and its readiness gate.
#[derive(Debug, Default)]
pub struct Needs {
    /// The services that must pass.
    pub ids: Vec<String>,
    /// Why one of its services cannot be registered.
    pub obstacle: Option<String>,
}

impl Findings {
    fn needs_of(&mut self, pod: &Pod) -> Option<&mut Needs> {
        pod.shut_gate.as_ref().map(|_| self.gated.entry(pod.uid.clone()).or_default())
    }

    /// Has the pod's readiness gate wait until this service passes.
    pub fn need(&mut self, pod: &Pod, id: &str) {
        self.needs_of(pod).into_iter().for_each(|needs| needs.ids.push(id.into()));
    }

    /// Keeps the pod's readiness gate shut, since a rollout would otherwise replace instances with none.
    pub fn obstruct(&mut self, pod: &Pod, cause: &str) {
        self.needs_of(pod).map(|needs| needs.obstacle.get_or_insert_with(|| cause.into()));
    }
}

impl<'a> Table<'a> {
    /// The entry for this ID. A new one keeps what the agent has.
    pub fn entry(&mut self, id: &str) -> &mut Entry<'a> {
        self.entries.entry(id.into()).or_default()
    }

    /// Takes the memory for another registration of this size. If there is none, a later pass plans it.
    pub fn reserve(&mut self, bytes: usize) -> bool {
        let fits = bytes <= USUAL_BODY || self.body_bytes < MAX_BODIES;
        self.body_bytes += if fits && bytes > USUAL_BODY { bytes } else { 0 };
        self.findings.is_partial |= !fits;
        fits
    }

    pub fn report(&mut self, condition: Condition) {
        self.findings.conditions.push(condition);
    }

    /// Reports why one of the pod's services is not registered.
    pub fn refuse(&mut self, pod: &Pod, condition: Condition) {
        self.findings.obstruct(pod, &condition.message);
        self.report(condition);
    }

    /// Notes that a source may want services which it cannot work out yet.
    pub fn note_unread(&mut self, source: Source) {
        self.findings.views.note(source, View::Unread);
    }

    pub fn look_again(&mut self, at: Moment) {
        self.findings.next_look = Some(self.findings.next_look.map_or(at, |next| next.min(at)));
    }
}
