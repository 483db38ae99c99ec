//! What the sidecar costs its node and the servers.

use std::fs;
use std::thread::sleep;

use reqwest::Method;
use serde_json::Value;

use crate::add_pods;
use crate::support::*;

pub fn mebibytes(process: &Process, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

fn cpu_nanoseconds(process: &Process) -> f64 {
    let schedstat = fs::read_to_string(format!("/proc/{}/schedstat", process.id())).unwrap();
    schedstat.split(' ').next().unwrap().parse().unwrap()
}

fn await_rest(sidecar: &Sidecar, services: usize) {
    within(secs(300), "rest", || {
        sidecar.count("keep-alive") == services as u64 && sidecar.metric("conditions", "") == 0.0
    });
}

/// Memory, and CPU over a minute at rest with both probes every 5 s and a scrape every 15 s.
pub fn measure_at_rest(sidecar: &Sidecar) -> String {
    let before = cpu_nanoseconds(sidecar);
    for tick in 0..12 {
        sleep(secs(5));
        let routes = ["/livez", "/readyz", "/metrics"];
        routes.iter().take(if tick % 3 == 0 { 3 } else { 2 }).for_each(|route| drop(sidecar.get(route)));
    }
    let millicores = (cpu_nanoseconds(sidecar) - before) / 60e6;
    let (resident, peak) = (mebibytes(sidecar, "VmRSS"), mebibytes(sidecar, "VmHWM"));
    format!("{resident:.1} MiB resident, {peak:.1} at peak, {millicores:.2} millicores")
}

pub fn footprint() {
    println!("binary: {:.2} MB", fs::metadata(binary().get_program()).unwrap().len() as f64 / 1e6);
    for count in [11, 110, 1100] {
        let world = World::new(1);
        add_pods(&world, count);
        let pod_size = world
            .pods
            .plane
            .must(Method::GET, &world.pods.path("pods/pod-0000"), Value::Null)
            .to_string()
            .len();
        let client = world.client(10);
        let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client));
        await_rest(&sidecar, count);
        println!("{count} pods of {pod_size} bytes: {}", measure_at_rest(&sidecar));
    }
}

/// Requests over five minutes at rest, counted by a proxy, with 110 pods.
pub fn requests() {
    const MINUTES: u64 = 5;
    let world = World::new(1);
    add_pods(&world, 110);
    let client = world.client(10);
    let (consul, spec) = world.proxy_agent(world.sidecar(&client));
    let (api, spec) = world.proxy_api(spec);
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    await_rest(&sidecar, 110);
    sleep(secs(10));

    let (entry, consul_before, api_before) =
        (world.snapshot(), consul.requests("").len(), api.requests("").len());
    sleep(secs(60 * MINUTES));
    let requests = consul.requests("").split_off(consul_before);
    let local = requests
        .iter()
        .filter(|request| *request == "GET /" || request.starts_with("GET /v1/agent/"))
        .count();
    let per_minute = |count: usize| count as f64 / MINUTES as f64;
    println!("a minute, to the Consul servers: {:.1}", per_minute(requests.len() - local));
    println!("a minute, answered by the agent alone: {:.1}", per_minute(local));
    println!("a minute, to the API server: {:.1}", per_minute(api.requests("").len() - api_before));
    let writes = requests.iter().filter(|request| !request.starts_with("GET")).count();
    println!("writes: {writes}; catalog entry unchanged: {}", world.snapshot() == entry);
}
