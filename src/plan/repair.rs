//! Judges each read of catalog and gossip: what is broken, what to do, and when to look again.

pub mod catalog;
pub mod context;
pub mod diagnosis;
mod drift;
mod duplicates;
pub mod gossip;

use std::time::Duration;

use self::catalog::{CatalogRepair, Observation, WantedServices};
use self::context::{Context, Findings};
use self::drift::Drift;
pub use self::drift::has_service;
use self::duplicates::{DuplicateAgent, Evidence};
use self::gossip::Membership;
use super::retries::Retries;
use crate::model::consul::{
    Agent, CatalogNode, ConsulError, ErrorKind, Gossip, Health, Members, Registrations, Result,
};
use crate::model::{Action, Condition, Reason, Step};
use crate::util::clock::{Budget, Moment, jitter, millis, secs, times};

/// A read of the entry costs the servers in proportion to the node's services, so a node that keeps changing
/// reads it no more often than this.
pub const REST_PER_SERVICE: Duration = millis(25);
const READS_AT_ONCE: u32 = 3;
/// Changes within this time collapse into one read.
const BURST: Duration = millis(200);

/// How far Consul has confirmed that this agent is its node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeProof {
    NoAgent,
    NotInCatalog,
    NotInGossip,
    /// Another agent has lately claimed the node's name or ID.
    Contested,
    /// The members' vote on the agent's name may still be open.
    Unconfirmed,
    /// Our token may not probe the agent's gossip.
    CannotProbe,
    Proven,
}

/// One look beyond the agent's own services. Members and gossip are read only if something looks wrong.
pub struct ClusterRead {
    pub began: Moment,
    pub entry: Result<CatalogNode>,
    pub members: Option<Result<Members>>,
    pub gossip: Option<Result<Gossip>>,
}

#[derive(Default)]
pub struct Repair {
    pub membership: Membership,
    catalog_repair: CatalogRepair,
    duplicate: DuplicateAgent,
    retries: Retries,
    /// From the last read of the cluster, if that could read it.
    pub entry: Option<CatalogNode>,
    /// The agent's services that the entry lacked.
    missing: std::collections::BTreeSet<String>,
    /// The catalog has shown this run of the agent, so another address there is another agent's write.
    was_shown: bool,
    /// Another live agent has our name or ID, and ours is the newcomer, so it must write nothing.
    pub must_yield: bool,
    conditions: Vec<Condition>,
    troubled_since: Option<Moment>,
    last_read: Moment,
    /// `None` at rest, when only a change in the catalog leads to a read.
    next_read: Option<Moment>,
    has_read: bool,
    budget: Budget,
}

impl Repair {
    /// A new process knows nothing of the old one's gossip, but a reserved name outlives both.
    pub fn agent_restarted(&mut self) {
        let mut conditions = std::mem::take(&mut self.conditions);
        conditions.retain(|condition| condition.reason == Reason::NameReserved);
        *self = Self { conditions, ..Self::default() };
    }

    pub fn read_due(&self) -> Option<Moment> {
        if self.has_read { self.next_read } else { Some(Moment::ZERO) }
    }

    /// What the agent fails to sync changes nothing in the catalog, and so wakes no blocking read.
    pub fn has_unseen_drift(&self, on_agent: &Registrations) -> bool {
        self.next_read.is_none()
            && self
                .entry
                .as_ref()
                .is_some_and(|entry| !Drift::between(on_agent, &entry.registrations).is_empty())
    }

    /// `None` if our token cannot see the node, since Consul then says that there is none.
    pub fn visible_entry(&self) -> Option<&CatalogNode> {
        self.entry.as_ref().filter(|_| self.membership.members().is_some())
    }

    pub fn catalog_has(&self, id: &str) -> bool {
        let is_listed =
            self.entry.as_ref().is_some_and(|entry| entry.registrations.services.contains_key(id));
        is_listed && !self.missing.contains(id)
    }

    pub fn node_proof(&self, agent: Option<&Agent>) -> NodeProof {
        let Some(agent) = agent else { return NodeProof::NoAgent };
        match self.entry.as_ref().filter(|entry| entry.shows(agent)).map(CatalogNode::serf_health) {
            None => NodeProof::NotInCatalog,
            Some(serf) if serf.is_none_or(|check| check.status == Health::Critical) => NodeProof::NotInGossip,
            _ if self.is_contested() => NodeProof::Contested,
            _ if self.membership.is_sound() => NodeProof::Proven,
            _ if self.membership.cannot_probe() => NodeProof::CannotProbe,
            _ => NodeProof::Unconfirmed,
        }
    }

