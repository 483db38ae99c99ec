//! One secured Consul, one API server, and a node whose sidecar has every feature on.

use std::time::Instant;

use serde_json::json;

use crate::pods::Population;
use crate::support::*;

pub struct Lane {
    pub sidecar: Sidecar,
    pub agent: Agent,
    /// On another node, with a service of its own.
    pub neighbour: Agent,
    pub to_agent: Proxy,
    pub to_api: Proxy,
    pub world: World,
    pub population: Population,
    pub token: String,
    pub rng: fastrand::Rng,
    pub agent_started: Instant,
    gossip_host: u8,
}

impl Lane {
    pub fn new(rng: fastrand::Rng) -> Self {
        let world = World::build(&ControlPlane::start(), 3, Some(json!({"connect": {"enabled": true}})));
        world.allow_every_feature();
        world.pods.expose("mesh", json!({}));
        let neighbour = world.client(29).with(json!({"node_name": "neighbour"})).start(&world);
        neighbour.register("theirs");
        let client = world.client(10);
        let (to_agent, spec) =
            world.proxy_agent(world.sidecar_with_every_feature(&client).args(&["--prune-ghosts"]));
        let (to_api, spec) = world.proxy_api(spec);
        let (agent, sidecar) = world.start_gated_pod(&client, &spec);
        sidecar.await_state("ready");
        let (population, token) = (Population::default(), SIDECAR_TOKEN.into());
        let mut lane = Self {
            sidecar,
            agent,
            neighbour,
            to_agent,
            to_api,
            world,
            population,
            token,
            rng,
            agent_started: Instant::now(),
            gossip_host: 10,
        };
        (0..24).for_each(|_| lane.add_pod(true));
        lane
    }

    /// The agent's HTTP address stays, as a host port does.
    pub fn move_agent(&mut self) {
        self.gossip_host = 100 + (self.gossip_host + 1) % 100;
        self.agent.spec = self.agent.spec.clone().with(json!({"bind_addr": self.world.ip(self.gossip_host)}));
    }

    pub fn start_agent(&mut self) {
        self.agent = self.agent.spec.start(&self.world);
        self.agent_started = Instant::now();
    }

    /// With empty directories.
    pub fn start_next_pod(&mut self) {
        self.world.renew_own_pod();
        let client = AgentSpec { data_dir: self.world.new_path("data"), ..self.agent.spec.clone() };
        let spec = SidecarSpec { state_dir: self.world.new_path("state"), ..self.sidecar.spec.clone() };
        let spec = spec.env("TENDER_DATA_DIR", client.data_dir.display());
        (self.agent, self.sidecar) = self.world.start_gated_pod(&client, &spec);
        self.agent_started = Instant::now();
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
        std::thread::sleep(pause / 2);
        (0..self.rng.usize(..3)).for_each(|_| self.churn(false));
        std::thread::sleep(pause / 2);
    }
}
