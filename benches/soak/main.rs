//! Random faults against real processes, with an independent check after each. See scripts/soak.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a failed check panics"
)]

mod agreement;
mod checker;
mod disk;
mod faults;
mod lane;
mod pods;
mod stock;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
#[path = "../common/usage.rs"]
#[allow(dead_code, reason = "the figures use the rest")]
mod usage;
mod writes;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use self::checker::{Checker, Tally};
use self::faults::{Ends, FAULTS};
use self::lane::Lane;

#[derive(Default)]
struct Results {
    /// By fault, from its end until pods, agent and catalog agreed.
    times: BTreeMap<&'static str, Vec<Duration>>,
    tally: Tally,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.trim().parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

fn main() {
    let first_seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    // Most of a fault is waiting, so several clusters suffer at once.
    let lanes = setting("LANES").unwrap_or(4);
    let (each, results) = (setting("FAULTS").unwrap_or(200).div_ceil(lanes), &Mutex::default());
    let failed = std::thread::scope(|scope| {
        let start = |seed| {
            let thread = std::thread::Builder::new().name(format!("SEED={seed}"));
            thread.spawn_scoped(scope, move || run(seed, each, results)).unwrap()
        };
        let threads: Vec<_> = (first_seed..first_seed + lanes).map(start).collect();
        threads.into_iter().filter_map(|thread| thread.join().err()).count()
    });
    let Results { times, tally } = &mut *results.lock().unwrap();
    for (fault, times) in times.iter_mut() {
        times.sort();
        let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
        println!("{fault}: {} times, in step {median:.1?} after its end, {worst:.1?} at worst", times.len());
    }
    println!("{} instances died or turned unready before a restore, and stayed out", tally.not_brought_back);
    println!("{} services were lost, each after a warning", tally.lost_after_warning);
    println!("{} answers were compared with stock, and {} had more", tally.answers, tally.better_than_stock);
    println!("{} faults passed, and {failed} failed", times.values().flatten().count());
    assert_eq!(failed, 0);
}

fn run(seed: u64, count: u64, results: &Mutex<Results>) {
    // Six lanes in eight have the shipped defaults. One has no DaemonSet, and one has only the journal.
    let mut lane = Lane::new(fastrand::Rng::with_seed(seed), seed % 8 != 7, seed % 8 < 6);
    // A leak shows only in a sidecar that lives long, so some lanes never end their own.
    let choices: Vec<_> =
        FAULTS.iter().filter(|fault| !seed.is_multiple_of(4) || fault.ends == Ends::Nothing).collect();
    let mut checker = Checker::new(&mut lane);
    for step in 1..=count {
        let fault = *lane.rng.choice(&choices).unwrap();
        println!("{:.0} seed {seed}, fault {step}: {}", jiff::Timestamp::now(), fault.name);
        (fault.inflict)(&mut lane);
        let took = checker.after(fault, &mut lane);
        let (mut results, tally) = (results.lock().unwrap(), std::mem::take(&mut checker.tally));
        results.times.entry(fault.name).or_default().push(took);
        results.tally.not_brought_back += tally.not_brought_back;
        results.tally.lost_after_warning += tally.lost_after_warning;
        results.tally.answers += tally.answers;
        results.tally.better_than_stock += tally.better_than_stock;
    }
    println!("seed {seed}: {}", checker.longest_life());
}
