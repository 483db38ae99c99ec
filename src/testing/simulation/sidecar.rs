//! The real planner in the modelled world. Time passes, and faults happen, between any two calls.

use std::collections::BTreeMap;

use super::cluster::{NAME, Process};
use super::promises;
use super::world::{Visibility, World};
use crate::model::consul::{
    Agent, CatalogNode, ConsulError, ErrorKind, Gossip, Member, Members, READ_CATALOG, Registrations,
};
use crate::model::kubernetes::Pods;
use crate::model::{Action, Condition, PersistedState, Step};
use crate::plan::{ClusterRead, Planner, Policy};
use crate::util::clock::{Moment, millis, secs};

fn simulated(kind: ErrorKind) -> ConsulError {
    ConsulError::new(kind, READ_CATALOG, "simulated")
}

pub struct Sidecar {
    planner: Planner,
    pods: Pods,
    /// The world's counters, as of when we last noticed them change.
    agent_run: u64,
    run: u64,
    client_pod: u64,
    catalog_index: u64,
    restarted_at: Option<Moment>,
    /// Writes that took effect, by name.
    pub writes: BTreeMap<&'static str, u64>,
    /// Takes the gossip probe out of the fence.
    trusts_gossip: bool,
}

impl Sidecar {
    pub fn new(world: &mut World, trusts_gossip: bool) -> Self {
        Self {
            planner: Self::planner(world, PersistedState::default()),
            pods: Pods::default(),
            agent_run: 0,
            run: 0,
            client_pod: 0,
            catalog_index: 0,
            restarted_at: None,
            writes: BTreeMap::new(),
            trusts_gossip,
        }
    }

    fn planner(world: &mut World, persisted: PersistedState) -> Planner {
        Planner::new(
            Policy { ready_timeout: secs(60), ..Policy::default() },
            persisted,
            world.now,
            world.rng.fork(),
        )
    }

    pub fn conditions(&self, world: &World) -> Vec<Condition> {
        self.planner.conditions(&self.pods, world.now)
    }

    /// `Err` is a broken promise.
    pub fn step(&mut self, world: &mut World) -> Result<(), String> {
        if std::mem::replace(&mut self.client_pod, world.client_pods) != world.client_pods {
            (self.planner, self.restarted_at) = (Self::planner(world, PersistedState::default()), None);
        }
        if world.cluster.ours.as_ref().is_some_and(|ours| ours.gossips(world.now + secs(60))) {
            self.restarted_at = None;
        }
        if std::mem::replace(&mut self.run, world.sidecar_runs) != world.sidecar_runs {
            (self.planner, self.pods) =
                (Self::planner(world, self.planner.persisted().clone()), Pods::default());
        }
        if std::mem::replace(&mut self.agent_run, world.agent_runs) != world.agent_runs {
            self.planner.agent_restarted();
        }
        // Now and then a blocking read misses a change, until its wait is over.
        if self.catalog_index != world.cluster.index && !world.one_in(2) {
            self.catalog_index = world.cluster.index;
            self.planner.catalog_changed();
        }
        self.pass(world).unwrap_or(Ok(()))
    }

    /// The order of `Reconciler::pass`. `None` if the agent or the sidecar died on the way.
    fn pass(&mut self, world: &mut World) -> Option<Result<(), String>> {
        let agent = self.reach(world)?.agent.clone();
        self.planner.saw_agent(&agent, &self.pods, world.now);
        let on_agent = self.reach(world)?.on_agent.clone();
        let on_agent = as_seen(on_agent, world.visibility);
        match world.api_is_up {
            true => self.pods = Pods::listing(world.pods.values().cloned()),
            false => self.pods.watching = false,
        }
        let steps = self.planner.plan_services(&self.pods, &on_agent, world.now);
        let idle = steps.is_empty();
        if let Err(broken) = self.apply(world, &agent, steps)? {
            return Some(Err(broken));
        }
        if !self.planner.read_is_due(if idle { world.now } else { world.now - secs(5) }) {
            return Some(Ok(()));
        }
        let read_cluster = self.read_cluster(world, &agent)?;
        let was_ready_before = self.planner.persisted().was_ready;
        let steps = self.planner.plan_repairs(&agent, &self.pods, &on_agent, read_cluster, world.now);
        if !was_ready_before
            && self.planner.persisted().was_ready
            && !self.trusts_gossip
            && let Err(broken) = promises::on_first_ready(world)
        {
            return Some(Err(broken));
        }
        self.apply(world, &agent, steps)
    }

