//! Takes the instances of ending pods out of discovery, but never a service's last one that serves. Pure.
//!
//! Replicas on several nodes can terminate at once, and each must not yield to the other. So an instance first
//! gets our check as *passing*, which marks it in the catalog. A marked instance is nobody's sibling, and is
//! judged only by a read that shows its own mark. Of two that end together, the later one therefore stays.

use std::collections::BTreeMap;

use super::source::{Ending, Inputs, Siblings, SourcePlan};
use crate::model::consul::{HIDE_CHECK, TtlCheck, hide_check};
use crate::model::{Action, Step};
use crate::plan::policy::Hide;

/// Runs after the sources. `is_judged` tells whether the journal has named all of its instances that end.
pub fn plan(is_judged: bool, inputs: &Inputs, plan: &mut SourcePlan) {
    let (endings, on_agent) = (std::mem::take(&mut plan.endings), inputs.on_agent);
    for (id, Ending { why, serves, removal }) in &endings {
        let Some(service) = on_agent.services.get(id) else { continue };
        if *serves {
            plan.sibling_lookups.entry(service.name.clone()).or_default().insert(id.clone());
        }
        let status = on_agent.checks.get(&hide_check(id)).map(|check| check.status);
        let (hide, why) = match (serves, status.and(has_sibling(id, &endings, inputs.siblings))) {
            (false, _) => (true, why.clone()),
            (true, Some(true)) => (true, format!("{why}, and another instance passes")),
            (true, Some(false)) => (false, format!("{why}, and no other instance passes")),
            (true, None) if status.is_none() => (false, why.clone()),
            (true, None) => continue,
        };
        let check = TtlCheck::ending(id, hide, &why);
        if status != Some(check.status) {
            let action = if status.is_none() { Action::MarkEnding(check) } else { Action::SetHidden(check) };
            plan.steps.push(Step::new(action, &why));
        }
        if hide && inputs.policy.following.hide == Hide::Deregister && inputs.may_delete {
            plan.steps.extend(removal.clone().map(|removal| Step::new(removal, why)));
        }
    }
    for check in on_agent.checks.values().filter(|check| check.id.starts_with(HIDE_CHECK)) {
        let is_ours = on_agent.services.get(&check.service_id).is_some_and(|service| service.is_managed());
        if (is_judged || is_ours) && !endings.contains_key(&check.service_id) {
            plan.steps.push(Step::new(Action::Unhide(check.id.clone()), "its pod is not ending"));
        }
    }
}

/// A sidecar proxy fails with its service, so hiding the service takes a sibling for each of the two.
fn has_sibling(id: &str, endings: &BTreeMap<String, Ending>, siblings: &Siblings) -> Option<bool> {
    let proxy = format!("{id}-sidecar-proxy");
    let for_proxy = !endings.contains_key(&proxy) || *siblings.get(&proxy)?;
    Some(*siblings.get(id)? && for_proxy)
}

#[cfg(test)]
mod tests;
