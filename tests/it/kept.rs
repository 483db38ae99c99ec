//! The node's disk keeps the agent's registrations, with the settings that the manifests ship.

mod directories;
mod first_rollout;
mod handover;
mod inputs;
mod placeholders;
mod release_0_2;
mod way_out;

use std::collections::BTreeSet;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

type ClientPod = (Agent, Sidecar);

/// A node with a client DaemonSet, whose controller the test plays.
struct Node {
    world: World,
    disk: PathBuf,
    /// The spec of the client pod that runs.
    template: Value,
}

impl Deref for Node {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Node {
    fn new() -> Self {
        Self::of(World::new(1))
    }

    fn of(world: World) -> Self {
        world.allow_every_feature();
        let disk = world.path("disk");
        let node = Self { template: world.pods.own_daemon_set(&disk), world, disk };
        node.next_own_pod();
        node
    }

    fn daemon_sets(&self, rest: &str) -> String {
        format!("/apis/apps/v1/namespaces/{}/daemonsets{rest}", self.pods.name)
    }

    /// Changes what the next client pod will be.
    fn roll_out(&self, spec: Value) {
        self.pods.plane.must(
            Method::PATCH,
            &self.daemon_sets("/client"),
            json!({"spec": {"template": {"spec": spec}}}),
        );
    }

    fn next_own_pod(&self) {
        self.pods.next_own_pod(&self.template);
    }

    fn spec(&self, client: &AgentSpec) -> SidecarSpec {
        let spec = self
            .sidecar(client)
            .env("TENDER_JOURNAL_NAMESPACE", &self.pods.name)
            .env("TENDER_FOLLOW_PODS", true);
        spec.env("TENDER_REGISTRATIONS_DIR", self.disk.display()).env("TENDER_LEAVE_TIMEOUT", 30)
    }

    fn start(&self, host: u8) -> ClientPod {
        let client = self.client(host);
        self.start_gated_pod(&client, &self.spec(&client))
    }

    fn start_ready(&self, host: u8) -> ClientPod {
        let pod = self.start(host);
        eventually("Ready", || pod.1.is_ready());
        pod
    }

    /// Deletes the client pod, and returns its sidecar's log. The sidecar calls the leave after its turn, so the
    /// bridge is prepared by then on any machine.
    fn end(&self, (mut agent, mut sidecar): ClientPod) -> String {
        self.pods.begin_deleting(OWN_POD);
        assert!(sidecar.stop(Signal::SIGTERM).success());
        agent.wait();
        self.next_own_pod();
        sidecar.log()
    }

    /// Kills both containers, and starts the next pod at the same address before gossip can notice.
    fn crash(&self, (mut agent, mut sidecar): ClientPod, meanwhile: impl FnOnce()) -> ClientPod {
        let pod = self.at_once(|| {
            sidecar.stop(Signal::SIGKILL);
            agent.stop(Signal::SIGKILL);
            meanwhile();
            self.next_own_pod();
            self.start(10)
        });
        eventually("Ready", || pod.1.is_ready());
        pod
    }

    /// Our user's folder on the disk.
    fn home(&self) -> PathBuf {
        self.disk.join(format!("uid-{}", nix::unistd::geteuid()))
    }

    fn notes(&self) -> Value {
        serde_json::from_slice(&fs::read(self.home().join("consul-tender.notes")).unwrap()).unwrap()
    }

    #[track_caller]
    fn await_noted(&self, check: &str, status: &str) {
        eventually(&format!("{check} to be noted as {status}"), || self.notes()["health"][check] == status);
    }

    /// A pod that started long ago, and registers the service of its name.
    fn application(&self, agent: &Agent, name: &str, host: u8, more: Value) {
        self.pods.run_old(name, &self.ip(host));
        let mut service = json!({"Name": name, "Address": self.ip(host)});
        json_merge(&mut service, more);
        agent.put("agent/service/register", service);
    }

    #[track_caller]
    fn await_owner(&self, id: &str) {
        eventually(&format!("the ledger to have the pod of {id}"), || {
            let ledger = fs::read(self.home().join("consul-tender.ledger")).unwrap_or_default();
            serde_json::from_slice::<Value>(&ledger)
                .is_ok_and(|ledger| ledger["sightings"][id]["owner"].is_object())
        });
    }

    /// Every number of passing instances that a blocking query of each service has seen during the work.
    fn passing_during<T, const N: usize>(
        &self,
        names: [&str; N],
        work: impl FnOnce() -> T,
    ) -> (T, [BTreeSet<usize>; N]) {
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let (done, server) = (&AtomicBool::new(false), &self.server().address());
        let watch = |name| {
            let (mut seen, mut index, client) = (BTreeSet::new(), "0".to_owned(), http().build().unwrap());
            while !done.load(Ordering::Relaxed) {
                let url = format!(
                    "http://{server}/v1/health/service/{name}?passing&stale&wait=300ms&index={index}"
                );
                let Ok(reply) = client.get(url).header("X-Consul-Token", ROOT_TOKEN).send() else { continue };
                if let Some(next) = reply.headers().get("X-Consul-Index") {
                    index = next.to_str().unwrap().into();
                    seen.insert(reply.json::<Vec<Value>>().unwrap().len());
                }
            }
            seen
        };
        std::thread::scope(|scope| {
            let watches = names.map(|name| scope.spawn(move || watch(name)));
            let outcome = (Done(done), work()).1;
            (outcome, watches.map(|watch| watch.join().unwrap()))
        })
    }
}

/// An application's HTTP server, and a check of it.
fn http_check(ip: &str, interval: &str) -> (Proxy, Value) {
    let server = Proxy::start(ip, "");
    server.treat(|_| Treatment::Reply(200, "ok".into()));
    let check =
        json!({"HTTP": format!("http://{}/", server.address), "Interval": interval, "Status": "passing"});
    (server, json!({"Check": check}))
}

fn ttl_check() -> Value {
    json!({"Check": {"TTL": "1h", "Status": "passing"}})
}

/// The content of the agent's files in one of its folders.
pub fn saved(agent: &Agent, folder: &str) -> Vec<Value> {
    let files = fs::read_dir(agent.spec.data_dir.join(folder)).unwrap().map(|file| file.unwrap().path());
    files.filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok()).collect()
}

/// Whether a file is that of a placeholder or of a guard.
fn is_to_be_replaced(file: &Value) -> bool {
    ["RealChkType", "tender-gate:", "tender_placeholder"].iter().any(|mark| file.to_string().contains(mark))
}

#[track_caller]
pub fn await_real_checks(agent: &Agent) {
    let has_one = |folder| saved(agent, folder).iter().any(is_to_be_replaced);
    eventually("every placeholder and guard to go", || !has_one("services") && !has_one("checks"));
}

fn counts<const N: usize>(each: [usize; N]) -> [BTreeSet<usize>; N] {
    each.map(|count| [count].into())
}
