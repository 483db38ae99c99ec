//! `--services` beside the real catalog sync: 110 pods of 30 Services, each in a namespace of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::footprint::measure_at_rest;
use crate::support::*;
use crate::{at_once, report};

const SERVICES: usize = 30;
const PODS: usize = 110;
/// By name, with the seconds between two of its writes.
const SYNCS: [(&str, f64); 2] = [("catalog sync at its fastest", 0.01), ("catalog sync", 30.0)];

struct Cluster {
    lab: SyncWorld,
    namespaces: Vec<Namespace>,
}

fn ip(pod: usize) -> String {
    format!("192.0.2.{}", pod + 1)
}

impl Cluster {
    fn new() -> Self {
        let lab = SyncWorld::new();
        let namespaces = (0..SERVICES)
            .map(|n| lab.world.pods.plane.namespace(&format!("n{n}"), &lab.world.node))
            .collect();
        let cluster = Self { lab, namespaces };
        cluster.namespaces.iter().for_each(|namespace| namespace.expose("web", json!({})));
        (0..PODS).for_each(|pod| cluster.create(pod));
        cluster
    }

    fn create(&self, pod: usize) {
        self.home(pod).run(&format!("p{pod}"), &ip(pod), json!({"metadata": {"labels": {"app": "web"}}}));
    }

    fn home(&self, pod: usize) -> &Namespace {
        &self.namespaces[pod % SERVICES]
    }

    fn start_sidecar(&self, spec: impl FnOnce(SidecarSpec) -> SidecarSpec) -> (Agent, Sidecar) {
        let (world, client) = (&self.lab.world, self.lab.world.client(10));
        let pod = world.start_gated_pod(
            &client,
            &spec(world.sidecar_with_every_feature(&client).args(&["--services-default"])),
        );
        pod.1.await_state("ready");
        pod
    }

    fn start_sync(&self, consul: &str, every: f64) -> Process {
        self.lab.start_sync(consul, &[&format!("-consul-write-interval={every}s")])
    }

    /// Times each change until a blocking query of `?passing` shows it. One pod of each Service stays as it is,
    /// so that a deleted pod's instance has a passing sibling.
    fn measure(&self, name: &str) {
        // By address: whether it is passing, and since when.
        let (seen, done) = (Mutex::new(BTreeMap::<String, (bool, Instant)>::new()), AtomicBool::new(false));
        let follow = |service: usize| {
            let (client, mut index) = (http().build().unwrap(), "0".to_owned());
            while !done.load(Ordering::Relaxed) {
                let url = format!(
                    "http://{}/v1/health/service/web-n{service}?passing&wait=5s&index={index}",
                    self.lab.world.server().address()
                );
                let reply = client.get(url).send().unwrap();
                index = reply.headers()["x-consul-index"].to_str().unwrap().into();
                let (instances, now) = (reply.json::<Vec<Value>>().unwrap(), Instant::now());
                for address in (service..PODS).step_by(SERVICES).map(ip) {
                    let passes = instances.iter().any(|instance| instance["Service"]["Address"] == address);
                    let mut seen = seen.lock().unwrap();
                    let last = seen.entry(address).or_insert((passes, now));
                    *last = if last.0 == passes { *last } else { (passes, now) };
                }
            }
        };
        let time = |passes: bool, change: &dyn Fn(usize)| -> Vec<Duration> {
            let change = |pod| {
                sleep(Duration::from_millis(fastrand::u64(100..650)));
                let began = Instant::now();
                change(pod);
                (ip(pod), began)
            };
            let changes: Vec<_> = (SERVICES..PODS).map(change).collect();
            let all_are = || {
                (0..PODS).all(|pod| {
                    seen.lock()
                        .unwrap()
                        .get(&ip(pod))
                        .is_some_and(|(is, _)| *is == (passes || pod < SERVICES))
                })
            };
            within(secs(180), "every change", all_are);
            changes
                .iter()
                .map(|(address, began)| seen.lock().unwrap()[address].1.saturating_duration_since(*began))
                .collect()
        };
        std::thread::scope(|scope| {
            (0..SERVICES).for_each(|service| drop(scope.spawn(move || follow(service))));
            let measured = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                within(secs(180), "every pod", || {
                    seen.lock().unwrap().values().filter(|(passes, _)| *passes).count() == PODS
                });
                let set_ready = |ready| {
                    time(ready, &|pod| self.home(pod).set_status(&format!("p{pod}"), &ip(pod), ready))
                };
                report(
                    &format!("{name}, a change of readiness"),
                    [set_ready(false), set_ready(true)].concat(),
                );
                let delete = || {
                    let times = time(false, &|pod| self.home(pod).begin_deleting(&format!("p{pod}")));
                    time(true, &|pod| {
                        self.home(pod).delete(&format!("p{pod}"));
                        self.create(pod);
                    });
                    times
                };
                report(&format!("{name}, a deletion"), [delete(), delete()].concat());
            }));
            done.store(true, Ordering::Relaxed);
            measured.unwrap();
        });
    }
}

