//! What a busy node costs, and whether that fits the shipped container.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::sources::world_with_connect;
use crate::support::*;
use crate::{add_pods, report, sizes, time_until, usage};

const NAMESPACES: usize = 10;

/// A quarter of its pods come from each source. The pod in place `n` is replaced by one of a later generation.
struct BusyNode {
    sidecar: Sidecar,
    agent: Agent,
    namespaces: Vec<Namespace>,
    generations: Vec<usize>,
    _world: World,
}

impl BusyNode {
    fn new(pods: usize) -> Self {
        let world = world_with_connect();
        world.allow_every_feature();
        let namespace = |n| world.pods.plane.namespace(&format!("{}-{n}", world.pods.name), &world.node);
        let namespaces: Vec<_> = (0..NAMESPACES).map(namespace).collect();
        for namespace in &namespaces {
            namespace.expose("mesh", json!({}));
            namespace.expose("synced", json!({}));
            namespace.annotate_service("synced", json!({"consul.hashicorp.com/service-sync": "true"}));
        }
        let client = world.client(10);
        let spec = world.sidecar_with_every_feature(&client).args(&["--services"]);
        let spec = spec.env("TENDER_REGISTRATIONS_DIR", world.path("disk").display());
        let (agent, sidecar) = world.start_gated_pod(&client, &spec);
        let node = Self { sidecar, agent, namespaces, generations: vec![0; pods], _world: world };
        (0..pods).for_each(|n| node.add(n));
        node.await_rest();
        node
    }

    /// Its namespace, name and address. The agent dials a proxy's, so they are on loopback.
    fn pod(&self, n: usize) -> (&Namespace, String, String) {
        let generation = self.generations[n];
        let ip = format!("127.{}.{}.{}", 10 + generation, n / 250, 1 + n % 250);
        (&self.namespaces[n / 4 % NAMESPACES], format!("pod-{n}-{generation}"), ip)
    }

    fn add(&self, n: usize) {
        let (namespace, name, ip) = self.pod(n);
        let env: Vec<_> =
            (0..45).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(110)})).collect();
        let ports = json!([{"name": "http", "containerPort": 8080}]);
        let spec = json!({"containers": [{"name": "app", "image": "app", "env": env, "ports": ports}]});
        let run = |metadata| drop(namespace.run(&name, &ip, json!({"metadata": metadata, "spec": spec})));
        match n % 4 {
            0 => run(json!({"annotations": {"consul-tender/service": "annotated"}})),
            1 => run(json!({"labels": {"app": "synced"}})),
            2 => {
                namespace.inject(&name, "mesh", json!({}));
                namespace.set_status(&name, &ip, true);
            }
            _ => {
                run(json!({}));
                // With the same tags they are each other's siblings, so one that terminates is hidden.
                self.register(&name, &ip, "replica");
            }
        }
    }

    fn register(&self, id: &str, address: &str, tag: &str) {
        let check = json!({"TTL": "1h", "Status": "passing"});
        let service = json!({"ID": id, "Name": "own", "Address": address, "Tags": [tag], "Check": check});
        self.agent.put("agent/service/register", service);
    }

    fn await_rest(&self) {
        let services = (0..self.generations.len()).map(|n| if n % 4 == 2 { 2.0 } else { 1.0 }).sum::<f64>();
        let mut writes = 0.0;
        within(secs(600), "rest", || {
            sleep(secs(3));
            let earlier = std::mem::replace(&mut writes, self.sidecar.metric("actions_total", ""));
            earlier == writes && self.sidecar.metric("services{", "catalog") == services
        });
    }

    /// Makes one change each second for a minute, with probes and scrapes as on a cluster.
    fn measure(&mut self, what: &str, mut change: impl FnMut(&mut Self, usize)) {
        let cpu = |node: &Self| [&*node.sidecar, &*node.agent].map(|process| usage::cpu(process).unwrap());
        let (before, began) = (cpu(self), Instant::now());
        for second in 0..60 {
            change(self, second);
            let routes = [("/livez", 5), ("/readyz", 5), ("/metrics", 15)];
            routes
                .iter()
                .filter(|(_, every)| second % every == 0)
                .for_each(|(route, _)| drop(self.sidecar.get(route)));
            sleep((began + secs(second as u64 + 1)).saturating_duration_since(Instant::now()));
        }
        let [own, agent] =
            [0, 1].map(|n| (cpu(self)[n] - before[n]).div_duration_f64(began.elapsed()) * 1000.0);
        let [resident, peak] =
            ["VmRSS", "VmHWM"].map(|field| usage::mebibytes(&self.sidecar, field).unwrap());
        let ledger = self.agent.spec.data_dir.join("services/../consul-tender.ledger");
        let ledger = fs::metadata(ledger).unwrap().len() >> 10;
        println!(
            "{} pods, {what}: {own:.1} millicores (the agent {agent:.0}), {resident:.1} MiB ({peak:.1} at peak), \
             a ledger of {ledger} KiB",
            self.generations.len(),
        );
    }
}

