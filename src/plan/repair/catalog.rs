//! Keeps this node's catalog entry equal to the agent, and guards a takeover.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::context::{Context, Findings};
use super::drift::{self, Drift, mismatch};
use crate::model::consul::{
    Agent, CatalogNode, Claim, Health, Purpose, READ_CATALOG, Registrations, SerfHealth, forbidden,
};
use crate::model::{Action, Condition, Reason, Step, Wanted};
use crate::plan::policy::RepairKind;
use crate::util::clock::{Moment, millis};
use crate::util::text::some_of;

const CONFIRM_DRIFT_AFTER: Duration = millis(300);

/// What the sources say about this node's services.
pub struct WantedServices<'a> {
    /// Every source has been read in full, so what is not wanted is dead.
    pub complete: bool,
    pub wanted: BTreeMap<&'a str, &'a Wanted>,
    /// The names of the pods that should get traffic.
    pub serving: &'a BTreeSet<String>,
    /// The agent hangs up on registrations, and will until it has synced.
    pub agent_needs_sync: bool,
}

/// One reading of the catalog, and what else was known then.
pub struct Observation<'a> {
    pub agent: &'a Agent,
    pub on_agent: &'a Registrations,
    pub entry: &'a CatalogNode,
    pub sources: &'a WantedServices<'a>,
    /// The token is known to see this node and every member.
    pub sees_members: bool,
    /// A self-join has just succeeded.
    pub gossip_runs: bool,
    /// One has succeeded since the members' vote on the agent's name ended.
    pub gossip_is_sound: bool,
    pub duplicate: Option<&'a str>,
}

impl Observation<'_> {
    /// Why the entry may not be claimed now. A wrong takeover removes a live node's services.
    fn takeover_guard(&self) -> Result<(), String> {
        if let Some(duplicate) = self.duplicate {
            Err(format!("{duplicate} also claims the name or the ID"))
        } else if !self.sees_members || self.entry.registrations.filtered {
            Err("the token cannot see enough to rule out a live owner".into())
        } else if !(self.gossip_runs && self.gossip_is_sound) {
            // Even at our own address: the catalog has no port, and another agent may share the IP.
            Err("gossip has not confirmed that the name is this agent's".into())
        } else {
            Ok(())
        }
    }

    /// The services that callers find passing in the catalog, rightly, and that the agent lacks.
    fn still_serving(&self, drift: &Drift) -> Vec<String> {
        let catalog = &self.entry.registrations;
        let failing = catalog.checks.values().filter(|check| check.status != Health::Passing);
        let failing: BTreeSet<_> = failing.map(|check| check.service_id.as_str()).collect();
        let serves = |id: &&String| {
            let (wanted, listed) = (self.sources.wanted.get(id.as_str()), catalog.services.get(*id));
            wanted.zip(listed).is_some_and(|(wanted, listed)| {
                wanted.address == listed.address
                    && !wanted.has_role
                    && wanted.pod.as_ref().is_some_and(|pod| self.sources.serving.contains(pod))
            })
        };
        let passes = |id: &&String| !failing.contains(id.as_str()) && !failing.contains("");
        drift.stale.iter().filter(serves).filter(passes).cloned().collect()
    }

    fn claim(&self) -> Claim {
        let serf_health = match self.entry.serf_health() {
            None => SerfHealth::Create,
            Some(check) if check.status == Health::Critical => SerfHealth::Keep,
            Some(check) => SerfHealth::Replace(check.modify_index),
        };
        Claim { node_index: self.entry.node.as_ref().map_or(0, |node| node.modify_index), serf_health }
    }
}

#[derive(Default)]
pub struct CatalogRepair {
    /// The last drift seen, and when.
    suspected: Option<(Drift, Moment)>,
    /// Since when only unregistered services have stood in the way of a takeover.
    waiting_since: Option<Moment>,
}

impl CatalogRepair {
    pub fn plan(&mut self, cx: &mut Context, seen: &Observation, drift: Drift, found: &mut Findings) {
        let Observation { agent, entry, .. } = seen;
        if entry.registrations.filtered {
            let purpose = Purpose { needs: "service:read", ..READ_CATALOG };
            found.conditions.push(forbidden(purpose, "ACLs hide part of it, so nothing is repaired"));
        }
        let (earlier, waiting_since) = (self.suspected.take(), self.waiting_since.take());
        let may_repair = cx.policy.allows(RepairKind::Catalog)
            && seen.duplicate.is_none()
            && !entry.registrations.filtered;
        match mismatch(agent, entry) {
            Some(Condition { reason: Reason::NameReserved, message, .. }) => {
                self.waiting_since =
                    take_over(cx, seen, message, &drift, waiting_since.unwrap_or(cx.now), found);
            }
            _ if !seen.gossip_is_sound || !seen.sees_members => {}
            Some(wrong) => restore(cx, seen, wrong.message, &drift, found),
            _ if seen.sources.agent_needs_sync => {
                let finding = "the agent takes no registration until it has synced with the catalog";
                found.conditions.push(Condition::new(Reason::CatalogDrift, finding));
                if may_repair {
                    repair(seen, &drift, Reason::CatalogDrift, found);
                }
            }
            _ if drift.is_empty() => {}
            _ => {
                let (earlier, seen_at) = earlier.unwrap_or((Drift::default(), cx.now));
                let confirmed = drift.confirmed_by(&earlier);
                let seen_at = if confirmed.is_empty() { cx.now } else { seen_at };
                if cx.now >= seen_at + CONFIRM_DRIFT_AFTER {
                    let is_kept = !seen.sources.complete && !confirmed.stale.is_empty();
                    let note = if is_kept { " (kept until this node's services are all known)" } else { "" };
                    found.conditions.push(Condition::new(Reason::CatalogDrift, confirmed.describe() + note));
                    if may_repair {
                        repair(seen, &confirmed, Reason::CatalogDrift, found);
                    }
                }
                found.look_again(Some(seen_at + CONFIRM_DRIFT_AFTER), cx.now);
                self.suspected = Some((drift, seen_at));
            }
        }
    }
}

