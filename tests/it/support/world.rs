//! One test's Consul servers and Kubernetes node.

use std::ops::{Deref, Range};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use super::*;

/// The sidecar's own pod.
pub const OWN_POD: &str = "consul-client";

pub struct World {
    pub servers: Vec<Agent>,
    pub pods: Namespace,
    /// The name of the node, in Kubernetes and in Consul.
    pub node: String,
    pub token: String,
    secured: bool,
    /// The first election was within this span.
    elected: Range<Instant>,
    site: Site,
    _turn: load::Turn,
}

impl World {
    pub fn new(servers: u8) -> Self {
        Self::on(&ControlPlane::shared(), servers)
    }

    pub fn on(plane: &Arc<ControlPlane>, servers: u8) -> Self {
        Self::build(plane, servers, secured_run().then(|| json!({})))
    }

    pub fn secured(servers: u8, server_config: Value) -> Self {
        Self::build(&ControlPlane::shared(), servers, Some(server_config))
    }

    pub fn build(plane: &Arc<ControlPlane>, servers: u8, secured_with: Option<Value>) -> Self {
        let turn = load::Turn::await_room();
        let (site, id) = (Site::new(), format!("{:08x}", fastrand::u32(..)));
        let node = format!("node-{id}");
        let (secured, mut server_config) = (secured_with.is_some(), json!({}));
        if let Some(more) = secured_with {
            issue_certificates(&site, 2100);
            server_config = secured_config(&site, json!({"master": ROOT_TOKEN, "agent": ROOT_TOKEN}));
            json_merge(&mut server_config, more);
        }
        let addresses: Vec<_> = (1..=servers).map(|n| site.ip(n)).collect();
        let spawn = |(n, ip): (usize, &String)| {
            let name = format!("server-{n}");
            let config = json!({"node_name": name, "server": true, "bootstrap_expect": servers, "retry_join": addresses});
            AgentSpec { ip: ip.clone(), data_dir: site.path(&name), config }
                .with(server_config.clone())
                .spawn(&site)
        };
        let began = Instant::now();
        let servers: Vec<_> = addresses.iter().enumerate().map(spawn).collect();
        let pods = plane.namespace(&format!("ns-{id}"), &node);
        let token = pods.service_account();
        pods.grant_on_pods(&["list", "watch"]);
        pods.run(OWN_POD, "192.0.2.250", json!({}));
        eventually("a leader", || servers.iter().all(Agent::has_leader));
        let elected = began..Instant::now();
        servers.first().filter(|_| secured).map(Agent::create_tokens);
        Self { servers, pods, node, token, secured, elected, site, _turn: turn }
    }

    /// A client on host number `host` with an empty data directory, as in a new pod.
    pub fn client(&self, host: u8) -> AgentSpec {
        let join: Vec<_> = self.servers.iter().map(|server| &server.spec.ip).collect();
        let config = json!({"node_name": self.node, "retry_join": join});
        let spec = AgentSpec { ip: self.ip(host), data_dir: self.new_path("data"), config };
        if self.secured { spec.with(secured_config(self, json!({"agent": AGENT_TOKEN}))) } else { spec }
    }

    /// The sidecar for that client, with an empty state directory.
    pub fn sidecar(&self, agent: &AgentSpec) -> SidecarSpec {
        self.sidecar_in(OWN_POD, &self.node, agent)
    }

    /// Starts the sidecar of another node, with the settings that the shipped manifests give it.
    pub fn shipped_sidecar_on(&self, node: &Namespace, agent: &AgentSpec) -> Sidecar {
        node.run(&node.node, "192.0.2.251", json!({}));
        let spec = self.sidecar_in(&node.node, &node.node, agent).env("TENDER_JOURNAL_NAMESPACE", &node.name);
        let spec = spec.env("TENDER_REGISTRATIONS_DIR", self.path(&format!("disk-{}", node.node)).display());
        self.start_at_gate(agent, &spec.env("TENDER_FOLLOW_PODS", true))
    }

