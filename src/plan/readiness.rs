//! What a new client pod must show before it first turns Ready.

use std::collections::BTreeSet;

use super::repair::Repair;
use super::services::OptionalSources;
use super::services::source::SourcePlan;
use crate::model::consul::{Agent, Health};
use crate::model::{Condition, Reason, Wanted};
use crate::util::clock::Moment;

#[derive(Default)]
pub struct FirstReady {
    /// The end of `--ready-timeout`.
    pub deadline: Moment,
    /// With `--observe` nothing is registered, so no service is waited for.
    pub observe: bool,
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
        let in_catalog = |w: &Wanted| {
            !w.awaited
                || self.refused.contains(&w.id)
                || entry.registrations.services.contains_key(&w.id) && !repair.missing.contains(&w.id)
        };
        if entry.serf_health().is_none_or(|check| check.status == Health::Critical) {
            Some("the servers to see the agent in gossip")
        } else if repair.is_contested() {
            Some("another claimant of this node's name or ID to go")
        } else if !(membership.is_sound() || membership.cannot_probe() && out_of_time) {
            Some("gossip to confirm the node's name")
        } else if (plan.lacks_permission || self.all_forbidden) && optional.mesh.is_none() {
            // This stops a bad rollout at its first node. With a mesh it would do harm: see `gives_up`.
            Some("a missing permission")
        } else if out_of_time || self.observe {
            None
        } else if !plan.complete {
            Some(optional.awaited().unwrap_or("the list of this node's pods"))
        } else if !self.applied || !plan.wanted.iter().all(in_catalog) {
            Some("this node's services to reach the catalog")
        } else {
            None
        }
    }

    /// The mesh's controller serves only Ready clients. So with a mesh, if our own token or trust keeps us from
    /// getting any proof, the pod turns Ready without proof at the deadline.
    pub fn gives_up(&self, conditions: &[Condition], optional: &OptionalSources, now: Moment) -> bool {
        let is_ours =
            |c: &Condition| matches!(c.reason, Reason::Forbidden | Reason::LoginFailed | Reason::TlsError);
        optional.mesh.is_some() && !self.observe && now >= self.deadline && conditions.iter().any(is_ours)
    }
}
