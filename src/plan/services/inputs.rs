//! What every source plans from.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::endpoints::settings::ServiceSettings;
use super::journaled::view::JournalView;
use super::renewal::Renewal;
use crate::model::consul::Registrations;
use crate::model::kubernetes::{Node, Pod, Services};
use crate::plan::policy::Policy;
use crate::util::clock::Moment;

/// For each of this node's marked instances, by ID: whether a sibling passes in its place.
pub type Siblings = BTreeMap<String, bool>;

/// What has been read besides the pods and the agent. `Watchers::update_sources` brings it up to date.
#[derive(Default)]
pub struct Observed {
    /// `None` if neither the node's disk nor the journal keeps the registrations.
    pub journal: Option<Arc<JournalView>>,
    /// The settings of `--services`, if that is on.
    pub endpoints: Option<ServiceSettings>,
    pub services: Services,
    pub siblings: Siblings,
    /// The Node, if a setting needs it and it has been read.
    pub node: Option<Arc<Node>>,
    /// A setting needs the Node, and Kubernetes does not let us read it.
    pub node_is_forbidden: bool,
    pub agent_can_refuse_redirects: bool,
    /// When this agent first answered us.
    pub agent_since: Option<Moment>,
    pub renewal: Renewal,
}

/// How much the absence of a pod or a service proves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// There is no list of this node's pods, so no source runs, and no service is touched.
    NoPods,
    /// Changes of the pods have stopped arriving, so nothing is removed or failed.
    Stale,
    /// The pods are current, but ACLs hide some of the agent's services, so nothing is removed.
    Filtered,
    Full,
}

pub struct Inputs<'a> {
    /// This node's pods, by UID. `trust` says how good the list is.
    pub pods: &'a BTreeMap<String, Arc<Pod>>,
    pub on_agent: &'a Registrations,
    pub observed: &'a Observed,
    pub policy: &'a Policy,
    pub trust: Trust,
    pub now: Moment,
}
