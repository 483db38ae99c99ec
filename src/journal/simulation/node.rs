//! The truth: pods, what they register, the agent's files, and what a watch of the pods delivers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::disk::{Contents, Found};
use crate::journal::format::Document;
use crate::journal::history::DataDirHistory;
use crate::model::consul::{Check, Health, Json, NODE_MAINTENANCE, Registrations, Service, hide_check};
use crate::model::kubernetes::{Change, Pod, PodName};
use crate::util::clock::{Moment, millis, secs};

/// One registration. Its pod is in its meta, which nothing but the model reads.
#[derive(Clone)]
pub struct Instance {
    pub pod: String,
    pub service: Value,
    pub modified: Timestamp,
    pub is_passing: bool,
}

#[derive(Default)]
pub struct Node {
    pub rng: Rng,
    pub now: Moment,
    pub has_faults: bool,
    /// By UID, each with its address, which the kubelet publishes a little later.
    pods: BTreeMap<String, (Pod, String)>,
    pub undelivered: VecDeque<Change<Arc<Pod>>>,
    pub watch_is_stalled: bool,
    pub secret: Document,
    // The rest goes with the client pod, unless the node's disk keeps it.
    pub agent: BTreeMap<String, Instance>,
    pub hidden: BTreeSet<String>,
    /// Since when a preStop hook has drained the node.
    pub in_maintenance: Option<Timestamp>,
    /// What we have restored on this agent. A second restore means that it was deregistered.
    pub was_restored: BTreeSet<String>,
    pub ledger: DataDirHistory,
}

impl Node {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), has_faults: true, ..Self::default() }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.now
    }

    pub fn one_in(&mut self, chances: u8) -> bool {
        self.has_faults && self.rng.u8(..chances) == 0
    }

    pub fn serves(&self, uid: &str) -> bool {
        self.pods.get(uid).is_some_and(|(pod, _)| !pod.terminating)
    }

    pub fn pods(&self) -> impl Iterator<Item = Pod> {
        self.pods.values().map(|(pod, _)| pod.clone())
    }

    pub fn empty_the_data_dir(&mut self) {
        (self.agent, self.hidden, self.in_maintenance, self.was_restored) = Default::default();
        self.ledger = Default::default();
    }

    pub fn tick(&mut self) {
        self.now += secs(if self.has_faults { self.rng.u64(1..8) } else { 60 });
        self.watch_is_stalled = self.has_faults && self.watch_is_stalled != self.one_in(6);
        let unpublished: Vec<_> = self.pods().filter(|pod| pod.ip.is_none()).collect();
        for pod in unpublished {
            if !self.one_in(2) {
                self.update(Pod { ip: Some(self.pods[&pod.uid].1.clone()), ready: !pod.terminating, ..pod });
            }
        }
        let pod = self.rng.choice(self.pods.values()).map(|(pod, _)| pod.clone());
        match (self.rng.u8(..10), pod) {
            _ if !self.has_faults => {}
            (0..=1, _) => self.start_pod(),
            (2..=4, Some(pod)) => self.register(&pod),
            (5, Some(pod)) => self.deregister(&pod.uid),
            (6, Some(pod)) => self.update(Pod { terminating: true, ready: false, ..pod }),
            (7, Some(pod)) => {
                self.pods.remove(&pod.uid);
                self.undelivered.push_back(Change::Deleted(pod.into()));
            }
            _ => {}
        }
        self.now += millis(1);
    }

    fn update(&mut self, pod: Pod) {
        self.pods.entry(pod.uid.clone()).and_modify(|(known, _)| *known = pod.clone());
        self.undelivered.push_back(Change::Applied(pod.into()));
    }

    /// There are three addresses, so each is soon reused.
    fn start_pod(&mut self) {
        let ip = format!("192.0.2.{}", self.rng.u8(..3));
        if self.pods.values().all(|(_, taken)| *taken != ip) {
            let uid = format!("pod-{}", self.now.as_millis());
            let name = PodName { namespace: "shop".into(), name: uid.clone() };
            let pod = Pod { name, uid: uid.clone(), started: self.time(), ..Pod::default() };
            self.pods.insert(uid, (pod.clone(), ip));
            self.update(pod);
        }
    }

    /// Under an ID that is the pod's own, its address's, or every replica's; now and then by a forbidden name.
    fn register(&mut self, pod: &Pod) {
        let address = self.pods[&pod.uid].1.clone();
        let id = [&pod.uid, &address, "shared"][self.rng.usize(..3)].to_owned();
        let name = if self.rng.u8(..6) == 0 { "banned".into() } else { format!("web-{id}") };
        let service = json!({"Name": name, "Address": address, "Tags": [self.rng.u8(..2).to_string()], "Meta": {"pod": pod.uid}});
        self.agent
            .insert(id, Instance { pod: pod.uid.clone(), service, modified: self.time(), is_passing: true });
    }

    pub fn deregister(&mut self, pod: &str) {
        let ids: Vec<_> =
            self.agent.iter().filter(|(_, one)| one.pod == pod).map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.remove(id));
    }

    pub fn remove(&mut self, id: &str) {
        self.agent.remove(id);
        self.hidden.remove(id);
    }

    pub fn files(&self) -> Contents {
        let json = |value: &Value| Json::of(value.as_object().unwrap());
        let service = |(id, one): (&String, &Instance)| {
            let found = Found {
                file: format!("services/{id}"),
                modified: one.modified,
                address: one.service["Address"].as_str().unwrap().into(),
                service: Some(json(&one.service)),
                checks: [(id.clone(), json(&json!({"CheckID": id, "TTL": 1})))].into(),
                ..Found::default()
            };
            (id.clone(), found)
        };
        let maintenance = |modified| {
            (
                NODE_MAINTENANCE.into(),
                Found { maintenance: Some("hook".into()), modified, ..Found::default() },
            )
        };
        let found = self.agent.iter().map(service).chain(self.in_maintenance.map(maintenance));
        Contents { found: found.collect(), ..Contents::default() }
    }

    pub fn registrations(&self) -> Registrations {
        let mut all = Registrations::default();
        for (id, one) in &self.agent {
            let [name, address] =
                ["Name", "Address"].map(|key| one.service[key].as_str().unwrap().to_owned());
            all.services.insert(id.clone(), Service { name, address, ..Service::default() });
            let status = if one.is_passing { Health::Passing } else { Health::Critical };
            let hide = self.hidden.contains(id).then(|| (hide_check(id), Health::Critical));
            for (check, status) in hide.into_iter().chain([(id.clone(), status)]) {
                all.checks.insert(
                    check.clone(),
                    Check { id: check, service_id: id.clone(), status, ..Check::default() },
                );
            }
        }
        all
    }
}
