//! Drives the real ledger, review and planner through seeded random faults: addresses are reused, the watch
//! stalls, client pods leave or crash, and the sidecar is killed between any two of its steps. In every third
//! episode the node's disk keeps the files, and in the others the journal carries them.
//!
//! It checks three promises: nothing alive is removed, nothing dead or changed comes back passing, and no
//! rollout loses a service unannounced. `SIMULATION_STEPS` and `SIMULATION_SEED` set length and first seed.

mod node;
mod sidecar;

use std::collections::BTreeMap;

use self::node::Node;
use self::sidecar::{Guard, Sidecar};
use crate::testing::simulation::setting;

const FAULTY_STEPS: u64 = 500;

/// Returns how often each write was made. `without` is a guard to take out.
fn episode(seed: u64, without: Option<Guard>) -> Result<BTreeMap<&'static str, u64>, String> {
    let (node, sidecar) =
        (&mut Node::new(seed), &mut Sidecar::new(without, seed.is_multiple_of(2), seed.is_multiple_of(3)));
    for step in 1..=FAULTY_STEPS {
        match node.rng.u8(..60) {
            0 => (sidecar.leave(node), sidecar.replace(node, "*=web-*")).1?,
            1 => sidecar.replace(node, "*=web-*")?,
            _ => node.tick(),
        }
        sidecar.step(node)?;
        if step % 100 == 0 {
            node.has_faults = false;
            calm_rollout(node, sidecar)?;
            node.has_faults = true;
        }
    }
    Ok(sidecar.writes.clone())
}

fn settle(node: &mut Node, sidecar: &mut Sidecar) -> Result<(), String> {
    (0..4).try_for_each(|_| (node.tick(), sidecar.step(node)).1)
}

/// Once the faults stop the agent is right, and a rollout loses only what has been reported, typo or not.
fn calm_rollout(node: &mut Node, sidecar: &mut Sidecar) -> Result<(), String> {
    settle(node, sidecar)?;
    for (id, instance) in &node.agent {
        let (serves, is_hidden) = (node.serves(&instance.pod), node.hidden.contains(id));
        if serves == is_hidden && instance.is_passing && sidecar.knows_the_owner_of(id, node) {
            return Err(format!("{id} is wrongly {}", if serves { "hidden" } else { "listed" }));
        }
    }
    let serving = node.agent.iter().filter(|(id, one)| node.serves(&one.pod) && !sidecar.warns_of(id));
    let serving: Vec<_> = serving.map(|(id, _)| id.clone()).collect();
    for allow in ["shp=*", "*=web-*"] {
        sidecar.leave(node);
        sidecar.replace(node, allow)?;
        settle(node, sidecar)?;
        if let Some(id) =
            serving.iter().find(|id| !node.agent.contains_key(*id)).filter(|_| sidecar.is_ready())
        {
            return Err(format!("a rollout went on, and lost {id} unannounced"));
        }
    }
    sidecar.is_ready().then_some(()).ok_or("the brake holds with the settings that it had".into())
}

#[test]
fn promises_hold_for_self_registered_services() {
    let (first, steps) = (setting("SIMULATION_SEED", 0), setting("SIMULATION_STEPS", 10_000));
    let mut writes = BTreeMap::<_, u64>::new();
    for seed in (first..).take(steps.div_ceil(FAULTY_STEPS) as usize) {
        let made = episode(seed, None).unwrap_or_else(|broken| panic!("SIMULATION_SEED={seed}: {broken}"));
        made.into_iter().for_each(|(name, count)| *writes.entry(name).or_default() += count);
    }
    println!("{steps} steps made these writes: {writes:?}");
    let all = ["deregister", "hide", "restore", "unhide"];
    assert!(steps < 10_000 || writes.keys().eq(&all), "the faults no longer lead to every write");
}

#[test]
fn each_guard_is_needed() {
    for (guard, broken) in [
        (Guard::FreshRead, "deregistered a live pod's"),
        (Guard::Ledger, "deregistered on this very agent"),
        (Guard::Gate, "loaded a dead instance"),
        (Guard::SavedOwner, "a dead instance as passing"),
        (Guard::LastSave, "changed during the leave"),
        (Guard::Departing, "a preStop hook's maintenance"),
        (Guard::Warning, "unannounced"),
        (Guard::Brake, "unannounced"),
    ] {
        let breaks = |seed| episode(seed, Some(guard)).is_err_and(|error| error.contains(broken));
        assert!((0..200).any(breaks), "nothing goes wrong without {guard:?}");
    }
}
