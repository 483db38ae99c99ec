//! Judges each survey of catalog and gossip: what is broken, what to do, and when to look again.

pub mod catalog;
pub mod context;
pub mod diagnosis;
mod drift;
mod duplicates;
mod gossip;

use self::catalog::{EntryRepair, Evidence, Sources};
use self::context::{Context, Findings};
use self::drift::Drift;
use self::duplicates::{Rival, Sign};
use self::gossip::Membership;
use super::retries::Retries;
use crate::model::consul::{Agent, Entry, Fault, FaultKind, Gossip, Health, Holdings, Members};
use crate::model::{Action, Condition, Reason, Step};
use crate::util::clock::{Moment, jitter, millis, secs};

/// One look beyond the agent's own services. Members and gossip are asked only where there is doubt.
pub struct Survey {
    pub began: Moment,
    pub entry: Result<Entry, Fault>,
    pub members: Option<Result<Members, Fault>>,
    pub gossip: Option<Result<Gossip, Fault>>,
}

#[derive(Default)]
pub struct Repair {
    pub membership: Membership,
    entry_repair: EntryRepair,
    rival: Rival,
    retries: Retries,
    /// From the last survey, if that could read it.
    pub entry: Option<Entry>,
    /// Services that it lacked.
    pub missing: std::collections::BTreeSet<String>,
    /// The catalog has shown this run of the agent, so another address there is news.
    was_shown: bool,
    /// Of two claimants, we are the one that must yield.
    pub is_refused: bool,
    conditions: Vec<Condition>,
    unsettled_since: Option<Moment>,
    last_survey: Moment,
    /// `None` at rest, when only a change in the catalog leads to a survey.
    next_survey: Option<Moment>,
    surveyed: bool,
}

impl Repair {
    /// A new process knows nothing of the old one's gossip, but a reserved name outlives both.
    pub fn agent_restarted(&mut self) {
        let mut conditions = std::mem::take(&mut self.conditions);
        conditions.retain(|condition| condition.reason == Reason::NameReserved);
        *self = Self { conditions, ..Self::default() };
    }

    pub fn survey_due(&self) -> Option<Moment> {
        if self.surveyed { self.next_survey } else { Some(Moment::ZERO) }
    }

    /// What the agent fails to sync changes nothing in the catalog, and so wakes no blocking read.
    pub fn has_unseen_drift(&self, held: &Holdings) -> bool {
        self.next_survey.is_none()
            && self.entry.as_ref().is_some_and(|entry| !Drift::between(held, &entry.holdings).is_empty())
    }

    /// Bursts of changes collapse into one survey.
    pub fn survey_soon(&mut self) {
        let soonest = self.last_survey + millis(200);
        self.next_survey = Some(self.next_survey.map_or(soonest, |next| next.min(soonest)));
    }

    /// Somebody else has lately claimed our name or ID.
    pub fn is_contested(&self) -> bool {
        self.rival.is_suspected()
    }

    pub fn is_in_doubt(&self, agent: &Agent, entry: &Result<Entry, Fault>) -> bool {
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
        held: &Holdings,
        sources: &Sources,
        survey: Survey,
    ) -> Vec<Step> {
        let mut found = Findings::default();
        if let Some(members) = survey.members {
            let entry_id =
                survey.entry.as_ref().ok().and_then(|entry| entry.node.as_ref()).map(|node| &*node.id);
            self.membership.saw_members(members, agent, entry_id, cx.now);
        }
        let gossip_runs = self.membership.probed(survey.gossip, survey.began);
        let sees_members = self.membership.members().is_some();
        // A token that cannot see the node is told that there is none.
        let known = survey.entry.as_ref().ok().filter(|entry| sees_members || entry.node.is_some());
        self.membership.plan(
            cx,
            known.map(|entry| entry.serf_health().map(|check| check.status)),
            &mut found,
        );

        if let Some(entry) = known {
            self.look_for_rival(agent, entry, cx.now);
            let evidence = Evidence {
                agent,
                held,
                entry,
                sources,
                sees_members,
                gossip_runs,
                gossip_is_sound: self.membership.is_sound(),
                rival: self.rival.in_the_way(),
            };
            let drift = Drift::between(held, &entry.holdings);
            self.missing.clone_from(&drift.missing);
            self.entry_repair.plan(cx, &evidence, drift, &mut found);
        } else {
            // Unknown is not mended: a reserved name stays reported until the catalog says otherwise.
            found
                .conditions
                .extend(self.conditions.iter().filter(|c| c.reason == Reason::NameReserved).cloned());
        }
        if let Err(fault) = &survey.entry {
            // Membership reports missing servers itself, once they are more than a moment's absence.
            let starting =
                fault.kind == FaultKind::NoServers && sees_members && !self.membership.has_joined();
            found.conditions.extend((!starting).then(|| fault.condition()));
        }
        self.judge_rival(cx, agent, &mut found);

        let settled = (cx.memory.proven || cx.policy.observe)
            && found.is_empty()
            && !self.is_in_doubt(agent, &survey.entry);
        self.entry = survey.entry.ok();
        self.conditions = std::mem::take(&mut found.conditions);
        let steps = self.admit(std::mem::take(&mut found.steps), cx.now);
        self.schedule(cx, settled, found);
        steps
    }

