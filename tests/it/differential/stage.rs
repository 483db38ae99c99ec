//! The truth about the applications. Each step goes to both clusters, whose answers are then compared.
//!
//! The checks are TTL checks whose results the story delivers, so that they run at the same step on both sides.

use std::time::Instant;

use serde_json::{Value, json};

use super::callers::{Answer, Caller, ask};
use super::cluster::Cluster;
use crate::support::*;

const QUERIES: [&str; 5] = ["web", "database", "daemon", "vault", "vault&tag=active"];
const NODE_IP: &str = "198.51.100.1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum App {
    /// Each pod registers its IP.
    Web,
    /// The same, and the leader has the tag `active`.
    Vault,
    /// A StatefulSet of one, which was registered once at its DNS name.
    Database,
    /// A DaemonSet, which was registered once at its host port.
    Daemon,
}

impl App {
    pub fn service(self) -> &'static str {
        ["web", "vault", "database", "daemon"][self as usize]
    }
}

struct Pod {
    name: String,
    app: App,
    node: usize,
    ip: String,
    /// What its service is registered at.
    address: String,
    serves: bool,
    terminating: bool,
}

struct Instance {
    id: String,
    app: App,
    node: usize,
    address: String,
}

/// What one query gives.
#[derive(Debug, Default)]
struct View {
    stock: Answer,
    tended: Answer,
    /// Those of stock's that serve.
    serving: Answer,
}

pub struct Stage {
    callers: [Caller; QUERIES.len()],
    stock: Cluster,
    tended: Cluster,
    pods: Vec<Pod>,
    instances: Vec<Instance>,
    views: [View; QUERIES.len()],
    started: usize,
    /// How often stock gave a dead instance, and the sidecar did not.
    pub spared: usize,
}

impl Stage {
    pub fn new() -> Self {
        let (stock, tended) = (Cluster::new(false), Cluster::new(true));
        let callers = QUERIES.map(|query| Caller::start(tended.world.server(), query));
        let (pods, instances, views, started, spared) = Default::default();
        Self { callers, stock, tended, pods, instances, views, started, spared }
    }

    /// Oldest first.
    pub fn pods_of(&self, service: &str) -> Vec<String> {
        self.pods.iter().filter(|pod| pod.app.service() == service).map(|pod| pod.name.clone()).collect()
    }

    pub fn pods_on(&self, node: usize) -> impl Iterator<Item = (String, App)> {
        self.pods.iter().filter(move |pod| pod.node == node).map(|pod| (pod.name.clone(), pod.app))
    }

    /// The pod gets the node's lowest free IP, so that addresses are reused.
    pub fn start(&mut self, app: App, node: usize) {
        self.started += 1;
        let is_free = |ip: &String| self.pods.iter().all(|pod| pod.ip != *ip);
        let ip = (1..).map(|n| format!("192.0.2.{}", 100 * node + n)).find(is_free).unwrap();
        let (pods, own) = (&self.tended.nodes[node], format!("{}-{}", app.service(), self.started));
        let (name, address, spec) = match app {
            App::Web | App::Vault => (own, ip.clone(), json!({})),
            App::Database => (
                "db-0".into(),
                format!("db-0.db.{}.svc", pods.name),
                json!({"hostname": "db-0", "subdomain": "db"}),
            ),
            App::Daemon => {
                let ports = json!([{"containerPort": 80, "hostPort": 80}]);
                (
                    own,
                    NODE_IP.into(),
                    json!({"containers": [{"name": "app", "image": "app", "ports": ports}]}),
                )
            }
        };
        pods.run(&name, &ip, json!({"spec": spec}));
        pods.patch_status(&name, json!({"hostIP": NODE_IP, "hostIPs": [{"ip": NODE_IP}]}));
        let is_registered = address != ip && self.instances.iter().any(|one| one.app == app);
        if !is_registered {
            let id = if address == ip { name.clone() } else { app.service().into() };
            self.instances.push(Instance { id: id.clone(), app, node, address: address.clone() });
            self.register(&id, &[]);
        }
        self.pods.push(Pod { name: name.clone(), app, node, ip, address, serves: true, terminating: false });
        self.compare(&format!("{name} starts on node {node}"), false);
    }

    pub fn elect(&mut self, leader: &str) {
        self.register(leader, &["active"]);
        self.pods_of("vault").iter().filter(|pod| *pod != leader).for_each(|pod| self.register(pod, &[]));
        self.compare(&format!("{leader} is elected"), true);
    }

    pub fn terminate(&mut self, names: &[String]) {
        std::thread::scope(|scope| {
            let pods = &self.tended.nodes[0];
            names.iter().for_each(|name| drop(scope.spawn(move || pods.begin_deleting(name))));
        });
        names.iter().for_each(|name| self.pod(name).terminating = true);
        self.compare(&format!("{names:?} begin to terminate"), false);
    }

