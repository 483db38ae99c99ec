//! How long each fault lasts, with three servers.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;
use crate::{add_pods, at_once, report, time_until};

fn is_whole(world: &World, node_id: &str, ids: &[String]) -> bool {
    let entry = world.entry();
    entry["Node"]["ID"] == node_id
        && keys(&entry["Services"]) == ids
        && world.health("serfHealth") == "passing"
}

/// A crash, then an empty agent at the same address, whose first sync is refused before the sidecar starts.
/// One pod has died meanwhile.
pub fn takeover() {
    let world = World::new(3);
    let ids = add_pods(&world, 110);
    let (mut agent, mut sidecar) = world.ready_pod(&world.client(10));
    let (mut heals, mut gaps) = (Vec::new(), Vec::new());
    for _ in 0..10 {
        let ghost = world.pods.serve("ghost", "web", "2001:db8::ffff");
        world.await_health(&ghost, "passing");
        sidecar.stop(Signal::SIGKILL);
        world.pods.delete("ghost");
        agent.stop(Signal::SIGKILL);
        agent = world.client(10).start(&world);
        eventually("the name to be reserved", || agent.log().contains("is reserved by node"));
        sidecar = world.sidecar(&agent.spec).start(&world);
        // The takeover is allowed once gossip has confirmed the name, by the agent's first join of itself.
        time_until(2, || {
            agent
                .log()
                .lines()
                .any(|line| line.contains("joining") && line.contains(&format!("{}:8301", agent.spec.ip)))
        });
        let (mut absent_for, mut asked_at) = (vec![Duration::ZERO; ids.len()], Instant::now());
        heals.push(time_until(10, || {
            // The text is searched and not parsed, so that looking costs little.
            let read = |path: &str| {
                world.server().call(Method::GET, &format!("{path}/{}", world.node), &Value::Null).1
            };
            let entry = read("catalog/node");
            let listed: BTreeSet<_> =
                entry.split("\"ID\":\"").filter_map(|rest| rest.split('"').next()).collect();
            let since = std::mem::replace(&mut asked_at, Instant::now()).elapsed();
            ids.iter()
                .zip(&mut absent_for)
                .filter(|(id, _)| !listed.contains(id.as_str()))
                .for_each(|(_, total)| *total += since);
            let is_done = || read("health/node").matches("\"Status\":\"passing\"").count() == 111;
            !listed.contains(ghost.as_str()) && is_done() && agent.services() == ids
        }));
        gaps.extend(absent_for.into_iter().max());
        assert!(is_whole(&world, &agent.node_id(), &ids));
        sidecar.await_state("ready");
    }
    report("from the takeover being allowed to a whole entry", heals);
    report("the longest that a live service was out of the catalog", gaps);
}

pub fn drift() {
    let world = World::new(3);
    let ids = add_pods(&world, 11);
    let (agent, _sidecar) = world.ready_pod(&world.client(10));
    let stale = json!({"Node": world.node, "Address": agent.spec.ip, "SkipNodeUpdate": true, "Service": {"Service": "stale"}});
    for (what, path, damage) in [
        ("node deleted", "catalog/deregister", json!({"Node": world.node})),
        ("service deleted", "catalog/deregister", json!({"Node": world.node, "ServiceID": ids[0]})),
        ("stale service added", "catalog/register", stale),
    ] {
        let node_id = agent.node_id();
        let mend = |_| {
            std::thread::sleep(secs(2));
            world.server().put(path, damage.clone());
            time_until(10, || is_whole(&world, &node_id, &ids))
        };
        report(what, (0..10).map(mend).collect());
    }
}

/// A crash, then a pod at a new address at once, under a supervisor that restarts the agent.
pub fn gossip() {
    let heal = |_| {
        let world = World::new(3);
        let ids = add_pods(&world, 11);
        let (mut old, _) = world.ready_pod(&world.client(10));
        let (node_id, killed_at) = (old.node_id(), Instant::now());
        old.stop(Signal::SIGKILL);
        let client = world.client(11);
        let (mut agent, sidecar) = world.start_pod(&client, &world.sidecar(&client));
        sidecar.await_condition("GossipDown", "");
        time_until(50, || {
            if !agent.is_running() {
                agent = client.start(&world);
            }
            sidecar.is_ready() && is_whole(&world, &node_id, &ids)
        });
        killed_at.elapsed()
    };
    report("gossip shut down, from the kill to Ready", at_once(0..5, heal));
}

/// Both containers get SIGTERM, about 4 s after the agent's start, when a sync of its own is often due.
pub fn leave() {
    let ten_leaves = |_| {
        let world = World::new(3);
        add_pods(&world, 11);
        let leave = |host| {
            let client = world.client(host);
            let (mut agent, mut sidecar) = world.start_pod(&client, &world.sidecar(&client));
            eventually("Ready", || sidecar.is_ready());
            let began = Instant::now();
            agent.signal(Signal::SIGTERM);
            sidecar.stop(Signal::SIGTERM);
            let took = began.elapsed();
            agent.wait();
            (
                took,
                [
                    world.entry().is_null(),
                    sidecar.log().contains("leave confirmed"),
                    sidecar.log().contains("removed our entry"),
                ],
            )
        };
        (10..20).map(leave).collect::<Vec<_>>()
    };
    let leaves = at_once(0..5, ten_leaves).concat();
    let count = |which: usize| leaves.iter().filter(|(_, outcome)| outcome[which]).count();
    println!(
        "of {}: {} left no entry, {} were confirmed, {} needed our removal",
        leaves.len(),
        count(0),
        count(1),
        count(2)
    );
    report("SIGTERM to the sidecar's exit", leaves.iter().map(|(took, _)| *took).collect());
}
