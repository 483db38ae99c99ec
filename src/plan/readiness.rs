//! What a new client pod must show before it first turns Ready.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::brake::{served_name_of, served_names};
use super::repair::Repair;
use super::services::journaled::JournalView;
use super::services::source::SourcePlan;
use super::services::{OptionalSources, mesh};
use crate::model::consul::{Agent, Health};
use crate::model::{Condition, Reason, Severity, Wanted};
use crate::util::clock::Moment;

#[derive(Default)]
pub struct FirstReady {
    /// The end of `--ready-timeout`.
    pub deadline: Moment,
    /// With `--observe` nothing is registered, so no service is waited for.
    pub observe: bool,
    pub accept_loss: bool,
    /// Every source is known, and has no step left but those that Consul refuses.
    pub applied: bool,
    /// The services of those steps.
    pub refused: BTreeSet<String>,
    /// Consul forbids every annotated pod's registration, so the fault is the token's and not one pod's.
    pub all_forbidden: bool,
}

impl FirstReady {
    /// What is still missing, as words that follow "waiting for".
    pub fn awaited(
        &self,
        agent: Option<&Agent>,
        repair: &Repair,
        plan: &SourcePlan,
        optional: &OptionalSources,
        now: Moment,
    ) -> Option<&'static str> {
        let Some(agent) = agent else { return Some("the agent") };
        let Some(entry) = repair.entry.as_ref().filter(|entry| entry.shows(agent)) else {
            return Some("the catalog to show this agent's ID and address");
        };
        let (membership, out_of_time) = (&repair.membership, now >= self.deadline);
        let in_catalog = |wanted: &Wanted| self.is_in_catalog(wanted, repair);
        if entry.serf_health().is_none_or(|check| check.status == Health::Critical) {
            Some("the servers to see the agent in gossip")
        } else if repair.is_contested() {
            Some("another claimant of this node's name or ID to go")
        } else if !(membership.is_sound() || membership.cannot_probe() && out_of_time) {
            Some("gossip to confirm the node's name")
        } else if plan.lacks_permission || self.all_forbidden {
            Some("a missing permission")
        } else if self.observe || self.accept_loss && out_of_time {
            None
        } else if !plan.knows_all_wanted {
            Some(optional.awaited().unwrap_or("the list of this node's pods"))
        } else if !plan.wanted.iter().all(in_catalog) || !self.applied && !out_of_time {
            Some("this node's services to reach the catalog")
        } else {
            None
        }
    }

    fn is_in_catalog(&self, wanted: &Wanted, repair: &Repair) -> bool {
        let listed =
            repair.entry.as_ref().is_some_and(|entry| entry.registrations.services.contains_key(&wanted.id));
        !wanted.awaited || self.refused.contains(&wanted.id) || listed && !repair.missing.contains(&wanted.id)
    }

    /// The mesh's controller serves only Ready clients. So if a fault of our own access outlasts the deadline, the
    /// pod turns Ready for it, provided that the journal shows nothing missing that only we can bring back.
    pub fn yields_to_controller(
        &self,
        conditions: &[Condition],
        repair: &Repair,
        plan: &SourcePlan,
        optional: &OptionalSources,
        now: Moment,
    ) -> bool {
        let is_ours =
            |c: &Condition| matches!(c.reason, Reason::Forbidden | Reason::LoginFailed | Reason::TlsError);
        if optional.mesh.is_none() || self.observe || now < self.deadline || !conditions.iter().any(is_ours) {
            return false;
        }
        let (back, missing): (Vec<_>, Vec<_>) =
            plan.wanted.iter().partition(|one| self.is_in_catalog(one, repair));
        let back: BTreeSet<_> = back.into_iter().map(served_name_of).collect();
        let lacks_nothing = |journal: &Arc<JournalView>| {
            journal.complete
                && journal.to_restore.is_empty()
                && served_names(&journal.served).all(|name| back.contains(name))
                && missing.iter().all(|one| one.source == mesh::SOURCE)
        };
        self.accept_loss || optional.journal.as_ref().is_some_and(lacks_nothing)
    }

    /// The condition of a pod that still waits. Past the deadline, its services may have been missing for as long.
    pub fn condition(&self, awaited: &str, now: Moment) -> Condition {
        let condition = Condition::new(Reason::Starting, format!("waiting for {awaited}"));
        let hint =
            "Mend the other conditions of this node. To roll on without its services, set --accept-loss.";
        if now < self.deadline || self.observe {
            condition
        } else {
            condition.rated(Severity::Critical).next(hint)
        }
    }
}
