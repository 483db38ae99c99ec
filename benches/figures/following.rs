//! Self-registered services: how soon they follow their pods, and what they cost.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::footprint::measure_at_rest;
use crate::support::*;
use crate::{at_once, report, time_until};

const PODS: u8 = 110;

/// A pod whose application answers until the result is dropped, and has registered a check of it every 10 s.
fn application(world: &World, agent: &Agent, n: u8, status: &str) -> (String, Proxy) {
    let (name, ip) = (format!("app-{n}"), world.ip(20 + n));
    let server = Proxy::start(&ip, "");
    server.treat(|_| Treatment::Reply(200, "ok".into()));
    world.pods.run(&name, &ip, json!({}));
    let mut check = json!({"Interval": "10s", "Status": status});
    match n % 2 {
        0 => check["HTTP"] = json!(format!("http://{}/", server.address)),
        _ => check["TCP"] = json!(server.address.to_string()),
    }
    agent.put("agent/service/register", json!({"Name": name, "Address": ip, "Check": check}));
    (name, server)
}

/// Whether callers get this node's instance of the service.
fn is_passing(world: &World, service: &str) -> bool {
    let instances = world.server().get(&format!("health/service/{service}?passing"));
    instances.as_array().unwrap().iter().any(|instance| instance["Node"]["Node"] == world.node)
}

fn start(world: &World) -> (Agent, Sidecar) {
    let client = world.client(10);
    let spec = world.sidecar_with_every_feature(&client);
    world.start_gated_pod(&client, &spec.env("TENDER_REGISTRATIONS_DIR", world.path("disk").display()))
}

fn node_of_applications() -> (World, (Agent, Sidecar), Vec<(String, Proxy)>) {
    let world = World::new(3);
    world.allow_every_feature();
    let (agent, sidecar) = start(&world);
    sidecar.await_state("ready");
    let applications = (0..PODS).map(|n| application(&world, &agent, n, "passing")).collect();
    eventually("the sidecar to know them", || sidecar.metric("services", "wanted") == f64::from(PODS));
    (world, (agent, sidecar), applications)
}

pub fn hide() {
    let (world, (agent, _sidecar), mut applications) = node_of_applications();
    // A service's last instance would stay listed.
    applications.iter().for_each(|(name, _)| world.set_sibling(name, &[], "passing"));
    let mut times = Vec::new();
    // Each is replaced, so that the node stays full.
    for n in (0..PODS).cycle().take(3 * usize::from(PODS)) {
        let name = format!("app-{n}");
        std::thread::sleep(Duration::from_millis(fastrand::u64(0..500)));
        assert!(is_passing(&world, &name));
        let began = Instant::now();
        world.pods.begin_deleting(&name);
        time_until(2, || !is_passing(&world, &name));
        times.push(began.elapsed());
        world.pods.delete(&name);
        eventually("the deregistration", || agent.try_get(&format!("agent/service/{name}")).is_none());
        applications.push(application(&world, &agent, n, "passing"));
    }
    report("the request to delete a pod to its leaving ?passing", times);

    // Its best case: the application dies at once, with no grace period.
    let stock = World::new(1);
    let agent = stock.client(10).start(&stock);
    eventually("a leader", || agent.has_leader());
    let die = |n| {
        let (name, server) = application(&stock, &agent, n, "critical");
        eventually("its check to run", || is_passing(&stock, &name));
        std::thread::sleep(Duration::from_millis(fastrand::u64(0..10_000)));
        server.treat(|_| Treatment::Reply(503, "stopped".into()));
        stock.pods.begin_deleting(&name);
        time_until(50, || !is_passing(&stock, &name))
    };
    report("the same with no sidecar, and an HTTP check every 10 s", at_once((0..PODS).step_by(2), die));
}

pub fn footprint() {
    let (world, (_agent, sidecar), _applications) = node_of_applications();
    // Each check's first output is a write to the catalog.
    std::thread::sleep(secs(30));
    // The agent itself syncs its checks' output now and then, so the checks in the catalog are left out.
    let written = || {
        let counters = ["actions_total", "events_total"].map(|counter| sidecar.metric(counter, ""));
        [world.entry(), json!(counters)]
    };
    let before = written();
    println!("110 self-registered services: {}", measure_at_rest(&sidecar, 3));
    let places = ["the catalog's services", "the counts of actions and Events"];
    for (place, (before, after)) in places.iter().zip(before.iter().zip(written())) {
        println!("{place}: {}", if *before == after { "unchanged" } else { "changed" });
    }
}