    pub fn set_serving(&mut self, name: &str, serves: bool) {
        self.pod(name).serves = serves;
        let ip = self.pod(name).ip.clone();
        self.tended.nodes[0].set_status(name, &ip, serves);
        self.compare(&format!("{name} {}", if serves { "recovers" } else { "stops" }), false);
    }

    /// Only what the pod has registered for itself.
    pub fn deregister(&mut self, name: &str) {
        for instance in Vec::from_iter(self.instances.extract_if(.., |one| one.id == name)) {
            self.tell_agents(instance.node, &format!("service/deregister/{name}"), &Value::Null);
        }
        self.compare(&format!("{name} deregisters"), false);
    }

    pub fn remove(&mut self, name: &str) {
        self.tended.nodes[0].delete(name);
        self.pods.retain(|pod| pod.name != name);
        self.compare(&format!("{name} is gone"), false);
    }

    /// A check passes on the answer of whichever pod has the address.
    pub fn run_checks(&mut self) {
        for Instance { id, node, address, .. } in &self.instances {
            let answers = self.pods.iter().any(|pod| pod.serves && pod.address == *address);
            self.tell_agents(
                *node,
                &format!("check/{}/service:{id}", if answers { "pass" } else { "fail" }),
                &Value::Null,
            );
        }
        self.compare("the checks run", true);
    }

    pub fn restart_agent(&mut self, node: usize) {
        [&mut self.stock, &mut self.tended].into_iter().for_each(|cluster| cluster.restart_agent(node));
        self.compare(&format!("the agent of node {node} restarts"), false);
    }

    pub fn restart_sidecar(&mut self, node: usize) {
        let sidecar = &mut self.tended.sidecars[node];
        sidecar.stop(Signal::SIGKILL);
        *sidecar = sidecar.spec.start(&self.tended.world);
        self.compare(&format!("the sidecar of node {node} restarts"), false);
    }

    fn pod(&mut self, name: &str) -> &mut Pod {
        self.pods.iter_mut().find(|pod| pod.name == name).unwrap()
    }

    fn tell_agents(&self, node: usize, path: &str, body: &Value) {
        [&self.stock, &self.tended].iter().for_each(|cluster| cluster.tell_agent(node, path, body));
    }

    fn register(&self, id: &str, tags: &[&str]) {
        let Instance { app, node, address, .. } = self.instances.iter().find(|one| one.id == id).unwrap();
        let service = json!({"ID": id, "Name": app.service(), "Address": address, "Port": 80, "Tags": tags, "Check": {"TTL": "1h"}});
        self.tell_agents(*node, "service/register", &service);
    }

    /// The pod that an instance stands for, if that serves.
    fn server_of(&self, id: &str) -> Option<&Pod> {
        let instance = self.instances.iter().find(|one| one.id == id)?;
        let is_its =
            |pod: &&Pod| if id == instance.app.service() { pod.app == instance.app } else { pod.name == id };
        self.pods.iter().find(is_its).filter(|pod| pod.serves)
    }

    fn view(&self, query: &str) -> View {
        let [stock, tended] = [&self.stock, &self.tended].map(|cluster| ask(cluster.world.server(), query));
        let serving = stock.iter().filter(|id| self.server_of(id).is_some()).cloned().collect();
        View { stock, tended, serving }
    }

    /// A terminating pod's instance may be missing, for as long as callers get another.
    fn harm(&self, View { stock, tended, serving }: &View) -> Option<String> {
        let may_go = |id: &str| !tended.is_empty() && self.server_of(id).is_some_and(|pod| pod.terminating);
        let lost = serving.difference(tended).find(|id| !may_go(id));
        let dead = tended.difference(stock).find(|id| self.server_of(id).is_none());
        lost.map(|id| format!("callers lose {id}, which serves"))
            .or(dead.map(|id| format!("callers get {id}, which is dead")))
    }

    /// `fails_a_sibling` is for a step that can take away the only listed instance. Callers then go without until
    /// the sidecar has shown the hidden one again. No other step may leave them empty-handed for even one answer.
    fn compare(&mut self, step: &str, fails_a_sibling: bool) {
        println!("  {step}");
        self.tended.sidecars.iter().for_each(Sidecar::await_fresh_pass);
        for (n, query) in QUERIES.into_iter().enumerate() {
            let (deadline, mut view) = (Instant::now() + PATIENCE, self.view(query));
            while let Some(harm) = self.harm(&view) {
                assert!(Instant::now() < deadline, "after \"{step}\", {harm}: {query} gives {view:?}");
                std::thread::sleep(secs(1) / 20);
                view = self.view(query);
            }
            let (before, answers) = (&self.views[n], self.callers[n].take_answers());
            let was_hiding = !before.serving.is_subset(&before.tended);
            let had_gap = !before.serving.is_disjoint(&view.serving) && answers.iter().any(Answer::is_empty);
            assert!(
                !had_gap || fails_a_sibling && was_hiding,
                "at \"{step}\", {query} had a gap: {answers:?}"
            );
            self.spared +=
                view.stock.difference(&view.serving).filter(|id| !view.tended.contains(*id)).count();
            self.views[n] = view;
        }
    }
}