pub fn churn() {
    for pods in sizes() {
        let mut node = BusyNode::new(pods);
        node.measure("at rest", |_, _| ());
        node.measure("a pod turns unready, or Ready again", |node, second| {
            let (namespace, name, ip) = node.pod(second / 2 % pods);
            namespace.set_status(&name, &ip, second % 2 == 1);
        });
        node.measure("a pod terminates, goes, or comes", |node, second| {
            let n = second / 3 % pods;
            let (namespace, name, _) = node.pod(n);
            match second % 3 {
                0 => namespace.begin_deleting(&name),
                1 => namespace.delete(&name),
                _ => {
                    node.generations[n] += 1;
                    node.add(n);
                }
            }
        });
        node.measure("an application replaces 20 IDs", |node, second| {
            for n in 0..20 {
                let id = format!("job-{second}-{n}");
                node.register(&id, &node.pod(3).2, &id);
                let earlier = format!("agent/service/deregister/job-{}-{n}", second.wrapping_sub(1));
                node.agent.call(Method::PUT, &earlier, &Value::Null);
            }
        });
    }
}

/// A control group with a CPU limit, as the kubelet sets one. Needs root.
pub struct CpuLimit(PathBuf);

impl CpuLimit {
    pub fn apply_to(&self, sidecar: &Sidecar) {
        fs::write(self.0.join("cgroup.procs"), sidecar.id().to_string()).unwrap();
    }

    pub fn new(millicores: u32) -> Self {
        let is_v1 = Path::new("/sys/fs/cgroup/cpu").exists();
        let root = Path::new(if is_v1 { "/sys/fs/cgroup/cpu" } else { "/sys/fs/cgroup" });
        let group = root.join(format!("consul-tender-{:08x}", fastrand::u32(..)));
        fs::create_dir(&group).expect("this benchmark needs root");
        let quota = group.join(if is_v1 { "cpu.cfs_quota_us" } else { "cpu.max" });
        fs::write(quota, (millicores * 100).to_string()).unwrap();
        Self(group)
    }
}

impl Drop for CpuLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// From an empty agent's first answer to 500 services in the catalog, with and without a CPU limit, in turns.
pub fn throttled() {
    let list = std::env::var("MILLICORES").unwrap_or("100".into());
    let limits =
        list.split(',').map(|limit| limit.trim().parse().expect("MILLICORES is a comma list of numbers"));
    let mut cases: Vec<(Option<u32>, Vec<Duration>)> =
        [None].into_iter().chain(limits.map(Some)).map(|limit| (limit, Vec::new())).collect();
    let world = World::new(3);
    world.allow_every_feature();
    add_pods(&world, 500);
    for _ in 0..7 {
        for (limit, times) in &mut cases {
            times.push(restore(&world, *limit));
        }
    }
    let mut unlimited = None;
    for (limit, times) in cases {
        let median = report(&limit.map_or("no limit".into(), |limit| format!("{limit}m")), times);
        println!("  {:.2} times as long", median.div_duration_f64(*unlimited.get_or_insert(median)));
    }
}

fn restore(world: &World, limit: Option<u32>) -> Duration {
    let (group, client) = (limit.map(CpuLimit::new), world.client(10));
    let mut spec = world.sidecar_with_every_feature(&client).args(&["--bridge=false"]);
    if let Some(CpuLimit(group)) = &group {
        spec = spec.after(world, &format!("echo $$ > {}/cgroup.procs", group.display()));
    }
    let sidecar = world.start_at_gate(&client, &spec);
    let mut agent = client.spawn(world);
    time_until(2, || agent.call(Method::GET, "agent/members", &Value::Null).0 != 0);
    // The text is searched and not parsed, so that looking costs little.
    let path = format!("health/node/{}", world.node);
    let time = time_until(100, || {
        world.server().call(Method::GET, &path, &Value::Null).1.matches("\"CheckID\"").count() > 500
    });
    println!("{limit:?}: {time:.2?}, {:.0?} of CPU since its start", usage::cpu(&sidecar).unwrap());
    drop(sidecar);
    agent.stop(Signal::SIGTERM);
    eventually("the node to be gone", || {
        world.server().put("catalog/deregister", json!({"Node": world.node}));
        world.entry().is_null()
    });
    time
}