    fn sidecar_in(&self, pod: &str, node: &str, agent: &AgentSpec) -> SidecarSpec {
        let (plane, own_pod) = (self.pods.plane.clone(), self.pods.path(&format!("pods/{pod}")));
        let spec = SidecarSpec {
            wake: Arc::new(move || plane.touch(&own_pod)),
            // Shorter than any stall of Consul's, so an endpoint that waited for Consul would fail its test.
            answers_within: secs(5),
            program: None,
            script: None,
            listen: format!("{}:8590", agent.ip),
            state_dir: self.new_path("state"),
            args: Vec::new(),
            env: Default::default(),
        };
        let spec = match self.secured {
            false => spec.env("CONSUL_HTTP_ADDR", format!("http://{}:8500", agent.ip)),
            true => spec
                .env("CONSUL_HTTP_ADDR", format!("https://{}:8501", agent.ip))
                .env("CONSUL_CACERT", self.path("ca.pem").display())
                .env("CONSUL_HTTP_TOKEN_FILE", self.file("token", SIDECAR_TOKEN)),
        };
        spec.env("KUBECONFIG", self.kubeconfig(&self.pods.plane.url()))
            .env("TENDER_NODE_NAME", node)
            .env("TENDER_POD_NAME", pod)
            .env("TENDER_POD_NAMESPACE", &self.pods.name)
            .env("TENDER_HOST_IP", "192.0.2.10")
            .env("TENDER_DATA_DIR", agent.data_dir.display())
    }

    pub fn kubeconfig(&self, server: &str) -> String {
        self.pods.plane.kubeconfig(self, server, &self.token)
    }

    /// Starts a client pod as the shipped manifests do: the agent waits for the gate.
    pub fn start_pod(&self, agent: &AgentSpec, sidecar: &SidecarSpec) -> (Agent, Sidecar) {
        let sidecar = sidecar.start(self);
        sidecar.await_gate();
        (agent.start(self), sidecar)
    }

    /// Plays the gate's and the emptyDir's part too, without which the agent is handed no services.
    pub fn start_at_gate(&self, agent: &AgentSpec, sidecar: &SidecarSpec) -> Sidecar {
        let gate = |state| std::fs::write(agent.data_dir.join("tender-gate"), state).unwrap();
        std::fs::create_dir_all(&agent.data_dir).unwrap();
        std::fs::set_permissions(&agent.data_dir, PermissionsExt::from_mode(0o777)).unwrap();
        gate("held\n");
        let sidecar = sidecar.start(self);
        sidecar.await_gate();
        gate("passed\n");
        sidecar
    }

    pub fn start_gated_pod(&self, agent: &AgentSpec, sidecar: &SidecarSpec) -> (Agent, Sidecar) {
        let sidecar = self.start_at_gate(agent, sidecar);
        (agent.start(self), sidecar)
    }

    /// The next client pod has the name of the last.
    pub fn renew_own_pod(&self) {
        self.pods.delete(OWN_POD);
        self.pods.run(OWN_POD, "192.0.2.250", json!({}));
    }

