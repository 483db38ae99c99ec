//! The real planner in the modelled world. Time passes, and faults happen, between any two calls.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::FutureExt;

use super::cluster::{NAME, Process};
use super::promises;
use super::world::{Visibility, World};
use crate::model::consul::{
    Agent, CatalogNode, ConsulError, ErrorKind, Gossip, Member, Members, READ_CATALOG, Registrations,
};
use crate::model::kubernetes::Pods;
use crate::model::{Action, Condition, PersistedState, Step};
use crate::plan::{Planner, Policy};
use crate::sidecar::pass::{Io, Phase, pass};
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

    pub fn conditions(&mut self, world: &World) -> Vec<Condition> {
        self.planner.conditions(Vec::new(), &self.pods, world.now)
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
                (Self::planner(world, self.planner.persisted.clone()), Pods::default());
        }
        if std::mem::replace(&mut self.agent_run, world.agent_runs) != world.agent_runs {
            self.planner.agent_restarted();
        }
        // Now and then a blocking read misses a change, until its wait is over.
        if self.catalog_index != world.cluster.index && !world.one_in(2) {
            self.catalog_index = world.cluster.index;
            self.planner.catalog_changed(world.now);
        }
        let mut io =
            ModelIo { was_ready: self.planner.persisted.was_ready, sidecar: self, world, broken: None };
        pass(&mut io).now_or_never();
        io.broken.map_or(Ok(()), Err)
    }
}

/// One pass's view of the model. Where the agent or the sidecar dies, the pass never wakes again.
struct ModelIo<'a> {
    sidecar: &'a mut Sidecar,
    world: &'a mut World,
    was_ready: bool,
    broken: Option<String>,
}

impl ModelIo<'_> {
    /// Lets time pass, and then finds the agent.
    async fn reach(&mut self) -> &mut Process {
        let Self { sidecar, world, .. } = self;
        let latency = millis(if world.one_in(30) { 1500 } else { 5 });
        world.advance(latency);
        let uninterrupted = (world.agent_runs, world.sidecar_runs) == (sidecar.agent_run, sidecar.run);
        match world.cluster.ours.as_mut().filter(|_| uninterrupted) {
            Some(process) => process,
            None => std::future::pending().await,
        }
    }

    fn check(&mut self, promise: Result<(), String>) {
        self.broken = self.broken.take().or(promise.err());
    }
}

impl Io for ModelIo<'_> {
    fn planner(&mut self) -> &mut Planner {
        &mut self.sidecar.planner
    }

    fn now(&self) -> Moment {
        self.world.now
    }

    fn pods(&self) -> Pods {
        self.sidecar.pods.clone()
    }

    async fn read_agent(&mut self) -> Result<Agent, ConsulError> {
        Ok(self.reach().await.agent.clone())
    }

    async fn read_registrations(&mut self) -> Result<Rc<Registrations>, ConsulError> {
        let on_agent = self.reach().await.on_agent.clone();
        match self.world.api_is_up {
            true => self.sidecar.pods = Pods::listing(self.world.pods.values().cloned()),
            false => self.sidecar.pods.list.watching = false,
        }
        Ok(as_seen(on_agent, self.world.visibility).into())
    }

    async fn read_catalog(&mut self, _: &Agent) -> Result<CatalogNode, ConsulError> {
        self.reach().await;
        let (visibility, entry) = (self.world.visibility, self.world.cluster.catalog.clone());
        match visibility {
            _ if !self.world.cluster.has_leader => Err(simulated(ErrorKind::NoLeader)),
            _ if self.world.one_in(20) => Err(simulated(ErrorKind::Failed)),
            Visibility::Blind => Ok(CatalogNode::default()),
            _ => Ok(CatalogNode { registrations: as_seen(entry.registrations, visibility), ..entry }),
        }
    }

    async fn read_members(&mut self, _: &Agent, _: Option<&str>) -> Result<Members, ConsulError> {
        let agent = self.reach().await.agent.clone();
        let us = Member { name: NAME.into(), id: agent.id, alive: true, ..Member::default() };
        let server = Member {
            name: "server".into(),
            alive: true,
            server_version: Some("1".into()),
            ..Member::default()
        };
        let seen = if self.world.visibility == Visibility::Blind { 0 } else { agent.members };
        Ok(Members { kept: [us, server].into_iter().take(seen).collect(), total: seen, ..Members::default() })
    }

    async fn probe_gossip(&mut self, _: &Agent) -> Option<Result<Gossip, ConsulError>> {
        let now = self.world.now;
        let runs = self.reach().await.gossips(now) || self.sidecar.trusts_gossip;
        let gossip = if runs { Gossip::Running } else { Gossip::ShutDown };
        Some(if self.world.one_in(20) { Err(simulated(ErrorKind::TimedOut)) } else { Ok(gossip) })
    }

    async fn apply(&mut self, _: Phase, steps: Vec<Step>, agent: &Agent) -> bool {
        let mut wrote = false;
        for step in steps {
            self.sidecar.planner.persisted.count_attempt(&step.action, self.world.now);
            self.reach().await;
            let before = promises::Before::take(self.world);
            let is_cut = self.world.one_in(30);
            let mut result =
                if is_cut { Err(ErrorKind::Unreachable) } else { perform(self.world, agent, &step.action) };
            if result.is_ok() {
                *self.sidecar.writes.entry(step.action.name()).or_default() += 1;
                let kept =
                    promises::on_write(&before, self.world, &step.action, &mut self.sidecar.restarted_at);
                self.check(kept.map_err(|broken| format!("{broken}: {step:?}")));
                // The write happened, and its reply was lost.
                result = if self.world.one_in(20) { Err(ErrorKind::TimedOut) } else { result };
            }
            wrote |= result.is_ok();
            if !self.sidecar.planner.record(&step, result.err().map(simulated).as_ref(), self.world.now) {
                break;
            }
        }
        wrote
    }

    fn report(&mut self) {
        if !self.was_ready && self.sidecar.planner.persisted.was_ready && !self.sidecar.trusts_gossip {
            self.check(promises::on_first_ready(self.world));
        }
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
        Action::KeepAlive(_) => Ok(()),
        Action::Join(_) => {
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
        Action::SyncAgent(keep) => {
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
