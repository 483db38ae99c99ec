//! The sidecar and catalog sync run side by side while pods come, go, and turn unready.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::*;

const SERVICES: usize = 6;
const SLOTS: usize = 24;

#[test]
fn neither_removes_the_others_live_entries() {
    let span = secs(std::env::var("CHURN_SECONDS").map_or(300, |seconds| seconds.parse().unwrap()));
    let lab = SyncWorld::new();
    let world = &lab.world;
    (0..SERVICES).for_each(|n| world.pods.expose(&format!("web-{n}"), json!({})));
    let of_sync = Proxy::start(&world.ip(201), &format!("http://{}", world.server().address()));
    // Often enough to look many times, and slowly enough that a pod can change between a look and its removal.
    let _sync = lab.start_sync(&of_sync.address, &["-consul-write-interval=3s"]);
    let client = world.client(10);
    let (of_sidecar, spec) =
        world.proxy_agent(world.sidecar(&client).args(&["--services-default", "--hide=deregister"]));
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");

    // By slot: the pod's number, and whether it is Ready.
    let mut pods: BTreeMap<usize, (usize, bool)> = BTreeMap::new();
    let ip = |number: usize| format!("198.19.{}.{}", number / 250, number % 250 + 1);
    let id = |slot: usize, number| {
        let name = format!("web-{}-{}", slot % SERVICES, world.pods.name);
        format!("{name}-{}", sha1_smol::Sha1::from(format!("{name}-{}", ip(number))).digest())
            .chars()
            .take(name.len() + 13)
            .collect::<String>()
    };
    let (began, mut changes, mut seen) = (Instant::now(), 0, 0);
    while began.elapsed() < span {
        let slot = fastrand::usize(..SLOTS);
        match pods.remove(&slot) {
            None => {
                world.pods.create(
                    &format!("p{changes}"),
                    json!({"metadata": {"labels": {"app": format!("web-{}", slot % SERVICES)}}}),
                );
                world.pods.set_status(&format!("p{changes}"), &ip(changes), false);
                pods.insert(slot, (changes, false));
            }
            Some((number, true)) if fastrand::bool() => world.pods.delete(&format!("p{number}")),
            Some((number, ready)) => {
                world.pods.set_status(&format!("p{number}"), &ip(number), !ready);
                pods.insert(slot, (number, !ready));
            }
        }
        changes += 1;
        std::thread::sleep(Duration::from_millis(200));
        let live: Vec<_> = pods
            .iter()
            .filter(|(_, (_, ready))| *ready)
            .map(|(slot, (number, _))| id(*slot, *number))
            .collect();
        let writes = of_sync.writes();
        for (_, body) in writes[seen..]
            .iter()
            .filter(|(request, body)| request.contains("deregister") && body["Node"] == world.node)
        {
            assert!(
                !live.iter().any(|id| body["ServiceID"] == *id),
                "after {changes} changes sync removed {body}"
            );
        }
        seen = writes.len();
    }

    let mut live: Vec<_> =
        pods.iter().filter(|(_, (_, ready))| *ready).map(|(slot, (number, _))| id(*slot, *number)).collect();
    live.sort();
    eventually("both to have every live instance", || {
        keys(&lab.synced()) == live && live.iter().all(|id| world.health(id) == "passing")
    });
    assert!(
        of_sidecar.writes().iter().all(|(request, body)| !format!("{request}{body}").contains(SYNC_NODE))
    );
    let removed = |node: &str| {
        of_sync
            .writes()
            .iter()
            .filter(|(request, body)| request.contains("deregister") && body["Node"] == node)
            .count()
    };
    assert!(removed(SYNC_NODE) > 0, "sync has been at work");
    println!(
        "{changes} changes; sync removed {} entries of its own, and {} dead ones of ours",
        removed(SYNC_NODE),
        removed(&world.node)
    );
}
