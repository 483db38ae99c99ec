//! Drives the planner through seeded random faults, checking its promises at every write, and that all
//! is well once the faults stop.
//!
//! `SIMULATION_STEPS` sets the length and `SIMULATION_SEED` the first seed.

mod cluster;
mod promises;
mod sidecar;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use self::sidecar::Sidecar;
use self::world::World;
use crate::util::clock::{millis, secs};

const FAULTY_STEPS: u64 = 500;
/// The limit on restarts of the agent, and then time for one.
const TIME_TO_CONVERGE: Duration = secs(600 + 120);

fn episode(seed: u64, trusts_gossip: bool) -> Result<BTreeMap<&'static str, u64>, String> {
    let world = &mut World::new(seed);
    let mut sidecar = Sidecar::new(world, trusts_gossip);
    let step = |world: &mut World, sidecar: &mut Sidecar| {
        let pause = millis(world.rng.u64(..2000));
        world.advance(pause);
        sidecar.step(world)
    };
    for _ in 0..FAULTY_STEPS {
        step(world, &mut sidecar)?;
    }

    world.end_faults();
    let deadline = world.now + TIME_TO_CONVERGE;
    let mut calm_since = world.now;
    // Longer than Consul's slowest timer, so that nothing is still on its way.
    while world.now < calm_since + secs(130) {
        let writes = sidecar.writes.clone();
        step(world, &mut sidecar)?;
        let conditions = sidecar.conditions(world);
        let calm = promises::converged(world)
            .and_then(|()| if conditions.is_empty() { Ok(()) } else { Err(format!("it has {conditions:?}")) })
            .and_then(|()| if writes == sidecar.writes { Ok(()) } else { Err("it still writes".into()) });
        match calm {
            Err(why) if world.now > deadline => return Err(format!("it did not converge: {why}")),
            Err(_) => calm_since = world.now,
            Ok(()) => {}
        }
    }
    Ok(sidecar.writes)
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.trim().replace(['_', ','], "").parse().expect(name))
}

#[test]
fn promises_hold_and_the_node_converges() {
    let (first, steps) = (setting("SIMULATION_SEED", 0), setting("SIMULATION_STEPS", 100_000));
    let mut writes = BTreeMap::<_, u64>::new();
    for seed in (first..).take(steps.div_ceil(FAULTY_STEPS) as usize) {
        let made = episode(seed, false).unwrap_or_else(|broken| panic!("SIMULATION_SEED={seed}: {broken}"));
        made.into_iter().for_each(|(name, count)| *writes.entry(name).or_default() += count);
    }
    println!("{steps} steps made these writes: {writes:?}");
    if steps >= 100_000 {
        let repairs = [
            "takeover",
            "restore-node",
            "sync-agent",
            "copy-to-catalog",
            "remove-from-catalog",
            "join",
            "restart-agent",
        ];
        assert!(
            repairs.iter().all(|repair| writes.contains_key(repair)),
            "the faults no longer lead to every repair"
        );
    }
}

#[test]
fn without_the_fence_a_live_owner_is_evicted() {
    assert!(
        (0..200).any(
            |seed| episode(seed, true).is_err_and(|broken| broken.contains("another live agent's entry"))
        )
    );
}
