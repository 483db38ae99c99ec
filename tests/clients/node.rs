//! A node whose client pod follows pods, and the kubelet's part in an application's life.

use k8s_openapi::ByteString;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// For a JVM or a database to start on a busy machine.
pub const START: std::time::Duration = std::time::Duration::from_secs(240);

/// Every client has this address, as if behind a host port.
const CLIENT: u8 = 10;

pub struct Node {
    pub agent: Agent,
    pub sidecar: Sidecar,
    pub world: World,
    flags: &'static [&'static str],
}

pub struct Pod {
    pub name: String,
    pub ip: String,
    uid: String,
}

impl Node {
    pub fn new(flags: &'static [&'static str]) -> Self {
        // The applications have no token, so this world is never a secured one.
        let world = World::build(&ControlPlane::shared(), 1, None);
        world.allow_every_feature();
        let (agent, sidecar) = Self::client_pod(&world, flags);
        sidecar.await_state("ready");
        Self { agent, sidecar, world, flags }
    }

    fn client_pod(world: &World, flags: &[&str]) -> (Agent, Sidecar) {
        let client = world.client(CLIENT);
        let sidecar =
            world.sidecar(&client).args(&["--journal-namespace", &world.pods.name, "--follow-pods"]);
        world.start_gated_pod(&client, &sidecar.args(flags))
    }

    /// As a rollout does. The agent leaves, which takes the node and its sessions out of the catalog.
    pub fn stop_client(&mut self) {
        self.world.pods.begin_deleting(OWN_POD);
        self.agent.signal(Signal::SIGTERM);
        assert!(self.sidecar.stop(Signal::SIGTERM).success() && self.agent.wait().success());
        eventually("the node to leave the catalog", || self.world.entry().is_null());
    }

    /// A new pod, with an empty data directory.
    pub fn start_client(&mut self) {
        self.world.renew_own_pod();
        (self.agent, self.sidecar) = Self::client_pod(&self.world, self.flags);
        eventually("the client pod to be Ready", || self.sidecar.is_ready());
    }

    /// A pod that has its address, and is not Ready yet.
    pub fn schedule(&self, name: &str, host: u8) -> Pod {
        let (pods, ip) = (&self.world.pods, self.world.ip(host));
        let uid = pods.create(name, json!({}));
        pods.patch_status(name, json!({"startTime": jiff::Timestamp::now()}));
        pods.set_status(name, &ip, false);
        Pod { name: name.into(), ip, uid }
    }

    pub fn mark_ready(&self, pod: &Pod) {
        self.world.pods.set_status(&pod.name, &pod.ip, true);
    }

    /// Waits until the sidecar has seen the service's pod terminate, and has left the service in discovery.
    #[track_caller]
    pub fn await_spared(&self, id: &str) {
        self.world.await_health(&format!("tender-hide:{id}"), "passing");
        self.sidecar.await_fresh_pass();
        assert!(self.world.is_listed(id));
    }

    fn read(&self, path: &str) -> Value {
        self.world.pods.plane.call(Method::GET, &self.world.pods.path(path), &Value::Null).1
    }

    #[track_caller]
    pub fn await_saved(&self, pod: &Pod) {
        eventually(&format!("the journal to name {} as an owner", pod.name), || {
            let journal = self.read(&format!("secrets/{}", self.world.node))["data"]["journal.json"].take();
            let journal: ByteString = serde_json::from_value(journal).unwrap_or_default();
            String::from_utf8_lossy(&journal.0).contains(&pod.uid)
        });
    }

    /// Waits for the condition, and for its Event on one of the pods.
    #[track_caller]
    pub fn await_advice(&self, pods: &[&Pod], setting: &str) {
        self.sidecar.await_condition("InvalidRegistration", setting);
        within(2 * PATIENCE, &format!("an Event that names {setting}"), || {
            let events = self.read("events?fieldSelector=reason=InvalidRegistration");
            events["items"].as_array().unwrap().iter().any(|event| {
                pods.iter().any(|pod| event["involvedObject"]["uid"] == pod.uid)
                    && event["message"].as_str().unwrap().contains(setting)
            })
        });
    }

    #[track_caller]
    pub fn assert_no_advice(&self) {
        self.sidecar.await_fresh_pass();
        assert_eq!(self.sidecar.condition("InvalidRegistration"), "");
    }

    /// The IDs of the services that have the sidecar's critical check in the catalog.
    pub fn hidden(&self) -> Vec<String> {
        let checks = self.world.checks();
        let critical = checks.iter().filter(|check| check["Status"] == "critical");
        critical
            .filter_map(|check| Some(check["CheckID"].as_str()?.strip_prefix("tender-hide:")?.into()))
            .collect()
    }
}

/// The sorted addresses that a query of `/v1/health/service` gives.
pub fn addresses(server: &Agent, query: &str) -> Vec<String> {
    let found = server.get(&format!("health/service/{query}"));
    let address = |instance: &Value| instance["Service"]["Address"].as_str().unwrap().to_owned();
    let mut addresses: Vec<_> = found.as_array().unwrap().iter().map(address).collect();
    addresses.sort();
    addresses
}
