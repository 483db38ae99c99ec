//! One secured Consul, one API server, and a node whose sidecar has every feature on.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::disk::Disk;
use crate::pods::Population;
use crate::stock::Stock;
use crate::support::*;

pub struct Lane {
    pub sidecar: Sidecar,
    pub agent: Agent,
    /// On another node, with a service of its own.
    pub neighbour: Agent,
    pub stock: Stock,
    pub to_agent: Proxy,
    pub to_api: Proxy,
    pub disk: Disk,
    pub world: World,
    pub population: Population,
    pub token: String,
    pub rng: fastrand::Rng,
    pub agent_started: Instant,
    /// When this fault's new agent or sidecar started, if the sidecar could then see the pods.
    pub restore_began: Option<Instant>,
    /// The IDs that passed when this fault's new agent first answered.
    pub started_passing: Vec<String>,
    /// Otherwise the journal alone keeps the registrations.
    pub has_host_path: bool,
    /// Where the applications' TCP checks connect.
    pub listener: SocketAddr,
    gossip_host: u8,
    /// The client pods' spec, if they have a DaemonSet.
    template: Option<Value>,
}

impl Lane {
    pub fn new(rng: fastrand::Rng, has_host_path: bool, has_daemon_set: bool) -> Self {
        let world = World::build(&ControlPlane::start(), 3, Some(json!({"connect": {"enabled": true}})));
        world.allow_every_feature();
        world.pods.expose("mesh", json!({}));
        world.pods.expose("shop", json!({}));
        let synced =
            json!({"consul.hashicorp.com/service-sync": "true", "consul.hashicorp.com/service-name": "shop"});
        world.pods.annotate_service("shop", synced);
        let neighbour = world.client(29).with(json!({"node_name": "neighbour"})).start(&world);
        neighbour.register("theirs");
        let stock = Stock::start(&world, &neighbour);

        let disk = Disk::mount(world.path("disk"));
        let client = AgentSpec { data_dir: disk.empty_dir("data"), ..world.client(10) };
        let client = client.with(json!({"enable_script_checks": true}));
        let mut spec = world.sidecar_with_every_feature(&client).args(&["--services"]);
        if has_host_path {
            spec = spec.env("TENDER_REGISTRATIONS_DIR", disk.empty_dir("node").display());
        }
        let template = has_daemon_set.then(|| world.pods.own_daemon_set(&world.path("disk/node")));
        template.iter().for_each(|spec| world.pods.next_own_pod(spec));
        let listener = TcpListener::bind((world.ip(28), 0)).unwrap();
        let listens_at = listener.local_addr().unwrap();
        std::thread::spawn(move || listener.incoming().for_each(drop));
        let (to_agent, spec) = world.proxy_agent(SidecarSpec { state_dir: disk.empty_dir("state"), ..spec });
        let (to_api, spec) = world.proxy_api(spec);
        [&to_agent, &to_api].into_iter().for_each(Proxy::reuse_connections);
        let (agent, sidecar) = world.start_gated_pod(&client, &spec);
        sidecar.await_state("ready");
        let mut lane = Self {
            sidecar,
            agent,
            neighbour,
            stock,
            to_agent,
            to_api,
            disk,
            world,
            population: Population::default(),
            token: SIDECAR_TOKEN.into(),
            rng,
            agent_started: Instant::now(),
            restore_began: None,
            started_passing: Vec::new(),
            has_host_path,
            listener: listens_at,
            gossip_host: 10,
            template,
        };
        (0..24).for_each(|_| lane.add_pod(true));
        lane
    }

    /// The agent's HTTP address stays, as a host port does.
    pub fn move_agent(&mut self) {
        self.gossip_host = 100 + (self.gossip_host + 1) % 100;
        self.agent.spec = self.agent.spec.clone().with(json!({"bind_addr": self.world.ip(self.gossip_host)}));
    }

    pub fn stop_agents(&mut self, signal: Signal) {
        let agents = [&mut self.agent, &mut self.stock.agent];
        agents.iter().for_each(|agent| agent.signal(signal));
        for agent in agents {
            agent.wait();
        }
    }

    /// It has no gate to wait at.
    fn start_stock(&mut self) {
        if !self.stock.agent.is_running() {
            self.stock.agent = self.stock.agent.spec.spawn(&self.world);
        }
    }

    pub fn start_agent(&mut self) {
        self.start_stock();
        self.restore_began.get_or_insert_with(Instant::now);
        self.set_gate("held");
        let (go, held) = (self.sidecar.spec.state_dir.join("go"), Instant::now());
        while !go.exists() && held.elapsed() < secs(20) {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.start_agent_at_once();
        let checks = self.agent.get("agent/checks");
        let passes = |id: &String| {
            let mut own = checks.as_object().unwrap().values().filter(|check| check["ServiceID"] == *id);
            own.all(|check| check["Status"] == "passing")
        };
        self.started_passing = keys(&self.agent.get("agent/services")).into_iter().filter(passes).collect();
    }

    /// As after a gate that has run out.
    pub fn start_agent_at_once(&mut self) {
        self.start_stock();
        self.set_gate("passed");
        self.agent = self.agent.spec.start(&self.world);
        self.agent_started = Instant::now();
    }

    /// The gate's script also goes on when the disk is full.
    pub fn set_gate(&self, word: &str) {
        let _ = fs::write(self.agent.spec.data_dir.join("tender-gate"), word);
    }

    pub fn start_sidecar(&mut self) {
        self.restore_began.get_or_insert_with(Instant::now);
        self.sidecar = self.sidecar.spec.start(&self.world);
    }

    /// The next client pod, with empty directories, before any container has started.
    pub fn renew_pod(&mut self) {
        match &self.template {
            Some(spec) => self.world.pods.next_own_pod(spec),
            None => self.world.renew_own_pod(),
        }
        self.disk.empty_dir("data");
        self.disk.empty_dir("state");
        self.stock.agent.spec.data_dir = self.world.new_path("data");
    }

    pub fn start_next_pod(&mut self) {
        self.renew_pod();
        self.set_gate("held");
        self.start_sidecar();
        self.start_agent();
    }

    pub fn leader(&self) -> usize {
        let mut leader = None;
        eventually("a leader", || {
            let address = self.world.server().get("status/leader");
            leader =
                self.world.servers.iter().position(|server| address == format!("{}:8300", server.spec.ip));
            leader.is_some()
        });
        leader.unwrap()
    }

    /// For up to `most` seconds, in which pods may change.
    pub fn linger(&mut self, most: u64) {
        let pause = secs(most).mul_f64(self.rng.f64());
        std::thread::sleep(pause / 4);
        (0..self.rng.usize(..4)).for_each(|_| self.churn(false));
        std::thread::sleep(pause * 3 / 4);
    }
}

/// Keeps the logs of a lane that has failed.
impl Drop for Lane {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let name = std::thread::current().name().unwrap_or_default().to_owned();
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("soak").join(name);
            let _ = fs::remove_dir_all(&kept);
            let _ = fs::create_dir_all(&kept);
            for file in fs::read_dir(self.world.path("")).into_iter().flatten().flatten() {
                let _ = fs::copy(file.path(), kept.join(file.file_name()));
            }
            eprintln!("its logs are in {}", kept.display());
        }
    }
}
