//! One pass: observe, plan, apply, report. The reconciler runs it against Consul, and the simulation against a model.

use std::rc::Rc;
use std::time::Duration;

use crate::model::Step;
use crate::model::consul::{Agent, CatalogNode, Gossip, Members, Registrations, Result};
use crate::model::kubernetes::Pods;
use crate::plan::{ClusterRead, Planner};
use crate::util::clock::{Moment, secs};

/// A long run of writes is cut off after this time, and planned again from what is true then.
pub const MAX_RUN: Duration = secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Services,
    Repairs,
    /// Renewing TTL checks, when there is nothing else to do.
    Upkeep,
}

/// All that a pass needs of the world.
pub trait Io {
    fn planner(&mut self) -> &mut Planner;
    fn now(&self) -> Moment;
    fn pods(&self) -> Pods;
    async fn read_agent(&mut self) -> Result<Agent>;
    /// Brings the planner's sources up to date afterwards, so that they are no older than what it returns.
    async fn read_registrations(&mut self) -> Result<Rc<Registrations>>;
    async fn read_catalog(&mut self, agent: &Agent) -> Result<CatalogNode>;
    /// Returns gossip members, with all that [`Member::concerns`](crate::model::consul::Member::concerns) selects.
    async fn read_members(&mut self, agent: &Agent, entry_id: Option<&str>) -> Result<Members>;
    /// `None` if the answer says nothing about the agent's gossip.
    async fn probe_gossip(&mut self, agent: &Agent) -> Option<Result<Gossip>>;
    /// Returns whether anything was written.
    async fn apply(&mut self, phase: Phase, steps: Vec<Step>, agent: &Agent) -> bool;
    fn report(&mut self);
}

/// Runs one pass, and returns how long to wait before the next.
pub async fn pass(io: &mut impl Io) -> Result<Duration> {
    let agent = io.read_agent().await?;
    if !plan(io, |planner, pods, now| planner.saw_agent(&agent, pods, now)) {
        return Ok(secs(1));
    }

    let on_agent = io.read_registrations().await?;
    let steps = plan(io, |planner, pods, now| planner.plan_services(pods, &on_agent, now));
    let mut wrote = io.apply(Phase::Services, steps, &agent).await;

    // Our own writes have outdated `on_agent`, so the repairs wait for the next pass, though not for ever under churn.
    let may_wait = if wrote { MAX_RUN } else { Duration::ZERO };
    if plan(io, |planner, _, now| planner.read_is_due(now.saturating_sub(may_wait))) {
        let read = read_cluster(io, &agent).await;
        let steps = plan(io, |planner, pods, now| planner.plan_repairs(&agent, pods, &on_agent, read, now));
        io.report();
        wrote |= io.apply(Phase::Repairs, steps, &agent).await;
    } else if !wrote && plan(io, |planner, _, now| planner.members_are_due(now)) {
        let members = io.read_members(&agent, None).await;
        plan(io, |planner, _, now| planner.saw_members(&agent, members, now));
    }

    if !wrote {
        let steps = plan(io, |planner, _, now| planner.plan_upkeep(now));
        wrote = io.apply(Phase::Upkeep, steps, &agent).await;
    }
    Ok(if wrote { Duration::ZERO } else { plan(io, |planner, _, now| planner.rest(&on_agent, now)) })
}

/// Asks the planner, with the pods and the time as they are now.
fn plan<T>(io: &mut impl Io, ask: impl FnOnce(&mut Planner, &Pods, Moment) -> T) -> T {
    let (pods, now) = (io.pods(), io.now());
    ask(io.planner(), &pods, now)
}

async fn read_cluster(io: &mut impl Io, agent: &Agent) -> ClusterRead {
    let (began, entry) = (io.now(), io.read_catalog(agent).await);
    let (needs_members, needs_probe) = io.planner().extra_reads_needed(agent, &entry, began);
    let entry_id = entry.as_ref().ok().and_then(|entry| entry.node.as_ref()).map(|node| &*node.id);
    let members = if needs_members { Some(io.read_members(agent, entry_id).await) } else { None };
    let gossip = if needs_probe { io.probe_gossip(agent).await } else { None };
    ClusterRead { began, entry, members, gossip }
}