    /// Grants the verbs for the journal, the mesh and the handover, and makes a Ready Node.
    pub fn allow_every_feature(&self) {
        self.pods.grant(json!([
            {"apiGroups": [""], "resources": ["pods", "services", "namespaces"], "verbs": ["list", "watch"]},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch", "create", "update", "delete"]},
            {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
            {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]));
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let plane = &self.pods.plane;
        plane.must(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": self.node}, "status": status}));
        // The API server taints a new Node, and there is no controller to undo that.
        plane.must(Method::PATCH, &format!("/api/v1/nodes/{}", self.node), json!({"spec": {"taints": null}}));
    }

    /// Consul before 1.10 has no transparent proxy.
    pub fn sidecar_with_every_feature(&self, agent: &AgentSpec) -> SidecarSpec {
        let mesh = ["--mesh", &format!("--mesh-transparent-proxy={}", consul_is_at_least(10))];
        self.sidecar(agent)
            .args(&mesh)
            .args(&["--journal-namespace", &self.pods.name])
            .env("TENDER_FOLLOW_PODS", true)
            .env("TENDER_BRIDGE", true)
    }

    /// The leader reconciles every 60 s from its election, which removes a bridge. Waits until that is 30 s off.
    pub fn await_calm_leader(&self) {
        let minute = |since: Instant, ahead| (since.elapsed() + secs(ahead)).as_secs() / 60;
        within(secs(120), "a calm leader", || minute(self.elected.start, 30) == minute(self.elected.end, 0));
    }

    /// A client pod with default settings, once it is Ready.
    pub fn ready_pod(&self, agent: &AgentSpec) -> (Agent, Sidecar) {
        let (agent, sidecar) = self.start_pod(agent, &self.sidecar(agent));
        sidecar.await_state("ready");
        (agent, sidecar)
    }

    /// Puts a proxy between a sidecar and its agent.
    pub fn proxy_agent(&self, sidecar: SidecarSpec) -> (Proxy, SidecarSpec) {
        let proxy = Proxy::start(&self.ip(200), &sidecar.env["CONSUL_HTTP_ADDR"]);
        let sidecar = sidecar.env("CONSUL_HTTP_ADDR", &proxy.address);
        (proxy, sidecar)
    }

    pub fn proxy_api(&self, sidecar: SidecarSpec) -> (Proxy, SidecarSpec) {
        let proxy = Proxy::start(&self.ip(200), &self.pods.plane.url());
        let sidecar = sidecar.env("KUBECONFIG", self.kubeconfig(&format!("http://{}", proxy.address)));
        (proxy, sidecar)
    }

    /// A relay in front of the API server, which refuses to proxy to loopback. With an administrator's kubeconfig for it.
    pub fn operators_relay(&self) -> (Proxy, String) {
        let relay = Proxy::start(&self.ip(200), &self.pods.plane.url());
        let kubeconfig = self.pods.plane.kubeconfig(self, &format!("http://{}", relay.address), ADMIN_TOKEN);
        (relay, kubeconfig)
    }

    /// The server that tests read through, and never stop unless they stop all.
    pub fn server(&self) -> &Agent {
        &self.servers[0]
    }

    /// Replaces an agent faster than gossip can notice, however busy the machine is.
    pub fn at_once<T>(&self, replace: impl FnOnce() -> T) -> T {
        self.servers.iter().for_each(|server| server.signal(Signal::SIGSTOP));
        let replacement = replace();
        self.servers.iter().for_each(|server| server.signal(Signal::SIGCONT));
        replacement
    }

    /// Kills two of the three servers.
    pub fn lose_quorum(&mut self) {
        for server in &mut self.servers[1..] {
            server.stop(Signal::SIGKILL);
        }
        eventually("the leader to be gone", || self.server().try_get("status/leader") == Some(json!("")));
    }

    pub fn regain_quorum(&mut self) {
        for server in &mut self.servers[1..] {
            *server = server.spec.spawn(&self.site);
        }
        // Each first replays its Raft log, which late in a soak has thousands of entries.
        within(3 * PATIENCE, "a leader", || self.server().has_leader());
    }

    pub fn entry(&self) -> Value {
        self.server().get(&format!("catalog/node/{}?consistent", self.node))
    }

    pub fn catalog(&self) -> Vec<String> {
        keys(&self.entry()["Services"])
    }

    #[track_caller]
    pub fn await_catalog(&self, ids: &[&str]) {
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        eventually(&format!("the catalog to hold {ids:?}"), || self.catalog() == ids);
    }

    pub fn checks(&self) -> Vec<Value> {
        self.server().get(&format!("health/node/{}?consistent", self.node)).as_array().unwrap().clone()
    }

    /// The status of a check, or of a service's check, in the catalog. Empty if there is none.
    pub fn health(&self, id: &str) -> String {
        let check =
            self.checks().into_iter().find(|check| check["CheckID"] == id || check["ServiceID"] == id);
        check.map(|check| check["Status"].as_str().unwrap().into()).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_health(&self, id: &str, status: &str) {
        eventually(&format!("{id} to be {status}"), || self.health(id) == status);
    }

    /// Puts an instance of the service on a node that has no agent, or changes that instance's health.
    pub fn set_sibling(&self, service: &str, tags: &[&str], status: &str) {
        let check = json!({"CheckID": service, "Name": "far", "ServiceID": service, "Status": status});
        let service = json!({"Service": service, "Tags": tags});
        self.server().put(
            "catalog/register",
            json!({"Node": "far", "Address": "far", "Service": service, "Check": check}),
        );
    }

    /// Whether callers find this node's instance with this ID passing.
    pub fn is_listed(&self, id: &str) -> bool {
        let checks = self.checks();
        self.catalog().contains(&id.into())
            && checks.iter().all(|it| it["ServiceID"] != id || it["Status"] == "passing")
    }

    /// Everything in the catalog about the node, with its indexes: equal only if nothing was written.
    pub fn snapshot(&self) -> Value {
        json!([self.entry(), self.checks()])
    }
}

impl Deref for World {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}
