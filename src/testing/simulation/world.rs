//! The model's clock, pods and kubelet, and the faults that befall them.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::cluster::{Cluster, Process};
use crate::model::consul::{Agent, Registrations, Service};
use crate::model::kubernetes::{Pod, PodName};
use crate::util::clock::{Moment, millis, secs};

/// What the sidecar's token may see.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Full,
    /// No services, and Consul says so.
    Filtered,
    /// No nodes and no services, and Consul does not say so.
    Blind,
}

pub struct World {
    pub rng: Rng,
    pub now: Moment,
    pub cluster: Cluster,
    /// By name.
    pub pods: BTreeMap<String, Pod>,
    pub api_is_up: bool,
    pub visibility: Visibility,
    pub faults_go_on: bool,
    /// The agent that the kubelet will start, with its data directory, and when.
    pending: Option<(Agent, Registrations, Moment)>,
    /// Each counts how often that has been started.
    pub agent_runs: u64,
    pub sidecar_runs: u64,
    pub client_pods: u64,
    serial: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let first = Agent { id: "id".into(), address: "address".into(), ..Agent::default() };
        Self {
            rng: Rng::with_seed(seed),
            now: secs(1000),
            cluster: Cluster::new(),
            pods: BTreeMap::new(),
            api_is_up: true,
            visibility: Visibility::Full,
            faults_go_on: true,
            pending: Some((first, Registrations::default(), Moment::ZERO)),
            agent_runs: 0,
            sidecar_runs: 0,
            client_pods: 0,
            serial: 0,
        }
    }

    pub fn one_in(&mut self, chances: u64) -> bool {
        self.faults_go_on && self.rng.u64(..chances) == 0
    }

    /// One fault in about 20 s: close enough to overlap, and far enough apart for repairs to happen.
    pub fn advance(&mut self, span: Duration) {
        self.now += span;
        if self.faults_go_on && millis(self.rng.u64(..20_000)) < span {
            self.inject_fault();
        }
        if let Some((agent, on_agent, _)) = self.pending.take_if(|(.., at)| *at <= self.now) {
            self.cluster.ours =
                Some(Process::start(&agent.id, &agent.address, on_agent, self.now, &mut self.rng));
            self.agent_runs += 1;
        }
        self.cluster.advance(self.now, &mut self.rng);
    }

    pub fn end_faults(&mut self) {
        (self.faults_go_on, self.api_is_up, self.visibility, self.cluster.duplicate) =
            (false, true, Visibility::Full, None);
        self.cluster.has_leader = true;
    }

    fn unique(&mut self, stem: &str) -> String {
        self.serial += 1;
        format!("{stem}-{}", self.serial)
    }

    pub fn restart_agent(&mut self) {
        if let Some(process) = self.cluster.ours.take() {
            self.pending = Some((process.agent, process.on_agent, self.now + secs(1)));
        }
    }

    pub fn inject_fault(&mut self) {
        match self.rng.u8(..20) {
            0..=2 => self.replace_client_pod(),
            3 => self.restart_agent(),
            4 => self.sidecar_runs += 1,
            5..=6 => {
                self.cluster.has_leader = !self.cluster.has_leader || self.rng.bool();
                self.cluster.reconcile(self.now);
            }
            7..=8 => self.api_is_up = !self.api_is_up || self.rng.bool(),
            9..=10 => {
                self.visibility = [Visibility::Filtered, Visibility::Blind]
                    .get(self.rng.usize(..6))
                    .copied()
                    .unwrap_or(Visibility::Full)
            }
            11 => self.cluster.duplicate = None,
            12 if self.cluster.has_leader => self.vandalise(),
            13 => {
                let id = self.unique("foreign");
                self.cluster.ours.as_mut().map(|ours| ours.on_agent.services.insert(id, Service::default()));
            }
            _ => self.change_a_pod(),
        }
    }

    fn replace_client_pod(&mut self) {
        let Some(old) = self.cluster.ours.take() else { return };
        if self.rng.bool() {
            self.cluster.leave(&old, self.now);
        }
        // While the name is free another agent may take it, and is then its rightful owner.
        let mut starts_at = self.now + millis(self.rng.u64(..20_000));
        if self.cluster.duplicate.is_none() && self.cluster.name_is_free(self.now) && self.rng.u8(..3) == 0 {
            let on_agent = Registrations {
                services: [("rivals".into(), Service::default())].into(),
                ..Registrations::default()
            };
            let (id, address) = (self.unique("rival-id"), self.unique("rival-address"));
            self.cluster.duplicate = Some(Process::start(&id, &address, on_agent, self.now, &mut self.rng));
            starts_at += secs(5);
        }
        let id = if self.rng.bool() { old.agent.id } else { self.unique("id") };
        let address = if self.rng.bool() { old.agent.address } else { self.unique("address") };
        self.pending = Some((Agent { id, address, ..Agent::default() }, Registrations::default(), starts_at));
        self.client_pods += 1;
        self.sidecar_runs += 1;
    }

    fn vandalise(&mut self) {
        let services = &self.cluster.catalog.registrations.services;
        let victim = self.rng.choice(services.keys()).cloned();
        match (self.rng.u8(..3), victim) {
            (0, _) => self.cluster.delete_node(),
            (1, Some(id)) => self.cluster.copy(&Registrations::default(), &id),
            _ if self.cluster.catalog.node.is_some() => {
                let stale = Registrations {
                    services: [("stale".into(), Service::default())].into(),
                    ..Registrations::default()
                };
                self.cluster.copy(&stale, "stale");
            }
            _ => {}
        }
    }

    fn change_a_pod(&mut self) {
        let name = format!("pod-{}", self.rng.u8(..4));
        match (self.pods.get_mut(&name), self.rng.u8(..3)) {
            (Some(pod), 0) => pod.ready = !pod.ready,
            (Some(_), 1) => drop(self.pods.remove(&name)),
            _ => {
                let pod = Pod {
                    name: PodName { namespace: "ns".into(), name: name.clone() },
                    uid: self.unique("uid"),
                    annotations: vec![("consul-tender/service".into(), "web".into())],
                    ports: vec![(String::new(), 80)],
                    ip: Some(format!("192.0.2.{}", self.rng.u8(1..6))),
                    ready: self.rng.bool(),
                    ..Pod::default()
                };
                self.pods.insert(name, pod);
            }
        }
    }
}
