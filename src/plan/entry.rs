//! Keeps this node's catalog entry equal to the agent, and holds the fence that guards a takeover.

use std::time::Duration;

use super::drift::{self, Drift};
use super::rivals::describe;
use super::{Action, Context, Findings, Remedy, Step};
use crate::clock::{Moment, millis};
use crate::condition::{Condition, Reason};
use crate::consul::{Agent, Claim, Entry, Health, Holdings, Node, READ_CATALOG, SerfHealth, forbidden};
use crate::text::some_of;

const CONFIRM_DRIFT_AFTER: Duration = millis(300);

/// One reading of the catalog, and what else was known then.
pub struct Evidence<'a> {
    pub agent: &'a Agent,
    pub held: &'a Holdings,
    pub entry: &'a Entry,
    /// Every source has been read in full and applied, so what the agent lacks is not wanted.
    pub sources_applied: bool,
    /// The token is known to see this node and every member.
    pub sees_members: bool,
    /// A self-join has just succeeded.
    pub gossip_runs: bool,
    /// One has succeeded after the vote on the name.
    pub gossip_is_sound: bool,
    pub rival: Option<&'a str>,
}

impl Evidence<'_> {
    /// Why the entry may not be claimed now. A wrong takeover removes a live node's services.
    fn fence(&self, holder: Option<&Node>) -> Result<(), String> {
        // Two live agents cannot share an address, so then there is no vote to wait for.
        let at_our_address = holder.is_some_and(|node| node.address == self.agent.address);
        if let Some(rival) = self.rival {
            Err(format!("{rival} also claims the name or the ID"))
        } else if !self.sees_members || self.entry.holdings.filtered {
            Err("the token cannot see enough to rule out a live owner".into())
        } else if !(self.gossip_runs && (self.gossip_is_sound || at_our_address)) {
            Err("gossip has not confirmed that the name is this agent's".into())
        } else {
            Ok(())
        }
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
pub struct EntryRepair {
    /// The last drift seen, and when.
    suspected: Option<(Drift, Moment)>,
}

impl EntryRepair {
    pub fn plan(&mut self, cx: &mut Context, evidence: &Evidence, drift: Drift, found: &mut Findings) {
        let Evidence { agent, entry, .. } = evidence;
        if entry.holdings.filtered {
            let purpose = crate::consul::Purpose { needs: "service:read", ..READ_CATALOG };
            found.conditions.push(forbidden(purpose, "ACLs hide part of it, so nothing is repaired"));
        }
        let earlier = self.suspected.take();
        match &entry.node {
            Some(node) if node.id != agent.id && !node.id.is_empty() => {
                take_over(cx, evidence, node, &drift, found)
            }
            _ if !evidence.gossip_is_sound || !evidence.sees_members => {}
            _ if !entry.shows(agent) || entry.serf_health().is_none() => restore(cx, evidence, &drift, found),
            _ if drift.is_empty() => {}
            _ => {
                let (earlier, seen_at) = earlier.unwrap_or((Drift::default(), cx.now));
                let confirmed = drift.confirmed_by(&earlier);
                let seen_at = if confirmed.is_empty() { cx.now } else { seen_at };
                if cx.now >= seen_at + CONFIRM_DRIFT_AFTER {
                    found
                        .conditions
                        .push(Condition::new(Reason::CatalogDrift, describe_drift(&confirmed, evidence)));
                    if cx.policy.allows(Remedy::Catalog)
                        && evidence.rival.is_none()
                        && !entry.holdings.filtered
                    {
                        mend(evidence, &confirmed, Reason::CatalogDrift, found);
                    }
                }
                found.look_again(Some(seen_at + CONFIRM_DRIFT_AFTER), cx.now);
                self.suspected = Some((drift, seen_at));
            }
        }
    }
}

fn take_over(cx: &mut Context, evidence: &Evidence, holder: &Node, drift: &Drift, found: &mut Findings) {
    let finding = format!(
        "the catalog has {} and the agent has ID {}",
        describe(&holder.name, &holder.id, &holder.address),
        evidence.agent.id
    );
    let permitted = evidence.fence(Some(holder)).and_then(|()| {
        // Once the agent can sync, it deletes whatever it does not hold, and that may still be serving.
        if !evidence.sources_applied {
            Err("this node's services are not all known and registered".into())
        } else if !cx.policy.allows(Remedy::Takeover) {
            Err("--no-repair turns it off".into())
        } else if !cx.memory.may_take_over(cx.now) {
            Err("there have been too many takeovers in the last minutes".into())
        } else {
            Ok(())
        }
    });
    let message = match permitted {
        Err(why) => format!("{finding}; no takeover yet, because {why}"),
        Ok(()) => {
            let fence =
                if evidence.gossip_is_sound { "gossip confirms our name" } else { "the address is ours" };
            let step = Step::repair(
                Action::TakeOver(evidence.claim()),
                Reason::NameReserved,
                format!("{finding}; {fence}"),
            );
            found.steps.push(step);
            mend(evidence, drift, Reason::NameReserved, found);
            finding
        }
    };
    found.conditions.push(Condition::new(Reason::NameReserved, message));
}

fn restore(cx: &mut Context, evidence: &Evidence, drift: &Drift, found: &mut Findings) {
    let finding = match &evidence.entry.node {
        None => "the catalog lacks this node".into(),
        Some(_) if evidence.entry.shows(evidence.agent) => "the catalog lacks this node's serfHealth".into(),
        Some(node) => format!("the catalog has {}", describe(&node.name, &node.id, &node.address)),
    };
    let message = match evidence.fence(None) {
        Err(why) => format!("{finding}; it is not mended, because {why}"),
        Ok(()) => {
            if cx.policy.allows(Remedy::Catalog) {
                found.steps.push(Step::repair(
                    Action::RestoreNode(evidence.claim()),
                    Reason::CatalogDrift,
                    &finding,
                ));
                mend(evidence, drift, Reason::CatalogDrift, found);
            }
            finding
        }
    };
    found.conditions.push(Condition::new(Reason::CatalogDrift, message));
}

/// The node's own checks sort first, so a node in maintenance is never back without it.
fn mend(evidence: &Evidence, drift: &Drift, reason: Reason, found: &mut Findings) {
    let stale = drift.stale.iter().filter(|_| evidence.sources_applied);
    for (id, service) in stale.filter_map(|id| evidence.entry.holdings.services.get_key_value(id)) {
        let action = Action::RemoveFromCatalog {
            id: id.clone(),
            name: service.name.clone(),
            index: service.modify_index,
        };
        found.steps.push(Step::repair(action, reason, "the agent does not hold it"));
    }
    for id in &drift.missing {
        let checks_only = id.is_empty() || drift::has_service(evidence.held, &evidence.entry.holdings, id);
        let why = match checks_only {
            true => "the catalog's checks differ from the agent's",
            false => "the catalog lacks it, or has it wrong",
        };
        found.steps.push(Step::repair(Action::CopyToCatalog { id: id.clone(), checks_only }, reason, why));
    }
}

fn describe_drift(drift: &Drift, evidence: &Evidence) -> String {
    let mut parts = Vec::new();
    if !drift.missing.is_empty() {
        let names = drift.missing.iter().map(|id| if id.is_empty() { "the node's checks" } else { id });
        parts.push(format!("the catalog lacks or has wrong: {}", some_of(names)));
    }
    if !drift.stale.is_empty() {
        let held_back =
            if evidence.sources_applied { "" } else { " (kept until this node's services are all known)" };
        parts.push(format!("only the catalog has: {}{held_back}", some_of(&drift.stale)));
    }
    parts.join("; ")
}