    fn read_cluster(&mut self, world: &mut World, agent: &Agent) -> Option<ClusterRead> {
        let began = world.now;
        self.reach(world)?;
        let visibility = world.visibility;
        let entry = match visibility {
            _ if !world.cluster.has_leader => Err(simulated(ErrorKind::NoLeader)),
            _ if world.one_in(20) => Err(simulated(ErrorKind::Failed)),
            Visibility::Blind => Ok(CatalogNode::default()),
            visibility => {
                let entry = world.cluster.catalog.clone();
                Ok(CatalogNode { registrations: as_seen(entry.registrations, visibility), ..entry })
            }
        };
        let (needs_members, needs_probe) = self.planner.extra_reads_needed(agent, &entry, began);
        self.reach(world)?;
        let us = Member { name: NAME.into(), id: agent.id.clone(), alive: true, ..Member::default() };
        let server = Member {
            name: "server".into(),
            alive: true,
            server_version: Some("1".into()),
            ..Member::default()
        };
        let all = [us, server]
            .into_iter()
            .take(if world.visibility == Visibility::Blind { 0 } else { agent.members })
            .collect();
        let now = world.now;
        let gossip = if self.reach(world)?.gossips(now) || self.trusts_gossip {
            Gossip::Running
        } else {
            Gossip::ShutDown
        };
        let gossip = if world.one_in(20) { Err(simulated(ErrorKind::TimedOut)) } else { Ok(gossip) };
        let members = needs_members.then_some(Ok(Members { all, filtered: false }));
        Some(ClusterRead { began, entry, members, gossip: needs_probe.then_some(gossip) })
    }

    fn apply(&mut self, world: &mut World, agent: &Agent, steps: Vec<Step>) -> Option<Result<(), String>> {
        for step in steps {
            self.planner.count_attempt(&step, world.now);
            self.reach(world)?;
            let before = promises::Before::take(world);
            let mut result = if world.one_in(30) {
                Err(ErrorKind::Unreachable)
            } else {
                perform(world, agent, &step.action)
            };
            if result.is_ok() {
                *self.writes.entry(step.action.name()).or_default() += 1;
                if let Err(broken) = promises::on_write(&before, world, &step.action, &mut self.restarted_at)
                {
                    return Some(Err(format!("{broken}: {step:?}")));
                }
                // The write happened, and its reply was lost.
                result = if world.one_in(20) { Err(ErrorKind::TimedOut) } else { result };
            }
            self.planner.record(&step, result.err().map(simulated).as_ref(), world.now);
            if result.is_err_and(|kind| kind.is_general() || step.action.is_precondition()) {
                break;
            }
        }
        Some(Ok(()))
    }

    /// Lets time pass, and then finds the agent, if this pass is still going on.
    fn reach<'a>(&self, world: &'a mut World) -> Option<&'a mut Process> {
        let latency = millis(if world.one_in(30) { 1500 } else { 5 });
        world.advance(latency);
        let uninterrupted = (world.agent_runs, world.sidecar_runs) == (self.agent_run, self.run);
        world.cluster.ours.as_mut().filter(|_| uninterrupted)
    }
}

fn as_seen(mut registrations: Registrations, visibility: Visibility) -> Registrations {
    if visibility != Visibility::Full {
        registrations.services.clear();
        registrations.checks.retain(|_, check| check.service_id.is_empty());
        registrations.filtered = visibility == Visibility::Filtered;
    }
    registrations
}

/// What Consul does with an action.
fn perform(world: &mut World, agent: &Agent, action: &Action) -> Result<(), ErrorKind> {
    let (cluster, now) = (&mut world.cluster, world.now);
    let mut ours = cluster.ours.take().unwrap();
    let result = match action {
        Action::Join { .. } => {
            cluster.join(&mut ours, now);
            Ok(())
        }
        Action::RestartAgent => {
            cluster.leave(&ours, now);
            Ok(())
        }
        _ if world.visibility != Visibility::Full => Err(ErrorKind::Forbidden),
        Action::TakeOver(_)
        | Action::RestoreNode(_)
        | Action::CopyToCatalog { .. }
        | Action::RemoveFromCatalog { .. }
            if !cluster.has_leader =>
        {
            Err(ErrorKind::NoLeader)
        }
        Action::TakeOver(claim) | Action::RestoreNode(claim) => {
            cluster.claim(agent, *claim).then_some(()).ok_or(ErrorKind::Conflict)
        }
        Action::SyncAgent { keep } => {
            cluster.sync(&mut ours, keep);
            Ok(())
        }
        Action::Register(service) if ours.tombstones.contains(&service.id) => Err(ErrorKind::Dropped),
        Action::CopyToCatalog { id, .. } => {
            if ours.on_agent.services.contains_key(id)
                && (cluster.catalog.node.is_some() || cluster.admit(agent))
            {
                cluster.copy(&ours.on_agent, id);
            }
            Ok(())
        }
        Action::RemoveFromCatalog { id, .. } if ours.on_agent.services.contains_key(id) => Ok(()),
        Action::RemoveFromCatalog { id, index, .. } => {
            let unchanged = cluster
                .catalog
                .registrations
                .services
                .get(id)
                .is_some_and(|service| service.modify_index == *index);
            unchanged.then(|| cluster.copy(&ours.on_agent, id)).ok_or(ErrorKind::Conflict)
        }
        _ => {
            ours.on_agent.simulate(action);
            if cluster.has_leader && cluster.catalog.shows(agent) {
                cluster.copy(&ours.on_agent, action.target().trim_start_matches("service:"));
            }
            Ok(())
        }
    };
    cluster.ours = Some(ours);
    if *action == Action::RestartAgent {
        world.restart_agent();
    }
    result
}
