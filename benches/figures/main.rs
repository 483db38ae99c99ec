//! The figures in docs/performance.md, measured on real Consul and a real API server. See scripts/bench.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a failed measurement panics"
)]

mod chart;
mod cost;
mod discovery;
mod fleet;
mod following;
mod footprint;
mod node;
mod peers;
mod recovery;
mod repair;
mod rollout;
mod services;
mod sources;
mod speed;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;
#[path = "../common/usage.rs"]
#[allow(dead_code, reason = "the soak uses the rest")]
mod usage;
mod waiting;

use std::time::{Duration, Instant};

use serde_json::json;

use self::support::{PATIENCE, World};

const FIGURES: &[(&str, fn())] = &[
    ("rollout", rollout::rollout),
    ("recovery", recovery::recovery),
    ("restore", speed::restore),
    ("latency", speed::latency),
    ("footprint", footprint::footprint),
    ("churn", cost::churn),
    ("throttled", cost::throttled),
    ("requests", footprint::requests),
    ("sources-footprint", sources::footprint),
    ("sources-latency", sources::latency),
    ("services-latency", services::latency),
    ("services-restarts", services::restarts),
    ("services-footprint", services::footprint),
    ("hide", following::hide),
    ("following-footprint", following::footprint),
    ("waiting", waiting::waiting),
    ("takeover", repair::takeover),
    ("drift", repair::drift),
    ("gossip", repair::gossip),
    ("leave", repair::leave),
    ("fleet", fleet::fleet),
    ("fleet-wait", fleet::wait),
    ("survey", fleet::survey),
];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match chosen.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["gaps", agent, lookup, instances, port] => {
            return discovery::print_gaps(agent, lookup, instances, port);
        }
        ["chart", folder] => return chart::print(folder),
        ["peers", ref chosen @ ..] => return peers::peers(chosen),
        _ => {}
    }
    let names: Vec<_> = FIGURES.iter().map(|(name, _)| *name).collect();
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "choose from {names:?}");
    for (name, measure) in
        FIGURES.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|c| c == name))
    {
        println!("\n== {name}");
        measure();
    }
}

/// The numbers of pods to measure at.
fn sizes() -> Vec<usize> {
    let list = std::env::var("PODS").unwrap_or("11,110,1100".into());
    list.split(',').map(|size| size.trim().parse().expect("PODS is a comma list of numbers")).collect()
}

/// Each service has 22 instances at most, spread evenly over the pods, and the first has the last pod.
fn service_of(pod: usize, pods: usize) -> String {
    format!("web-{}", (pods - 1 - pod) % pods.div_ceil(22))
}

/// For what mostly waits.
fn at_once<C: Send, T: Send>(cases: impl IntoIterator<Item = C>, run: impl Fn(C) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = cases.into_iter().map(|case| scope.spawn(|| run(case))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Annotated pods of about 10 KB each. Returns their services' IDs.
fn add_pods(world: &World, count: usize) -> Vec<String> {
    let env: Vec<_> =
        (0..45).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(110)})).collect();
    let container = json!({"name": "app", "image": "app", "env": env, "ports": [{"containerPort": 8080}]});
    let add = |n: usize| {
        let (pod, service) = (format!("pod-{n:04}"), service_of(n, count));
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
