//! The Node's condition, the start-up taint and the readiness gate: how soon they act, and what they cost.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::footprint::measure_at_rest;
use crate::support::*;
use crate::{report, time_until};

const PODS: usize = 110;

fn node(world: &World) -> Value {
    world.pods.plane.must(Method::GET, &format!("/api/v1/nodes/{}", world.node), Value::Null)
}

fn is_true(condition: Value) -> bool {
    condition["status"] == "True"
}

/// Returns how long after the first Ready the taint went.
fn start(world: &World, spec: &SidecarSpec, client: &AgentSpec) -> ((Agent, Sidecar), Duration) {
    let taints = json!({"spec": {"taints": [{"key": "consul-tender/not-ready", "effect": "NoSchedule"}]}});
    world.pods.plane.must(Method::PATCH, &format!("/api/v1/nodes/{}", world.node), taints);
    let pod = world.start_gated_pod(client, spec);
    time_until(2, || pod.1.is_ready());
    (pod, time_until(2, || node(world)["spec"]["taints"].is_null()))
}

/// Starts a pod whose service is not in the catalog yet. Returns the name of that, and what brings it there.
fn add_pod<'a>(world: &'a World, agent: &'a Agent, n: usize) -> (String, Box<dyn Fn() + 'a>) {
    let (name, ip) = (format!("app-{n}"), format!("192.0.2.{}", n + 1));
    let env =
        Vec::from_iter((0..45).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(110)})));
    let container = json!({"name": "app", "image": "app", "env": env, "ports": [{"name": "http", "containerPort": 8080}]});
    let mut manifest = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    match n % 3 {
        0 => manifest["metadata"]["annotations"] = json!({"consul-tender/service": name}),
        1 => {
            world.pods.expose(&name, json!({}));
            world.pods.annotate_service(&name, json!({"consul.hashicorp.com/service-name": name}));
        }
        _ => {}
    }
    world.pods.create_gated(&name, manifest);
    let registers_itself = n % 3 == 2;
    world.pods.set_containers_ready(&name, &ip, registers_itself);
    let registration = json!({"Name": name, "Address": ip, "Check": {"TTL": "1h", "Status": "passing"}});
    let pod = name.clone();
    let serve = move || match registers_itself {
        true => drop(agent.put("agent/service/register", registration.clone())),
        false => world.pods.set_containers_ready(&pod, &ip, true),
    };
    (name, Box::new(serve))
}

/// One node with every feature on is filled with gated pods: annotated, of Services, and self-registered in turn.
pub fn waiting() {
    let world = World::new(1);
    world.allow_every_feature();
    world.pods.grant_patch(&["nodes", "nodes/status", "pods/status"]);
    let client = world.client(10);
    let flags = ["--node-condition", "--startup-taint", "--readiness-gate", "--services-default"];
    let spec = world.sidecar_with_every_feature(&client).args(&flags);
    let spec = spec.env("TENDER_REGISTRATIONS_DIR", world.path("disk").display());
    let ((mut agent, sidecar), untainted) = start(&world, &spec, &client);
    println!("the first Ready to the taint's removal: {untainted:.3?}");

    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for n in 0..PODS {
        let (name, serve) = add_pod(&world, &agent, n);
        std::thread::sleep(Duration::from_millis(fastrand::u64(0..500)));
        serve();
        time_until(2, || world.server().get(&format!("health/service/{name}?passing")) != json!([]));
        times[n % 3].push(time_until(2, || is_true(world.pods.gate(&name))));
    }
    for (source, times) in ["annotated", "of a Service", "self-registered"].into_iter().zip(times) {
        report(&format!("{source}: passing in the catalog to the open gate"), times);
    }
    sidecar.await_state("ready");
    println!("{PODS} pods: {}", measure_at_rest(&sidecar, 1));

    agent.stop(Signal::SIGKILL);
    let noticed = time_until(20, || !is_true(condition_of(&node(&world), "ConsulReady")));
    println!("the agent's death to the Node's condition: {noticed:.3?}");
}
