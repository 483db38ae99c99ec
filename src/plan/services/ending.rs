//! Takes the instances of ending pods out of discovery, but never a service's last one that serves. Pure.
//!
//! Replicas on several nodes can terminate at once, and each must not yield to the other. So an instance first
//! gets our check as *passing*, which marks it in the catalog. A marked instance is nobody's sibling, and is
//! judged only by a read that shows its own mark. Of two that end together, the later one therefore stays.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::inputs::{Inputs, Siblings, Trust};
use super::table::{Ending, Entry, Intent};
use crate::model::consul::{HIDE_CHECK, TtlCheck, hide_check};
use crate::model::{Action, Step};
use crate::plan::policy::Hide;

/// The IDs that need an answer in [`Siblings`], by their service's name.
pub type SiblingLookups = BTreeMap<String, BTreeSet<String>>;

type Entries<'a> = BTreeMap<String, Entry<'a>>;

/// Returns the write that marks or hides an ending instance, and the reason to deregister it if `--hide` asks for
/// that. `None` while a marked instance waits for the read of its siblings.
pub fn hide(
    id: &str,
    Ending { why, serves, .. }: &Ending,
    entries: &Entries,
    inputs: &Inputs,
) -> Option<(Option<Step>, Option<String>)> {
    let status = inputs.on_agent.checks.get(&hide_check(id)).map(|check| check.status);
    let (hides, why) = match (serves, status) {
        (false, _) => (true, why.clone()),
        (true, None) => (false, why.clone()),
        (true, Some(_)) => match has_sibling(id, entries, &inputs.observed.siblings)? {
            true => (true, format!("{why}, and another instance passes")),
            false => (false, format!("{why}, and no other instance passes")),
        },
    };
    let action = match TtlCheck::ending(id, hides, &why) {
        check if status.is_none() => Some(Action::MarkEnding(check)),
        check => (status != Some(check.status)).then_some(Action::SetHidden(check)),
    };
    let removes = hides && inputs.policy.following.hide == Hide::Deregister && inputs.trust == Trust::Full;
    Some((action.map(|action| Step::new(action, &why)), removes.then_some(why)))
}

/// Removes our check from each service that is known not to be ending.
pub fn unhide(entries: &Entries, inputs: &Inputs) -> Vec<Step> {
    let is_judged = inputs.observed.journal.as_ref().is_none_or(|view| view.judged);
    let lives = |id: &str| {
        let is_ours = inputs.on_agent.services.get(id).is_some_and(|service| service.is_managed());
        // A removal can be put off, and the service must stay hidden until then.
        let is_to_go = entries.get(id).is_some_and(|entry| matches!(entry.intent, Intent::Remove { .. }));
        inputs.trust != Trust::NoPods && (is_judged || is_ours) && !is_ending(id, entries) && !is_to_go
    };
    let marks = inputs.on_agent.checks.values().filter(|check| check.id.starts_with(HIDE_CHECK));
    let needless = marks.filter(|check| lives(&check.service_id));
    needless.map(|check| Step::new(Action::Unhide(check.id.clone()), "its pod is not ending")).collect()
}

fn is_ending(id: &str, entries: &Entries) -> bool {
    entries.get(id).is_some_and(|entry| entry.ending.is_some())
}

/// A sidecar proxy fails with its service, so hiding the service takes a sibling for each of the two.
fn has_sibling(id: &str, entries: &Entries, siblings: &Siblings) -> Option<bool> {
    let proxy = format!("{id}-sidecar-proxy");
    let for_proxy = !is_ending(&proxy, entries) || *siblings.get(&proxy)?;
    Some(*siblings.get(id)? && for_proxy)
}