pub fn latency() {
    let ours = Cluster::new();
    let pod = ours.start_sidecar(|spec| spec);
    ours.measure("consul-tender");
    drop((pod, ours));
    for (name, every) in SYNCS {
        let cluster = Cluster::new();
        let _sync = cluster.start_sync(&cluster.lab.world.server().address(), every);
        cluster.measure(name);
    }
}

/// Every pod is live throughout, so each deregistration that a proxy sees is one too many.
pub fn restarts() {
    let count = |name: &str, proxy: &Proxy, mut restart: Box<dyn FnMut() + '_>| {
        let removed_by = |_| {
            let before = proxy.writes().len();
            restart();
            let writes = proxy.writes().split_off(before);
            let removals = writes.iter().filter(|(request, _)| request.contains("deregister"));
            removals.map(|removal| format!("{removal:?}")).collect::<BTreeSet<_>>().len()
        };
        let removed: Vec<_> = (0..20).map(removed_by).collect();
        println!(
            "{name}: {} live instances deregistered in 20 restarts: {removed:?}",
            removed.iter().sum::<usize>()
        );
    };
    at_once([None, Some(SYNCS[0]), Some(SYNCS[1])], |sync| {
        let cluster = Cluster::new();
        let world = &cluster.lab.world;
        let Some((name, every)) = sync else {
            let mut proxy = None;
            let (_agent, mut sidecar) = cluster.start_sidecar(|spec| {
                let (started, spec) = world.proxy_agent(spec);
                proxy = Some(started);
                spec
            });
            let restart = || {
                sidecar.stop(Signal::SIGTERM);
                sidecar = sidecar.spec.start(world);
                eventually("every service", || sidecar.metric("services", "wanted") == PODS as f64);
                sidecar.await_fresh_pass();
            };
            return count("consul-tender", &proxy.unwrap(), Box::new(restart));
        };
        let proxy = Proxy::start(&world.ip(201), &format!("http://{}", world.server().address()));
        let start = || {
            let (before, sync) = (proxy.writes().len(), cluster.start_sync(&proxy.address, every));
            within(secs(180), "a write of every instance", || {
                let written = proxy.writes().split_off(before);
                written
                    .iter()
                    .filter_map(|(_, body)| body["Service"]["ID"].as_str())
                    .collect::<BTreeSet<_>>()
                    .len()
                    == PODS
            });
            sync
        };
        let mut sync = start();
        let restart = || {
            sync.stop(Signal::SIGTERM);
            sync = start();
        };
        count(name, &proxy, Box::new(restart));
    });
}

/// With 5,000 Services, spread over the node's 30 namespaces: the most that it can have to hold.
pub fn footprint() {
    let cluster = Cluster::new();
    let (_agent, sidecar) = cluster.start_sidecar(|spec| spec);
    println!("30 Services: {}", measure_at_rest(&sidecar, 1));
    for n in SERVICES..5000 {
        cluster.home(n).expose(&format!("other-{n}"), json!({"clusterIP": "None"}));
    }
    println!("5,000 Services: {}", measure_at_rest(&sidecar, 1));
    let spec = sidecar.spec.clone();
    drop(sidecar);
    let sidecar = spec.start(&cluster.lab.world);
    println!("the same, from a new start: {}", measure_at_rest(&sidecar, 1));
    assert_eq!(sidecar.metric("services", "wanted"), PODS as f64);
}
