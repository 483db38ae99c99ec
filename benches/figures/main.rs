//! The figures in docs/performance.md, measured on real Consul and a real API server. See scripts/bench.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a failed measurement panics"
)]

mod fleet;
mod footprint;
mod repair;
mod sources;
mod speed;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

use std::time::{Duration, Instant};

use serde_json::json;

use self::support::{PATIENCE, World};

const FIGURES: &[(&str, fn())] = &[
    ("restore", speed::restore),
    ("latency", speed::latency),
    ("footprint", footprint::footprint),
    ("requests", footprint::requests),
    ("sources-footprint", sources::footprint),
    ("sources-latency", sources::latency),
    ("takeover", repair::takeover),
    ("drift", repair::drift),
    ("gossip", repair::gossip),
    ("leave", repair::leave),
    ("fleet", fleet::fleet),
];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let names: Vec<_> = FIGURES.iter().map(|(name, _)| *name).collect();
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "choose from {names:?}");
    for (name, measure) in
        FIGURES.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|c| c == name))
    {
        println!("\n== {name}");
        measure();
    }
}

/// Annotated pods of about 10 KB each. Returns their services' IDs.
fn add_pods(world: &World, count: usize) -> Vec<String> {
    let env: Vec<_> =
        (0..45).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(110)})).collect();
    let container = json!({"name": "app", "image": "app", "env": env, "ports": [{"containerPort": 8080}]});
    let add = |n: usize| {
        let (pod, service) = (format!("pod-{n:04}"), format!("web-{}", n % 20));
        let manifest = json!({"metadata": {"annotations": {"consul-tender/service": service}}, "spec": {"containers": [container]}});
        world.pods.run(&pod, &format!("2001:db8::{:x}", n + 1), manifest);
        world.pods.id(&pod, &service)
    };
    (0..count).map(add).collect()
}

/// How long until `holds`, asking every `step` milliseconds.
fn time_until(step: u64, mut holds: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < 3 * PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(step));
    }
    began.elapsed()
}

/// Prints a summary, and returns the median.
fn report(what: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let at = |fraction: f64| times[((times.len() as f64 * fraction).ceil() as usize).max(1) - 1];
    let p99 = if times.len() >= 100 { format!(", p99 {:.3?}", at(0.99)) } else { String::new() };
    println!(
        "{what}: median {:.3?}{p99}, best {:.3?}, worst {:.3?} ({} runs)",
        at(0.5),
        at(0.0),
        at(1.0),
        times.len()
    );
    at(0.5)
}
