//! A small model of agents, gossip and the catalog, for one node name. Its rules and timers are those
//! that the tests against real Consul show.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::model::consul::{
    Agent, CatalogNode, Check, Claim, Health, Node, Registrations, SERF_HEALTH, SerfHealth, Service,
};
use crate::util::clock::{Moment, millis, secs};

pub const NAME: &str = "node";

pub struct Process {
    pub agent: Agent,
    pub on_agent: Registrations,
    joins_at: Option<Moment>,
    /// Set when it has met its name at another address.
    loses_vote_at: Option<Moment>,
    syncs_at: Moment,
    /// Services that it has failed to delete from the catalog. Registering one panics.
    pub tombstones: BTreeSet<String>,
}

impl Process {
    pub fn start(id: &str, address: &str, on_agent: Registrations, now: Moment, rng: &mut Rng) -> Self {
        let agent = Agent {
            id: id.into(),
            name: NAME.into(),
            address: address.into(),
            members: 1,
            ..Agent::default()
        };
        let joins_at = now + millis(rng.u64(..2000));
        Self {
            agent,
            on_agent,
            joins_at: Some(joins_at),
            loses_vote_at: None,
            tombstones: BTreeSet::new(),
            syncs_at: joins_at + millis(rng.u64(..3000)),
        }
    }

    pub fn gossips(&self, now: Moment) -> bool {
        self.loses_vote_at.is_none_or(|at| now < at)
    }
}

/// What the other members believe of the name.
#[derive(Clone, Debug, PartialEq)]
enum Belief {
    Nobody,
    Alive { id: String, address: String, fails_at: Option<Moment> },
    Failed { address: String, since: Moment },
}

pub struct Cluster {
    pub ours: Option<Process>,
    /// Another agent with our name, which is not the sidecar's.
    pub duplicate: Option<Process>,
    pub has_leader: bool,
    pub catalog: CatalogNode,
    belief: Belief,
    reconciles_at: Moment,
    pub index: u64,
}

impl Cluster {
    pub fn new() -> Self {
        let (catalog, reconciles_at) = (CatalogNode::default(), Moment::ZERO);
        Self {
            ours: None,
            duplicate: None,
            has_leader: true,
            catalog,
            belief: Belief::Nobody,
            reconciles_at,
            index: 1,
        }
    }

    pub fn name_is_free(&self, now: Moment) -> bool {
        match self.belief {
            Belief::Nobody => true,
            Belief::Alive { .. } => false,
            Belief::Failed { since, .. } => now >= since + secs(30),
        }
    }

    pub fn gossip_has(&self, agent: &Agent) -> bool {
        matches!(&self.belief, Belief::Alive { address, .. } if *address == agent.address)
    }

    pub fn advance(&mut self, now: Moment, rng: &mut Rng) {
        let before = self.belief.clone();
        let mut processes = [self.duplicate.take(), self.ours.take()];
        for process in processes.iter_mut().flatten() {
            if process.joins_at.take_if(|at| *at <= now).is_some() {
                self.join(process, now);
            }
            if process.agent.members > 1 && now >= process.syncs_at {
                let synced = self.sync(process, &[]);
                process.syncs_at = now + secs(if synced { rng.u64(60..120) } else { rng.u64(15..30) });
            }
        }
        if let Belief::Alive { address, fails_at, .. } = &mut self.belief {
            if processes
                .iter()
                .flatten()
                .any(|p| p.agent.address == *address && p.agent.members > 1 && p.gossips(now))
            {
                *fails_at = None;
            } else if *fails_at.get_or_insert(now + secs(rng.u64(6..15))) <= now {
                self.belief = Belief::Failed { address: address.clone(), since: now };
            }
        }
        [self.duplicate, self.ours] = processes;
        if std::mem::discriminant(&before) != std::mem::discriminant(&self.belief)
            || now >= self.reconciles_at
        {
            self.reconcile(now);
        }
    }

    /// The agent's sync, after which the services in `keep` are written back. Returns whether it worked.
    pub fn sync(&mut self, process: &mut Process, keep: &[String]) -> bool {
        if !(self.has_leader && self.admit(&process.agent)) {
            let unknown = self
                .catalog
                .registrations
                .services
                .keys()
                .filter(|id| !process.on_agent.services.contains_key(*id));
            process.tombstones.extend(unknown.cloned());
            return false;
        }
        process.tombstones.clear();
        self.catalog.registrations.services.retain(|id, _| keep.contains(id));
        self.catalog.registrations.checks.retain(|id, _| id == SERF_HEALTH);
        process.on_agent.services.keys().for_each(|id| self.copy(&process.on_agent, id));
        true
    }

