//! A throttled call waits as long as the API server asks, and goes on where it was.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;

use crate::support::*;

/// Refuses the next request that is `chosen`. Returns the times of all that are.
pub fn throttle_once(proxy: &Proxy, seconds: u64, chosen: fn(&str) -> bool) -> Arc<Mutex<Vec<Instant>>> {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    proxy.treat(move |request| {
        let mut times = noted.lock().unwrap();
        times.extend(chosen(request).then(Instant::now));
        if chosen(request) && times.len() == 1 { Treatment::Throttle(seconds) } else { Treatment::Pass }
    });
    times
}

#[test]
fn a_list_goes_on_from_the_page_that_was_refused() {
    let world = World::new(1);
    world.allow_every_feature();
    // One Service is on each page.
    for name in ["a", "z"] {
        world.pods.run(name, "192.0.2.1", json!({"metadata": {"labels": {"app": name}}}));
        world.pods.expose(name, json!({}));
        world.pods.annotate_service(name, json!({"consul.hashicorp.com/service-sync": "true"}));
    }
    (0..499).for_each(|n| world.pods.expose(&format!("other-{n}"), json!({"clusterIP": "None"})));
    let client = world.client(10);
    let _agent = client.start(&world);

    // The first pause is within a call's deadline, and the second is long enough to be reported.
    for (seconds, is_reported) in [(2, false), (12, true)] {
        let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&["--services"]));
        let times = throttle_once(&proxy, seconds, |request| request.contains("continue="));
        let sidecar = spec.start(&world);
        sidecar.await_state("ready");
        assert_eq!((sidecar.metric("services", "wanted"), world.catalog().len()), (2.0, 2));
        assert_eq!(sidecar.log().contains("cannot list services: HTTP 429"), is_reported);

        let mut lists = proxy.requests(&format!("GET {}", world.pods.path("services")));
        lists.retain(|request| !request.contains("watch="));
        assert!(
            matches!(&*lists, [first, refused, again] if first.contains("limit=500") && refused == again),
            "{lists:?}"
        );
        let times = times.lock().unwrap();
        assert!(times[1] - times[0] >= secs(seconds));
    }
}

#[test]
fn a_pause_takes_no_time_from_the_answer() {
    let world = World::new(1);
    let id = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client));
    let lists = AtomicUsize::new(0);
    // The pause and the delay are each within a call's 10 s, and together they are not.
    proxy.treat(move |request| {
        let is_list = request.contains("spec.nodeName") && !request.contains("watch=");
        match is_list.then(|| lists.fetch_add(1, Relaxed)) {
            Some(0) => Treatment::Throttle(8),
            Some(1) => Treatment::Delay(secs(2)),
            _ => Treatment::Pass,
        }
    });
    let _agent = client.start(&world);
    let sidecar = spec.start(&world);
    world.await_catalog(&[&id]);
    assert!(!sidecar.log().contains("no answer in 10s"));
}

#[test]
fn a_throttled_node_is_not_asked_for_early_and_holds_up_no_pod() {
    let world = World::new(1);
    world.allow_every_feature();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&["--bridge"]));
    let times = throttle_once(&proxy, 300, |request| request.contains("/nodes/"));
    let (_agent, sidecar) = world.start_gated_pod(&client, &spec);
    sidecar.await_condition("KubernetesUnreachable", "cannot get nodes: HTTP 429");
    let id = world.pods.serve("p", "web", "192.0.2.1");
    world.await_catalog(&[&id]);
    world.pods.delete("p");
    world.await_catalog(&[]);
    throughout(secs(3), "the Node was asked for once", || times.lock().unwrap().len() == 1);
}
