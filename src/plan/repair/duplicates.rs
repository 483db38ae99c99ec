//! Tells a second live agent with our name or ID from a predecessor that only looks alive.

use std::time::Duration;

use crate::model::consul::{Agent, CatalogNode, Check, Health, Member, host_and_port};
use crate::util::clock::{Moment, secs};
use crate::util::text::excerpt;

/// A crashed predecessor looks alive for about 15 s.
const CONFIRMED_AFTER: Duration = secs(60);
/// Two claimants take turns in the catalog, at the pace of their syncs: up to two minutes.
const FORGOTTEN_AFTER: Duration = secs(180);

pub fn describe(name: &str, id: &str, address: &str) -> String {
    format!("{} (ID {}) at {}", excerpt(name, 253), excerpt(id, 36), excerpt(address, 64))
}

/// A live member under another name or spelling that holds our name, our ID, or the ID in our entry.
pub fn among(members: &[Member], agent: &Agent, entry: &CatalogNode) -> Option<String> {
    let entry_id = entry.node.as_ref().map(|node| &node.id).filter(|id| !id.is_empty());
    members
        .iter()
        .filter(|member| member.alive && member.name != agent.name)
        .find(|m| m.name.eq_ignore_ascii_case(&agent.name) || m.id == agent.id || Some(&m.id) == entry_id)
        .map(|member| describe(&member.name, &member.id, &host_and_port(&member.address, member.port)))
}

/// Whether our entry has been deleted between two reads, as it is by a rename there and back.
pub fn was_remade(earlier: &CatalogNode, entry: &CatalogNode, agent: &Agent) -> bool {
    let passes = |check: &&Check| check.status == Health::Passing;
    let Some(was) = earlier.serf_health().filter(passes).filter(|_| earlier.shows(agent)) else {
        return false;
    };
    entry.serf_health().is_none_or(|is| passes(&is) && is.modify_index != was.modify_index)
}

/// How a duplicate agent shows itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// In gossip, for as long as it lives.
    Member,
    /// Now and then, as the node that has our ID. Writing our entry would delete its own.
    HoldsOurId,
    /// Now and then, by writing its address into our entry.
    Overwrites,
}

struct Sightings {
    duplicate: String,
    first: Moment,
    last: Moment,
    evidence: Evidence,
}

#[derive(Default)]
pub struct DuplicateAgent(Option<Sightings>);

impl DuplicateAgent {
    pub fn seen(&mut self, duplicate: String, evidence: Evidence, now: Moment) {
        let first =
            self.0.as_ref().filter(|seen| now < seen.last + FORGOTTEN_AFTER).map_or(now, |seen| seen.first);
        self.0 = Some(Sightings { duplicate, first, last: now, evidence });
    }

    /// A duplicate in gossip is gone once it is not seen. The other kinds show only now and then, so they count for longer.
    pub fn not_seen(&mut self, now: Moment) {
        self.0.take_if(|seen| seen.evidence == Evidence::Member || now >= seen.last + FORGOTTEN_AFTER);
    }

    /// The leader's round can give our entry to the holder of our ID and take it back, too fast for any read.
    pub fn saw_entry_remade(&mut self, now: Moment) {
        self.not_seen(now);
        if let Some(seen) = self.0.as_mut().filter(|seen| seen.evidence == Evidence::HoldsOurId) {
            seen.last = now;
        }
    }

    /// A claimant that a repair of our entry could harm.
    pub fn in_the_way(&self) -> Option<&str> {
        self.0
            .as_ref()
            .filter(|seen| seen.evidence != Evidence::Overwrites)
            .map(|seen| seen.duplicate.as_str())
    }

    pub fn is_suspected(&self) -> bool {
        self.0.is_some()
    }

    pub fn confirmed(&self) -> Option<&str> {
        self.0
            .as_ref()
            .filter(|seen| seen.last >= seen.first + CONFIRMED_AFTER)
            .map(|seen| seen.duplicate.as_str())
    }

    /// When another look could confirm or end the suspicion.
    pub fn next_look(&self, now: Moment) -> Option<Moment> {
        let seen = self.0.as_ref()?;
        [seen.first + CONFIRMED_AFTER, seen.last + FORGOTTEN_AFTER].into_iter().find(|moment| *moment > now)
    }
}
