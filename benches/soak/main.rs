//! Random faults against real processes, with an independent check after each. See scripts/soak.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a failed check panics"
)]

mod checker;
mod faults;
mod lane;
mod pods;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
#[path = "../common/usage.rs"]
#[allow(dead_code, reason = "the figures use the rest")]
mod usage;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::faults::FAULTS;
use self::lane::Lane;

/// Most of a fault is waiting, so several clusters suffer at once.
const LANES: u64 = 4;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.trim().parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

fn main() {
    let seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    let each = setting("FAULTS").unwrap_or(200).div_ceil(LANES);
    let lanes = setting("LANE").map_or(0..LANES, |lane| lane..lane + 1);
    println!("SEED={seed}");
    let mut times = BTreeMap::<_, Vec<_>>::new();
    std::thread::scope(|scope| {
        let start = |lane| {
            let thread = std::thread::Builder::new().name(format!("SEED={seed} LANE={lane}"));
            thread.spawn_scoped(scope, move || run(seed, lane, each)).unwrap()
        };
        for thread in lanes.map(start).collect::<Vec<_>>() {
            thread
                .join()
                .unwrap()
                .into_iter()
                .for_each(|(fault, took)| times.entry(fault).or_default().push(took));
        }
    });
    for (fault, times) in &mut times {
        times.sort();
        let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
        println!("{fault}: {} times, in step {median:.1?} after its end, {worst:.1?} at worst", times.len());
    }
    println!("passed: {} faults", times.values().flatten().count());
}

/// Returns each fault, with the time from its end until pods, agent and catalog agreed.
fn run(seed: u64, number: u64, count: u64) -> Vec<(&'static str, Duration)> {
    let mut lane = Lane::new(fastrand::Rng::with_seed(seed * LANES + number));
    // A leak shows only in a sidecar that lives long, so the first lane never ends its own.
    let choices: Vec<_> = FAULTS.iter().filter(|fault| number > 0 || !fault.ends_sidecar).collect();
    let mut checker = checker::Checker::new(&mut lane);
    let suffer = |step| {
        let fault = *lane.rng.choice(&choices).unwrap();
        println!("lane {number}, fault {step}: {}", fault.name);
        (fault.inflict)(&mut lane);
        let ended = Instant::now();
        checker.after(fault, &mut lane);
        (fault.name, ended.elapsed())
    };
    let times = (1..=count).map(suffer).collect();
    println!("lane {number}: {}", checker.longest_life());
    times
}