    pub fn join(&mut self, process: &mut Process, now: Moment) {
        process.agent.members = 2;
        let Agent { id, address, .. } = process.agent.clone();
        match &self.belief {
            _ if !process.gossips(now) => {}
            Belief::Alive { address: other, .. } if *other != address => {
                process.loses_vote_at.get_or_insert(now + millis(3200));
            }
            Belief::Failed { address: other, .. } if *other != address && !self.name_is_free(now) => {}
            _ => {
                self.belief = Belief::Alive { id, address, fails_at: None };
                self.reconcile(now);
            }
        }
    }

    /// A leave is only gossip. With no leader to see it, the entry stays.
    pub fn leave(&mut self, process: &Process, now: Moment) {
        if process.gossips(now) && self.gossip_has(&process.agent) {
            self.belief = Belief::Nobody;
            self.reconcile(now);
        }
    }

    /// The leader compares address and `serfHealth`, and never the ID.
    pub fn reconcile(&mut self, now: Moment) {
        if !self.has_leader {
            return;
        }
        self.reconciles_at = now + secs(60);
        match self.belief.clone() {
            Belief::Nobody => self.delete_node(),
            Belief::Failed { .. } if self.catalog.node.is_some() => self.set_serf_health(Health::Critical),
            Belief::Failed { .. } => {}
            Belief::Alive { id, address, .. } => {
                let at_address = self.catalog.node.as_ref().is_some_and(|node| node.address == address);
                let content = at_address && self.serf_health() == Some(Health::Passing);
                if !content && self.admit(&Agent { id, address, ..Agent::default() }) {
                    self.set_serf_health(Health::Passing);
                }
            }
        }
    }

    fn serf_health(&self) -> Option<Health> {
        self.catalog.serf_health().map(|check| check.status)
    }

    fn next_index(&mut self) -> u64 {
        self.index += 1;
        self.index
    }

    fn set_serf_health(&mut self, status: Health) {
        if self.serf_health() != Some(status) {
            let check =
                Check { id: SERF_HEALTH.into(), status, modify_index: self.next_index(), ..Check::default() };
            self.catalog.registrations.checks.insert(SERF_HEALTH.into(), check);
        }
    }

    /// Writes the node, unless its name is reserved.
    pub fn admit(&mut self, agent: &Agent) -> bool {
        if self.catalog.node.as_ref().is_some_and(|node| node.id != agent.id)
            && self.serf_health() == Some(Health::Passing)
        {
            return false;
        }
        if !self.catalog.shows(agent) {
            let (id, address, modify_index) = (agent.id.clone(), agent.address.clone(), self.next_index());
            self.catalog.node =
                Some(Node { id, name: NAME.into(), address, modify_index, ..Node::default() });
        }
        true
    }

    /// Makes the catalog's copy of one service equal to `held`'s, which may lack it.
    pub fn copy(&mut self, on_agent: &Registrations, id: &str) {
        let modify_index = self.next_index();
        let catalog = &mut self.catalog.registrations;
        catalog.remove(id);
        if let Some(service) = on_agent.services.get(id) {
            catalog.services.insert(id.into(), Service { modify_index, ..service.clone() });
            catalog.checks.extend(
                on_agent
                    .checks
                    .iter()
                    .filter(|(_, c)| c.service_id == id)
                    .map(|(k, c)| (k.clone(), c.clone())),
            );
        }
    }

    pub fn delete_node(&mut self) {
        if std::mem::take(&mut self.catalog).node.is_some() {
            self.next_index();
        }
    }

    /// The transaction. Returns whether its comparisons held.
    pub fn claim(&mut self, agent: &Agent, claim: Claim) -> bool {
        let serf_index = self.catalog.serf_health().map(|check| check.modify_index);
        let unchanged = self.catalog.node.as_ref().map_or(0, |node| node.modify_index) == claim.node_index;
        match claim.serf_health {
            SerfHealth::Keep => return unchanged && self.admit(agent),
            SerfHealth::Create if unchanged && serf_index.is_none() => {}
            SerfHealth::Replace(index) if unchanged && serf_index == Some(index) => {}
            _ => return false,
        }
        self.catalog.registrations.checks.remove(SERF_HEALTH);
        self.admit(agent);
        self.set_serf_health(Health::Passing);
        true
    }
}
