//! What the `journal` room tells the planner about the services that applications have registered.

use std::collections::BTreeSet;

use crate::model::{Denial, ExitNote, Wanted};
use crate::plan::brake::Dropped;

/// What a pass needs to know of the agent's files and the journal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JournalView {
    /// Files, journal and pods are all known, so nothing more can turn up to restore.
    pub complete: bool,
    /// What the agent holds has been judged, though perhaps by a pod list that is not current.
    pub judged: bool,
    pub lacks_permission: bool,
    /// The next pod depends on the journal.
    pub is_saving: bool,
    /// The node's disk or the journal has the registrations for the next pod, or there are none.
    pub is_kept: bool,
    /// The services that only the journal has, and that may come back.
    pub to_restore: Vec<Wanted>,
    /// The same for maintenance modes and other loose checks, each with its service. The empty one is the node.
    pub checks_to_restore: Vec<(String, String)>,
    /// The IDs of the checks whose files cannot be read.
    pub damaged_checks: Vec<String>,
    /// Files have been added since the agent loaded them.
    pub needs_reload: bool,
    /// The services that have a file, and live.
    pub kept: Vec<Wanted>,
    /// The IDs of the services whose pods wait at their readiness gates, each after its pod's UID.
    pub of_gated_pods: Vec<(String, String)>,
    pub withheld: Vec<Withheld>,
    pub ended: Vec<Ended>,
    pub dropped: Vec<Dropped>,
    /// The names that the node was last serving.
    pub served: BTreeSet<String>,
    /// How the last client pod that turned Ready has ended.
    pub farewell: Option<ExitNote>,
}

/// A service that does not come back, or that the agent holds and that would not.
#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    pub id: String,
    pub why: String,
    pub cause: WithheldCause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WithheldCause {
    /// The service's pod has ended, so nothing is lost.
    PodEnded,
    /// The node has as many self-registered services as the sidecar follows.
    TooMany,
    Denied(Denial),
    /// The journal does not carry such a registration.
    Definition,
}

/// A service that is on the agent, and whose pod is terminating or gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Ended {
    pub id: String,
    pub why: String,
    pub stage: PodStage,
    /// The service's address outlives its pod, and the next pod may yet come to serve it.
    pub may_return: bool,
    /// No pod that we have yet to hear of can have registered it, as far as our pod list shows.
    pub is_certain: bool,
    /// The pod has been gone for long enough to be reported.
    pub is_ghost: bool,
    /// The service has not been registered again since its pod went.
    pub may_hide: bool,
    /// The service is a sidecar proxy, and Consul would have removed it with its parent.
    pub has_lost_parent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodStage {
    /// Terminating, and still Ready.
    Serving,
    /// Terminating, and not Ready.
    Stopping,
    Gone,
}
