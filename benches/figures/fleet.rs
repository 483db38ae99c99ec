//! How long `fleet` takes over a large cluster.

use std::time::{Duration, Instant};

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
