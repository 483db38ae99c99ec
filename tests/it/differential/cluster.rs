//! A Consul server and two client pods, with or without the sidecar.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

pub struct Cluster {
    pub sidecars: Vec<Sidecar>,
    pub agents: Vec<Agent>,
    /// The same namespace on each node.
    pub nodes: Vec<Namespace>,
    pub world: World,
}

impl Cluster {
    pub fn new(has_sidecar: bool) -> Self {
        let world = World::new(1);
        world.allow_every_feature();
        let (mut sidecars, mut agents, mut nodes) = (Vec::new(), Vec::new(), Vec::new());
        for n in 0..2 {
            let (plane, name) = (world.pods.plane.clone(), world.pods.name.clone());
            let node = Namespace { plane, name, node: format!("{}-{n}", world.node) };
            let client = world.client(10 + n).with(json!({"node_name": node.node}));
            sidecars.extend(has_sidecar.then(|| world.shipped_sidecar_on(&node, &client)));
            agents.push(client.start(&world));
            nodes.push(node);
        }
        sidecars.iter().for_each(|sidecar| sidecar.await_state("ready"));
        agents.iter().for_each(|agent| eventually("a leader", || agent.has_leader()));
        Self { sidecars, agents, nodes, world }
    }

    /// The agent refuses a call about a service that it no longer has, which is for the comparison to find.
    pub fn tell_agent(&self, node: usize, path: &str, body: &Value) {
        self.agents[node].await_root_token();
        let (status, text) = self.agents[node].call(Method::PUT, &format!("agent/{path}"), body);
        assert!(status == 200 || !path.ends_with("/register") && status != 0, "{path}: {status} {text}");
    }

    pub fn restart_agent(&mut self, node: usize) {
        let agent = &mut self.agents[node];
        self.world.at_once(|| {
            agent.stop(Signal::SIGKILL);
            *agent = agent.spec.start(&self.world);
        });
        eventually("a leader", || agent.has_leader());
    }
}
