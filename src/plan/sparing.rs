//! A change of `--allow-file` reaches every node at once, with no brake. So it removes nothing from an agent. Pure.

use super::services::owned::Owner;
use crate::model::consul::Registrations;
use crate::model::{Allow, Condition, Reason};
use crate::util::text::some_of;

/// Lets each namespace keep the names that its pods have on this agent, and reports those that no rule allows.
pub fn spare(allow: &mut Allow, on_agent: &Registrations) -> Option<Condition> {
    allow.spared.clear();
    let ours =
        on_agent.services.iter().filter(|(_, service)| service.is_managed() && service.kind.is_empty());
    let ours = ours.map(|(id, service)| {
        (Owner::of(id, service).map_or(service.mark("k8s-namespace"), |owner| owner.namespace), &service.name)
    });
    let denied = ours.filter(|(namespace, name)| allow.check(namespace, name).is_err());
    allow.spared = denied.map(|(namespace, name)| (namespace.into(), name.clone())).collect();
    let names = some_of(allow.spared.iter().map(|(namespace, name)| format!("{namespace}={name}")));
    let message =
        format!("no rule allows {names} any more; each stays for as long as this node has an instance");
    (!names.is_empty()).then(|| Condition::new(Reason::NoLongerAllowed, message))
}
