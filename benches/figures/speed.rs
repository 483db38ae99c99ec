//! How soon the agent and the catalog follow the pods.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use crate::cost::CpuLimit;
use crate::support::*;
use crate::{add_pods, report, sizes, time_until};

fn ready_pod(world: &World) -> (Agent, Sidecar) {
    world.allow_every_feature();
    let client = world.client(10);
    let (agent, sidecar) = world.start_pod(&client, &world.sidecar_with_every_feature(&client));
    within(secs(300), "Ready", || sidecar.status()["state"] == "ready");
    (agent, sidecar)
}

/// From an empty agent's first answer to 110 services in the catalog, against a bare loop of the same PUTs.
pub fn restore() {
    let world = World::new(3);
    let ids = add_pods(&world, 110);
    let (mut agent, sidecar) = ready_pod(&world);
    let (node_id, spec) = (agent.node_id(), sidecar.spec.clone());
    let bodies: Vec<_> =
        agent.get("agent/services").as_object().unwrap().values().map(registration).collect();
    let mut sidecar = Some(sidecar);

    let (mut bare, mut ours) = (Vec::new(), Vec::new());
    for run in 0..30 {
        let with_sidecar = run % 2 == 0;
        sidecar = with_sidecar.then(|| sidecar.unwrap_or_else(|| spec.start(&world)));
        sidecar.iter().for_each(|sidecar| sidecar.await_state("ready"));
        agent.stop(Signal::SIGKILL);
        for id in &ids {
            world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": id}));
        }
        agent = world.client(10).with(json!({"node_id": node_id})).spawn(&world);
        time_until(2, || agent.call(Method::GET, "agent/members", &Value::Null).0 == 200);
        let began = Instant::now();
        std::thread::scope(|scope| {
            if !with_sidecar {
                scope.spawn(|| put_each(&agent, &bodies));
            }
            // The text is searched and not parsed, so that looking costs both sides little.
            let path = format!("health/node/{}", world.node);
            time_until(25, || {
                world.server().call(Method::GET, &path, &Value::Null).1.matches("service:").count()
                    == ids.len()
            });
            if with_sidecar { &mut ours } else { &mut bare }.push(began.elapsed());
        });
    }
    let ratio = report("consul-tender", ours).as_secs_f64()
        / report("bare loop of the same PUTs", bare).as_secs_f64();
    println!("ratio of the medians: {ratio:.2}");
}

fn registration(service: &Value) -> String {
    let id = service["ID"].as_str().unwrap();
    let check = json!({"CheckID": format!("service:{id}"), "Name": "Pod readiness", "Status": "passing", "TTL": "12h"});
    let mut body = json!({"Name": service["Service"], "Checks": [check]});
    ["ID", "Address", "Port", "Tags", "Meta", "Weights"]
        .iter()
        .for_each(|key| body[key] = service[key].clone());
    body.to_string()
}

/// On one raw connection, so that nothing but Consul takes time.
fn put_each(agent: &Agent, bodies: &[String]) {
    let stream = TcpStream::connect(agent.address()).unwrap();
    let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
    for body in bodies {
        let head =
            format!("PUT /v1/agent/service/register HTTP/1.1\r\nHost: a\r\nContent-Length: {}", body.len());
        (&stream).write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        assert!(lines.next().unwrap().contains("200"));
        lines.find(String::is_empty);
    }
}

/// From the API server's acceptance of a change in readiness to the agent's check showing it, among 110 pods.
pub fn latency() {
    for pods in sizes() {
        let world = World::new(3);
        let ids = add_pods(&world, pods);
        let (agent, sidecar) = ready_pod(&world);
        let limit = std::env::var("MILLICORES").ok().map(|limit| CpuLimit::new(limit.parse().unwrap()));
        limit.iter().for_each(|limit| limit.apply_to(&sidecar));
        let change = |run: usize| {
            let (n, ready) = (run % pods, run / pods % 2 == 1);
            std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(50..250)));
            world.pods.set_status(&format!("pod-{n:04}"), &format!("2001:db8::{:x}", n + 1), ready);
            let path = format!("agent/health/service/id/{}?format=text", ids[n]);
            time_until(2, || (agent.call(Method::GET, &path, &Value::Null).0 == 200) == ready)
        };
        report(&format!("{pods} pods: a pod's change to the agent"), (0..440).map(change).collect());
        // A control group can be removed only once it is empty.
        drop(sidecar);
    }
}