    fn admit(&mut self, steps: Vec<Step>, now: Moment) -> Vec<Step> {
        let precondition = steps.iter().find(|step| step.action.is_precondition()).cloned();
        let mut admitted = self.retries.admit(steps, now);
        if precondition.is_some_and(|step| !admitted.contains(&step)) {
            admitted.retain(|step| matches!(step.action, Action::Join { .. }));
        }
        admitted
    }

    fn look_for_rival(&mut self, agent: &Agent, entry: &Entry, now: Moment) {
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
        let signs =
            [(in_gossip, Sign::Member), (id_holder, Sign::HoldsOurId), (overwriter, Sign::Overwrites)];
        match signs.into_iter().find_map(|(rival, sign)| Some((rival?, sign))) {
            Some((rival, sign)) => self.rival.seen(rival, sign, now),
            None => self.rival.not_seen(now),
        }
        self.was_shown |= entry.shows(agent);
    }

    fn judge_rival(&mut self, cx: &Context, agent: &Agent, found: &mut Findings) {
        found.look_again(self.rival.next_look(cx.now), cx.now);
        self.is_refused = false;
        let Some(rival) = self.rival.confirmed() else { return };
        // The owner is the one that gossip kept, and that was Ready first.
        self.is_refused = self.membership.is_shut_down() || !cx.memory.proven;
        let us = duplicates::describe(&agent.name, &agent.id, &agent.address);
        let role =
            if self.is_refused { "is the newcomer, and writes nothing" } else { "was first, and carries on" };
        let message = format!("two live agents claim one node: this one, {us}, and {rival}; this one {role}");
        if self.is_refused {
            found.conditions.retain(|condition| !condition.clears_ready);
            // A join is the only way to learn that a rival with our ID has gone.
            found.steps.retain(|step| matches!(step.action, Action::Join { .. }));
        }
        found.conditions.push(Condition {
            clears_ready: self.is_refused,
            ..Condition::new(Reason::DuplicateNode, message)
        });
    }

    /// Trouble is looked at often while it is new, and less as it lasts.
    fn schedule(&mut self, cx: &mut Context, settled: bool, mut found: Findings) {
        (self.surveyed, self.last_survey) = (true, cx.now);
        self.unsettled_since = (!settled).then(|| self.unsettled_since.unwrap_or(cx.now));
        if let Some(since) = self.unsettled_since {
            // While the catalog can be read, its changes wake us as well.
            let (shortest, longest) =
                if self.entry.is_some() { (secs(2), secs(30)) } else { (millis(500), secs(5)) };
            let pause = jitter(((cx.now - since) / 10).clamp(shortest, longest), cx.rng);
            found.look_again(Some(cx.now + pause), cx.now);
        }
        self.next_survey = found.next_look;
    }

    pub fn record(&mut self, action: &Action, fault: Option<&Fault>, now: Moment, rng: &mut fastrand::Rng) {
        match action {
            Action::Join { .. } => self.membership.joined(fault, &mut self.rival, now),
            // The entry has moved, so the next plan will be another one.
            _ if fault.is_some_and(|fault| fault.kind == FaultKind::Conflict) => {}
            _ => self.retries.record(action, fault, now, rng),
        }
    }
}
