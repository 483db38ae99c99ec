//! How long `fleet` and `survey` take over a large cluster.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::*;
use crate::{add_pods, report};

/// 1,000 pods on a real API server. A relay in front of it plays their sidecars: each answers after 50 ms with
/// the status of a real one that has 110 services, and every fiftieth, in the second series, never does.
pub fn fleet() {
    let world = World::new(1);
    add_pods(&world, 110);
    let status = world.ready_pod(&world.client(10)).1.get("/status").1;
    (0..1000).for_each(|n| world.pods.client_pod(&format!("node-{n:04}")));
    let relay = Proxy::start(&world.ip(200), &world.pods.plane.url());
    let kubeconfig = world.kubeconfig(&format!("http://{}", relay.address));

    for (dead, headline) in [(&[][..], "1000 ready."), (&["00:", "50:"][..], "980 ready, 20 unreachable.")] {
        let status = status.clone();
        relay.treat(move |request| match request.contains("/proxy/") {
            false => Treatment::Pass,
            true if dead.iter().any(|number| request.contains(number)) => Treatment::Hang,
            true => {
                std::thread::sleep(Duration::from_millis(50));
                Treatment::Reply(200, status.clone())
            }
        });
        let time = |_| {
            let began = Instant::now();
            let ran =
                Ran::of(binary().env("KUBECONFIG", &kubeconfig).args(["fleet", "-n", &world.pods.name]));
            ran.shows((!dead.is_empty()).into(), &[headline]);
            began.elapsed()
        };
        report(headline.trim_end_matches('.'), (0..5).map(time).collect());
    }
}

const NODES: usize = 1000;

fn is_dead(node: usize) -> bool {
    node.is_multiple_of(20)
}

fn time(what: &str, kubeconfig: &str, world: &World, args: &[&str], shows: &str) {
    let run = |_| {
        let (began, mut command) = (Instant::now(), binary());
        command.envs([("KUBECONFIG", kubeconfig), ("CONSUL_HTTP_TOKEN", ROOT_TOKEN)]);
        Ran::of(command.args(args).args(["-n", &world.pods.name])).shows(1, &[shows]);
        began.elapsed()
    };
    report(what, (0..5).map(run).collect());
}

/// The same, with 50 nodes that died an hour ago. They have stopped a rollout, which `--wait` must find out.
pub fn wait() {
    let world = World::new(1);
    let status = world.ready_pod(&world.client(10)).1.get("/status").1;
    world.pods.client_daemon_set();
    world.pods.set_rollout(NODES, 400, 950);
    let since = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() - 3600).unwrap();
    for n in 0..NODES {
        let node = format!("{}-{n}", if is_dead(n) { "dead" } else { "node" });
        world.pods.client_pod(&node);
        let unready =
            json!({"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": since}]});
        is_dead(n).then(|| world.pods.patch_status(&format!("client-{node}"), unready));
    }
    let (relay, kubeconfig) = world.operators_relay();
    relay.treat(move |request| match request.contains("/proxy/") {
        false => Treatment::Pass,
        true if request.contains("dead") => Treatment::Hang,
        true => {
            std::thread::sleep(Duration::from_millis(50));
            Treatment::Reply(200, status.clone())
        }
    });
    time("a stopped rollout", &kubeconfig, &world, &["fleet", "--wait=1h"], "950 available, 50 stuck");
}

/// 1,000 stock client pods on a real API server, and their nodes in a real catalog with ACLs. Each node has four pods
/// and ten services, and 50 nodes have failed.
pub fn survey() {
    let world = World::secured(1, json!({}));
    world.pods.server_pod();
    for n in 0..NODES {
        let (node, ip) = (format!("node-{n}"), |pod: usize| format!("2001:db8::{n:x}:{}", pod % 3 + 1));
        world.pods.stock_client_pod(&node, json!({}));
        (0..3).for_each(|pod| {
            drop(world.pods.run(&format!("{node}-{pod}"), &ip(pod), json!({"spec": {"nodeName": node}})))
        });
        let service = |s| json!({"Service": {"Verb": "set", "Node": node, "Service": {"ID": format!("web-{s}"), "Service": format!("web-{s}"), "Address": ip(s)}}});
        let entry = json!({"Node": {"Verb": "set", "Node": {"Node": node, "Address": ip(0)}}});
        world.server().put("txn", [entry].into_iter().chain((0..10).map(service)).collect());
        // The leader would reap a node that has `serfHealth` and is no member.
        is_dead(n).then(|| world.pods.set_status(&format!("client-{node}"), "127.0.0.1", false));
    }
    let (relay, kubeconfig) = world.operators_relay();
    relay.reuse_connections();
    relay.treat(world.server().as_server_pod());
    time("survey", &kubeconfig, &world, &["survey"], "1000 nodes, 10000 services");
}
