//! One node and its pods, with the sidecar or without.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;
use crate::{add_pods, service_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Each service is registered once.
    NoSidecar,
    /// With the journal and the mesh.
    Tender,
    /// Every feature.
    Bridge,
}

impl Mode {
    pub fn label(self) -> &'static str {
        match self {
            Self::NoSidecar => "no sidecar",
            Self::Tender => "consul-tender",
            Self::Bridge => "consul-tender --bridge",
        }
    }

    fn has_sidecar(self) -> bool {
        matches!(self, Self::Tender | Self::Bridge)
    }
}

pub struct Node {
    pub sidecar: Option<Sidecar>,
    pub agent: Agent,
    /// Between the sidecar and the API server.
    pub api: Proxy,
    pub world: World,
    mode: Mode,
    pods: usize,
    host: u8,
}

impl Node {
    /// Returns once every service is in the catalog.
    pub fn new(mode: Mode, pods: usize, servers: u8) -> Self {
        let world = World::new(servers);
        world.allow_every_feature();
        if mode.has_sidecar() {
            add_pods(&world, pods);
        }
        let api = Proxy::start(&world.ip(200), &world.pods.plane.url());
        let (agent, sidecar) = start_pod(&world, mode, 10, &api);
        let node = Self { sidecar, agent, api, world, mode, pods, host: 10 };
        if !mode.has_sidecar() {
            eventually("the agent to join", || node.agent.has_leader());
            for pod in 0..pods {
                let (address, check) =
                    (format!("2001:db8::{:x}", pod + 1), json!({"TTL": "12h", "Status": "passing"}));
                let service = json!({"ID": format!("pod-{pod:04}"), "Name": service_of(pod, pods), "Address": address, "Check": check});
                node.agent.put("agent/service/register", service);
            }
        }
        node.await_whole();
        node
    }

    /// Whether the agent holds every service, and the catalog has this agent with all of them passing.
    pub fn is_whole(&self) -> bool {
        let (server, name) = (self.world.server(), &self.world.node);
        let Some(own) = self.agent.try_get("agent/self") else { return false };
        let entry = server.try_get(&format!("catalog/node/{name}?filter=ID==none")).unwrap_or_default();
        let checks = || server.call(Method::GET, &format!("health/node/{name}"), &Value::Null).1;
        own["Stats"]["agent"]["services"] == *self.pods.to_string()
            && (&entry["Node"]["ID"], &entry["Node"]["Address"])
                == (&own["Config"]["NodeID"], &own["Member"]["Addr"])
            && checks().matches("\"Status\":\"passing\"").count() == self.pods + 1
    }

    pub fn await_whole(&self) {
        within(secs(300), "the node to be whole", || {
            std::thread::sleep(Duration::from_millis(400));
            self.sidecar
                .as_ref()
                .is_none_or(|sidecar| sidecar.is_ready() && sidecar.count("keep-alive") >= self.pods as u64)
                && self.is_whole()
        });
    }

    /// As the kubelet does in a rollout.
    pub fn end_pod(&mut self) {
        self.world.pods.begin_deleting(OWN_POD);
        self.sidecar.iter().for_each(|sidecar| sidecar.signal(Signal::SIGTERM));
        self.agent.stop(Signal::SIGTERM);
        self.sidecar.take().map(|mut sidecar| sidecar.wait());
    }

    pub fn kill_pod(&mut self) {
        self.sidecar.take().map(|mut sidecar| sidecar.stop(Signal::SIGKILL));
        self.agent.stop(Signal::SIGKILL);
    }

    pub fn start_next_pod(&mut self, at_new_address: bool) {
        self.host += u8::from(at_new_address);
        self.world.renew_own_pod();
        (self.agent, self.sidecar) = start_pod(&self.world, self.mode, self.host, &self.api);
    }

    /// As the kubelet does.
    pub fn restart_agent_if_it_exited(&mut self) {
        if !self.agent.is_running() {
            self.agent = self.agent.spec.start(&self.world);
        }
    }
}

/// So that it counts its calls to the servers.
pub fn metered(client: AgentSpec) -> AgentSpec {
    client.with(json!({"telemetry": {"prometheus_retention_time": "1h", "disable_hostname": true}}))
}

/// The agent's counter also has those that it could not send, of which it logs each.
pub fn server_requests(agent: &Agent) -> f64 {
    let metrics = agent.call(Method::GET, "agent/metrics?format=prometheus", &Value::Null).1;
    let tried = metrics.lines().find_map(|line| line.strip_prefix("consul_client_rpc ")?.parse::<f64>().ok());
    tried.unwrap() - agent.log().matches("No servers available").count() as f64
}

/// Its HTTP address stays, as a host port does.
fn start_pod(world: &World, mode: Mode, host: u8, api: &Proxy) -> (Agent, Option<Sidecar>) {
    let client = metered(world.client(10).with(json!({"bind_addr": world.ip(host)})));
    if !mode.has_sidecar() {
        return (client.start(world), None);
    }
    let spec =
        world.sidecar_with_every_feature(&client).args(&[&format!("--bridge={}", mode == Mode::Bridge)]);
    let spec = spec.env("KUBECONFIG", world.kubeconfig(&format!("http://{}", api.address)));
    let (agent, sidecar) = world.start_gated_pod(&client, &spec);
    (agent, Some(sidecar))
}
