//! Stops a rollout at its first node, if the new settings drop a service that the node was serving.

use std::collections::BTreeSet;

use crate::model::{Condition, Reason, Wanted};
use crate::util::text::some_of;

/// A service whose pod runs, and that one of our own settings keeps off the agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Dropped {
    /// From [`served_name`].
    pub name: String,
    pub setting: &'static str,
}

impl Dropped {
    pub const ALLOW: &str = "--allow";
    pub const CONSUL: &str = "Consul's refusal of a saved registration";
    pub const SERVICES: &str = "a change to --services or to one of its settings";
    pub const TOKEN: &str = "the sidecar's Consul token";
}

/// `NAMESPACE/SERVICE`. Settings apply to those two, and they do not change as pods come and go.
pub fn served_name(namespace: &str, service: &str) -> String {
    format!("{namespace}/{service}")
}

pub fn served_name_of(wanted: &Wanted) -> String {
    let namespace = wanted.pod.as_deref().and_then(|pod| pod.split('/').next());
    served_name(namespace.unwrap_or_default(), &wanted.name)
}

/// The journal's names, without the notes that follow those of Kubernetes Services.
pub fn served_names(served: &BTreeSet<String>) -> impl Iterator<Item = &str> {
    served.iter().filter_map(|line| line.split(' ').next())
}

/// One for each setting. What was never served cannot count, or any tenant could stop a rollout.
pub fn conditions(dropped: &[Dropped], served: &BTreeSet<String>) -> Vec<Condition> {
    let of = |setting| {
        let lost = dropped.iter().filter(|one| one.setting == setting && served.contains(&one.name));
        let names: BTreeSet<_> = lost.map(|one| one.name.trim_start_matches('/')).collect();
        let message = format!("{setting} drops {}, which this node was serving", some_of(&names));
        (!names.is_empty()).then(|| Condition::new(Reason::ServicesDropped, message).about(setting))
    };
    [Dropped::ALLOW, Dropped::CONSUL, Dropped::SERVICES, Dropped::TOKEN].into_iter().filter_map(of).collect()
}