    pub fn read_soon(&mut self) {
        self.read_by(self.budget.allowed_at().max(self.last_read + BURST));
    }

    pub fn read_despite_budget(&mut self) {
        self.read_by(self.last_read + BURST);
    }

    /// Also ahead of further writes.
    pub fn read_at_once(&mut self) {
        self.read_by(Moment::ZERO);
    }

    /// Whether the budget is spent, and a read will follow by the time that it allows one.
    pub fn is_behind(&self, now: Moment) -> bool {
        self.next_read.is_some_and(|due| due.max(now) <= self.budget.allowed_at())
    }

    pub fn read_by(&mut self, moment: Moment) {
        self.next_read = Some(self.next_read.map_or(moment, |next| next.min(moment)));
    }

    /// Somebody else has lately claimed our name or ID.
    pub fn is_contested(&self) -> bool {
        self.duplicate.is_suspected()
    }

    pub fn is_in_doubt(&self, agent: &Agent, entry: &Result<CatalogNode>) -> bool {
        !self.membership.is_sound()
            || !self.membership.knows_a_server()
            || self.is_contested()
            || !entry.as_ref().is_ok_and(|entry| entry.is_sound(agent))
    }

    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.conditions.iter().cloned().chain(self.membership.conditions()).chain(self.retries.conditions())
    }

    pub fn plan(
        &mut self,
        cx: &mut Context,
        agent: &Agent,
        on_agent: &Registrations,
        sources: &WantedServices,
        read: ClusterRead,
    ) -> Vec<Step> {
        let mut found = Findings::default();
        if let Some(members) = read.members {
            self.membership.saw_members(members, agent, cx.now);
        }
        let gossip_runs = self.membership.probed(read.gossip, read.began);
        let sees_members = self.membership.members().is_some();
        // A token that cannot see the node is told that there is none.
        let known = read.entry.as_ref().ok().filter(|entry| sees_members || entry.node.is_some());
        self.membership.plan(
            cx,
            known.map(|entry| entry.serf_health().map(|check| check.status)),
            &mut found,
        );

        if let Some(entry) = known {
            self.look_for_duplicate(agent, entry, cx.now);
            let seen = Observation {
                agent,
                on_agent,
                entry,
                sources,
                sees_members,
                gossip_runs,
                gossip_is_sound: self.membership.is_sound(),
                duplicate: self.duplicate.in_the_way(),
            };
            let drift = Drift::between(on_agent, &entry.registrations);
            self.missing.clone_from(&drift.missing);
            self.catalog_repair.plan(cx, &seen, drift, &mut found);
        } else {
            // A reserved name stays reported until the catalog says otherwise.
            found
                .conditions
                .extend(self.conditions.iter().filter(|c| c.reason == Reason::NameReserved).cloned());
        }
        if let Err(error) = &read.entry {
            // Membership reports missing servers itself, once they are more than a moment's absence.
            let starting =
                error.kind == ErrorKind::NoServers && sees_members && !self.membership.has_joined();
            found.conditions.extend((!starting).then(|| error.condition()));
        }
        self.judge_duplicate(cx, agent, &mut found);

        let is_sound = (cx.persisted.was_ready || cx.policy.observe) && !self.is_in_doubt(agent, &read.entry);
        let at_rest = is_sound && found.is_empty();
        // A read that did not wait for the budget must not make later ones wait longer.
        if !is_sound {
            self.budget = Budget::default();
        } else if cx.now >= self.budget.allowed_at() {
            self.budget.spend(times(REST_PER_SERVICE, on_agent.services.len()), READS_AT_ONCE, cx.now);
        }
        self.entry = read.entry.ok();
        self.conditions = std::mem::take(&mut found.conditions);
        let steps = self.admit(std::mem::take(&mut found.steps), cx.now);
        self.schedule(cx, at_rest, found);
        steps
    }

    fn admit(&mut self, steps: Vec<Step>, now: Moment) -> Vec<Step> {
        let precondition = steps.iter().find(|step| step.action.is_precondition()).cloned();
        let mut admitted = self.retries.admit(steps, now);
        if precondition.is_some_and(|step| !admitted.contains(&step)) {
            admitted.retain(|step| matches!(step.action, Action::Join(_)));
        }
        admitted
    }

    fn look_for_duplicate(&mut self, agent: &Agent, entry: &CatalogNode, now: Moment) {
        let alive = entry.serf_health().is_some_and(|check| check.status == Health::Passing);
        let elsewhere = entry.node.as_ref().filter(|_| alive && !entry.shows(agent));
        let elsewhere = elsewhere.map(|node| duplicates::describe(&node.name, &node.id, &node.address));
        let in_gossip = if self.membership.is_shut_down() && alive {
            Some(
                elsewhere
                    .clone()
                    .unwrap_or_else(|| "the agent that the servers' gossip has under this name".into()),
            )
        } else {
            self.membership.members().and_then(|members| duplicates::among(members, agent, entry))
        };

        // Gossip hides a member that has our ID, or our name and ID both. Only the catalog shows it.
        let id_holder =
            entry.id_holder.as_ref().map(|node| duplicates::describe(&node.name, &node.id, &node.address));
        let overwriter = elsewhere.filter(|_| self.was_shown && self.membership.is_sound());
        let all_evidence = [
            (in_gossip, Evidence::Member),
            (id_holder, Evidence::HoldsOurId),
            (overwriter, Evidence::Overwrites),
        ];
        match all_evidence.into_iter().find_map(|(duplicate, evidence)| Some((duplicate?, evidence))) {
            Some((duplicate, evidence)) => self.duplicate.seen(duplicate, evidence, now),
            None if self
                .entry
                .as_ref()
                .is_some_and(|earlier| duplicates::was_remade(earlier, entry, agent)) =>
            {
                self.duplicate.saw_entry_remade(now)
            }
            None => self.duplicate.not_seen(now),
        }
        self.was_shown |= entry.shows(agent);
    }

    fn judge_duplicate(&mut self, cx: &Context, agent: &Agent, found: &mut Findings) {
        found.look_again(self.duplicate.next_look(cx.now), cx.now);
        self.must_yield = false;
        let Some(duplicate) = self.duplicate.confirmed() else { return };
        // The owner is the one that gossip kept, and that was Ready first.
        self.must_yield = self.membership.is_shut_down() || !cx.persisted.was_ready;
        let us = duplicates::describe(&agent.name, &agent.id, &agent.address);
        let role =
            if self.must_yield { "is the newcomer, and writes nothing" } else { "was first, and carries on" };
        let message =
            format!("two live agents claim one node: this one, {us}, and {duplicate}; this one {role}");
        if self.must_yield {
            found.conditions.retain(|condition| !condition.clears_ready);
            // A join is the only way to learn that a duplicate with our ID has gone.
            found.steps.retain(|step| matches!(step.action, Action::Join(_)));
        }
        found.conditions.push(Condition {
            clears_ready: self.must_yield,
            ..Condition::new(Reason::DuplicateNode, message)
        });
    }

    /// The cluster is read often while a fault is new, and less often as the fault lasts.
    fn schedule(&mut self, cx: &mut Context, at_rest: bool, mut found: Findings) {
        (self.has_read, self.last_read) = (true, cx.now);
        self.troubled_since = (!at_rest).then(|| self.troubled_since.unwrap_or(cx.now));
        if let Some(since) = self.troubled_since {
            // While the catalog can be read, its changes wake us as well.
            let (shortest, longest) =
                if self.entry.is_some() { (secs(2), secs(30)) } else { (millis(500), secs(5)) };
            let pause = jitter(((cx.now - since) / 10).clamp(shortest, longest), cx.rng);
            found.look_again(Some(cx.now + pause), cx.now);
        }
        self.next_read = found.next_look;
    }

    pub fn record(
        &mut self,
        action: &Action,
        error: Option<&ConsulError>,
        now: Moment,
        rng: &mut fastrand::Rng,
    ) {
        match action {
            Action::Join(_) => self.membership.joined(error, &mut self.duplicate, now),
            // The entry has moved, so the next plan will be another one.
            _ if error.is_some_and(|error| error.kind == ErrorKind::Conflict) => {}
            _ => self.retries.record(action, error, now, rng),
        }
    }
}