/// Returns `since` while it waits for nothing but registrations.
fn take_over(
    cx: &mut Context,
    seen: &Observation,
    finding: String,
    drift: &Drift,
    since: Moment,
    found: &mut Findings,
) -> Option<Moment> {
    // Once the agent can sync, it deletes whatever it does not hold, and that may still be serving.
    let WantedServices { complete, wanted, agent_needs_sync, .. } = seen.sources;
    let unregistered = some_of(drift.stale.iter().filter(|id| wanted.contains_key(id.as_str())));
    // One service that the agent will never take must not keep all others from being mended.
    let gives_up_at = since + cx.policy.ready_timeout;
    let can_be_registered = !agent_needs_sync && !cx.policy.observe && cx.now < gives_up_at;
    let mut waiting_since = None;
    let permitted = seen.takeover_guard().and_then(|()| {
        if !cx.policy.allows(RepairKind::Takeover) {
            Err("--no-repair turns it off".into())
        } else if !complete && !drift.stale.is_empty() {
            Err("this node's services are not all known, and it would lose those that the agent lacks".into())
        } else if can_be_registered && !unregistered.is_empty() {
            waiting_since = Some(since);
            found.look_again(Some(gives_up_at), cx.now);
            Err(format!("the agent has yet to take {unregistered}, for which it waits up to --ready-timeout"))
        } else if !cx.persisted.may_take_over(cx.now) {
            Err("there have been too many takeovers in the last minutes".into())
        } else {
            Ok(())
        }
    });
    let message = match permitted {
        Err(why) => format!("{finding}; no takeover yet, because {why}"),
        Ok(()) => {
            let step = Step::repair(
                Action::TakeOver(seen.claim()),
                Reason::NameReserved,
                format!("{finding}; gossip confirms our name"),
            );
            found.steps.push(step);
            repair(seen, drift, Reason::NameReserved, found);
            finding
        }
    };
    found.conditions.push(Condition::new(Reason::NameReserved, message));
    waiting_since
}

fn restore(cx: &mut Context, seen: &Observation, finding: String, drift: &Drift, found: &mut Findings) {
    let message = match seen.takeover_guard() {
        Err(why) => format!("{finding}; it is not mended, because {why}"),
        Ok(()) => {
            if cx.policy.allows(RepairKind::Catalog) {
                found.steps.push(Step::repair(
                    Action::RestoreNode(seen.claim()),
                    Reason::CatalogDrift,
                    &finding,
                ));
                repair(seen, drift, Reason::CatalogDrift, found);
            }
            finding
        }
    };
    found.conditions.push(Condition::new(Reason::CatalogDrift, message));
}

/// The node's own checks sort first, so a node in maintenance is never back without it.
fn repair(seen: &Observation, drift: &Drift, reason: Reason, found: &mut Findings) {
    let WantedServices { complete, wanted, agent_needs_sync, .. } = seen.sources;
    if *agent_needs_sync && *complete {
        // The agent's own sync removes and copies all that we would.
        let action = Action::SyncAgent(seen.still_serving(drift));
        return found.steps.push(Step::repair(action, reason, "it hangs up on registrations until then"));
    }
    let dead = drift.stale.iter().filter(|id| *complete && !wanted.contains_key(id.as_str()));
    for (id, service) in dead.filter_map(|id| seen.entry.registrations.services.get_key_value(id)) {
        let action = Action::RemoveFromCatalog {
            id: id.clone(),
            name: service.name.clone(),
            index: service.modify_index,
        };
        found.steps.push(Step::repair(action, reason, "the agent does not hold it"));
    }
    for id in &drift.missing {
        let checks_only = id.is_empty() || drift::has_service(seen.on_agent, &seen.entry.registrations, id);
        let why = match checks_only {
            true => "the catalog's checks differ from the agent's",
            false => "the catalog lacks it, or has it wrong",
        };
        let vouched_for = wanted.get(id.as_str()).is_some_and(|wanted| wanted.vouched_for);
        let action = Action::CopyToCatalog { id: id.clone(), checks_only, vouched_for };
        found.steps.push(Step::repair(action, reason, why));
    }
}
