//! Stops a rollout at its first node, if the new settings drop a service that the node was serving.

use std::collections::BTreeSet;

use crate::model::{Condition, Reason, Wanted};
use crate::util::text::some_of;

/// A service whose pod runs, and that one of our own settings keeps off the agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Dropped {
    /// From [`served_name`].
    pub name: String,
    pub setting: Setting,
}

/// What drops a service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Allow,
    Consul,
    Services,
    Token,
}

impl Setting {
    const ALL: [Self; 4] = [Self::Allow, Self::Consul, Self::Services, Self::Token];

    fn name(self) -> &'static str {
        match self {
            Self::Allow => "--allow",
            Self::Consul => "Consul's refusal of a saved registration",
            Self::Services => "a change to --services or to one of its settings",
            Self::Token => "the sidecar's Consul token",
        }
    }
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

/// One condition for each setting that drops a served name. A name that was never served cannot count, or any tenant could stop a rollout.
pub fn conditions(dropped: &[Dropped], served: &BTreeSet<String>) -> Vec<Condition> {
    let of = |setting: Setting| {
        let lost = dropped.iter().filter(|one| one.setting == setting && served.contains(&one.name));
        let names: BTreeSet<_> = lost.map(|one| one.name.trim_start_matches('/')).collect();
        let message = format!("{} drops {}, which this node was serving", setting.name(), some_of(&names));
        (!names.is_empty()).then(|| Condition::new(Reason::ServicesDropped, message).about(setting.name()))
    };
    Setting::ALL.into_iter().filter_map(of).collect()
}
