//! A service that should be on the agent, whatever its source.

use super::consul::{Health, Registration};
use super::kubernetes::PodName;
use super::source::Source;

/// A service that should be on the agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub id: String,
    pub name: String,
    pub source: Source,
    pub pod: Option<String>,
    /// The Kubernetes Service that asks for it, as `NAMESPACE/NAME`.
    pub service: Option<String>,
    pub address: String,
    pub port: i64,
    pub health: Health,
    /// Whether first Ready waits for it. Another writer's entry never holds that back.
    pub awaited: bool,
    /// `--allow` has agreed to it, so our token may write it to the catalog.
    pub vouched_for: bool,
    /// Its tags may name a role, such as `primary`, so only a check that has run may call it passing.
    pub has_role: bool,
}

impl Wanted {
    pub fn new(registration: &Registration, source: Source, pod: Option<&PodName>, health: Health) -> Self {
        let Registration { id, name, address, port, .. } = registration;
        let pod = pod.map(PodName::to_string);
        Self {
            id: id.clone(),
            name: name.clone(),
            source,
            pod,
            service: None,
            address: address.clone(),
            port: *port,
            health,
            awaited: true,
            vouched_for: true,
            has_role: false,
        }
    }
}
