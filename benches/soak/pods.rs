//! Pods of all four sources come, change and go, and applications register.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};

use crate::lane::Lane;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Annotated,
    Mesh,
    /// Of the Kubernetes Service `shop`.
    Endpoint,
    RegistersItself,
    /// It has no service, and only takes an address.
    Bystander,
}

#[derive(Clone)]
pub struct Pod {
    pub name: String,
    pub ip: String,
    pub kind: Kind,
    /// Of its services. A proxy comes second.
    pub ids: Vec<String>,
    pub ready: bool,
    pub terminating: bool,
}

impl Pod {
    /// Whether it is terminating, and keeps its instance in discovery if that is the service's last.
    pub fn may_be_spared(&self) -> bool {
        self.terminating && self.ready && self.kind != Kind::Mesh
    }
}

#[derive(Default)]
pub struct Population {
    pub pods: Vec<Pod>,
    /// What applications have registered, by ID, and has neither ended nor been lost.
    pub registered: BTreeMap<String, Value>,
    /// Since when each of these IDs must not be brought back as passing.
    pub unfit: BTreeMap<String, Instant>,
    /// When each ID last lost its pod. An endpoint's ID comes again with its address.
    pub ended: BTreeMap<String, Instant>,
    /// Applications' pods since the last agreement. One that went before the sidecar saw it would own nothing.
    pub unseen: Vec<String>,
    made: usize,
}

fn endpoint_id(ip: &str) -> String {
    format!("shop-{:.12}", sha1_smol::Sha1::from(format!("shop-{ip}")).digest().to_string())
}

impl Lane {
    /// An application registers only `in_calm`: what the journal has had no moment to save is rightly lost.
    pub fn add_pod(&mut self, in_calm: bool) {
        use Kind::*;
        let kinds = [Annotated, Annotated, Mesh, Endpoint, Bystander, RegistersItself, RegistersItself];
        let kind = *self.rng.choice(&kinds[..if in_calm { 7 } else { 5 }]).unwrap();
        self.add(kind, in_calm);
    }

    fn add(&mut self, kind: Kind, in_calm: bool) {
        use Kind::*;
        let (pods, population) = (&self.world.pods, &mut self.population);
        population.made += 1;
        // The lowest free one, so that addresses pass from pod to pod.
        let mut addresses = (30..100).map(|host| self.world.ip(host));
        let ip = addresses.find(|ip| population.pods.iter().all(|pod| pod.ip != *ip)).unwrap();
        let name = format!("pod-{}", population.made);
        let ids = match kind {
            Annotated => vec![pods.serve(&name, "web", &ip)],
            Mesh => {
                pods.inject(&name, "mesh", json!({}));
                pods.set_status(&name, &ip, true);
                vec![format!("{name}-mesh"), format!("{name}-mesh-sidecar-proxy")]
            }
            Endpoint => {
                pods.run(&name, &ip, json!({"metadata": {"labels": {"app": "shop"}}}));
                vec![endpoint_id(&ip)]
            }
            RegistersItself | Bystander => {
                pods.run(&name, &ip, json!({}));
                Vec::from_iter((kind == RegistersItself).then(|| name.clone()))
            }
        };
        population.unfit.retain(|id, _| !ids.contains(id));
        if kind == RegistersItself {
            population.unseen.push(name.clone());
            self.register(&name, &ip, in_calm);
        }
        self.population.pods.push(Pod { name, ip, kind, ids, ready: true, terminating: false });
    }

    /// The journal cannot bring back some of these, which the checker learns only from a warning `in_calm`.
    fn register(&mut self, id: &str, address: &str, in_calm: bool) {
        let mut service = json!({"ID": id, "Name": "app", "Address": address});
        match self.rng.usize(..6) {
            0 => {}
            1 if in_calm || self.has_host_path => {
                service["Check"] = json!({"Args": ["true"], "Interval": "1s"})
            }
            2 | 3 => service["Check"] = json!({"TCP": self.listener, "Interval": "2s"}),
            _ => service["Check"] = json!({"TTL": "1h", "Status": "passing"}),
        }
        self.agent.put("agent/service/register", service.clone());
        self.population.registered.insert(id.into(), service);
    }

    /// A service that no pod is behind takes the place of the last.
    pub fn register_outside_service(&mut self) {
        let registered = &mut self.population.registered;
        for (id, _) in registered.extract_if(.., |id, _| id.starts_with("outside-")) {
            self.agent.put(&format!("agent/service/deregister/{id}"), Value::Null);
            self.population.unfit.insert(id, Instant::now());
        }
        self.population.made += 1;
        let address = self.rng.choice(["198.51.100.7", "db.example"]).unwrap();
        self.register(&format!("outside-{}-db", self.population.made), address, true);
    }

    /// Returns that pod.
    fn mark_unfit(&mut self, chosen: usize) -> Pod {
        let pod = self.population.pods[chosen].clone();
        for id in &pod.ids {
            self.population.unfit.entry(id.clone()).or_insert_with(Instant::now);
        }
        pod
    }

    pub fn delete_a_pod(&mut self) {
        let chosen = self.rng.usize(..self.population.pods.len());
        self.delete(chosen);
    }

    fn delete(&mut self, chosen: usize) {
        let name = &self.population.pods[chosen].name;
        if self.population.unseen.contains(name) {
            return;
        }
        self.world.pods.delete(name);
        for id in self.mark_unfit(chosen).ids {
            self.population.registered.remove(&id);
            self.population.ended.insert(id, Instant::now());
        }
        self.population.pods.remove(chosen);
    }

    pub fn churn(&mut self, in_calm: bool) {
        let count = self.population.pods.len();
        let chosen = self.rng.usize(..count);
        match self.rng.usize(..10) {
            _ if count < 16 => self.add_pod(in_calm),
            0..3 if count < 32 => self.add_pod(in_calm),
            0..5 => self.delete_a_pod(),
            _ if self.population.pods[chosen].terminating => self.set_readiness(chosen, false),
            5 => self.terminate(chosen),
            _ => {
                let ready = self.rng.usize(..3) > 0;
                self.set_readiness(chosen, ready);
            }
        }
    }

    fn terminate(&mut self, chosen: usize) {
        let pod = &mut self.population.pods[chosen];
        self.world.pods.begin_deleting(&pod.name);
        pod.terminating = true;
        if !pod.may_be_spared() {
            self.mark_unfit(chosen);
        }
    }

    /// Replaces every pod of one kind. `meanwhile` runs while the old pods terminate beside the new ones.
    pub fn deploy(&mut self, meanwhile: fn(&mut Lane)) {
        let kind = self.rng.choice(&self.population.pods).unwrap().kind;
        let old = self.population.pods.iter().filter(|pod| pod.kind == kind);
        let old = Vec::from_iter(old.map(|pod| pod.name.clone()));
        let place =
            |lane: &Lane, name: &String| lane.population.pods.iter().position(|pod| pod.name == *name);
        for name in &old {
            self.add(kind, false);
            self.terminate(place(self, name).unwrap());
        }
        meanwhile(self);
        for name in &old {
            place(self, name).into_iter().for_each(|chosen| self.delete(chosen));
        }
    }

    /// Returns the pods that will register again.
    pub fn rotate_addresses(&mut self) -> Vec<Pod> {
        while let Some(chosen) = self.population.pods.iter().position(|pod| pod.terminating) {
            self.delete(chosen);
        }
        let Population { pods, ended, unfit, registered, .. } = &mut self.population;
        // Every check starts anew, at a moment of the agent's choice.
        ended.extend(registered.keys().map(|id| (id.clone(), Instant::now())));
        let mut addresses = Vec::from_iter(pods.iter().map(|pod| pod.ip.clone()));
        addresses.rotate_left(1);
        for (pod, ip) in pods.iter_mut().zip(addresses) {
            ended.extend(pod.ids.iter().map(|id| (id.clone(), Instant::now())));
            if pod.kind == Kind::Endpoint {
                pod.ids = vec![endpoint_id(&ip)];
            }
            self.world.pods.set_status(&pod.name, &ip, true);
            unfit.retain(|id, _| !pod.ids.contains(id));
            (pod.ip, pod.ready) = (ip, true);
        }
        pods.iter().filter(|pod| pod.kind == Kind::RegistersItself).cloned().collect()
    }

    fn set_readiness(&mut self, chosen: usize, ready: bool) {
        let pod = &mut self.population.pods[chosen];
        pod.ready = ready;
        self.world.pods.set_status(&pod.name, &pod.ip, ready);
        match pod.kind {
            // Its own check says how it is.
            Kind::RegistersItself if !pod.terminating => {}
            _ if ready => self.population.unfit.retain(|id, _| !pod.ids.contains(id)),
            _ => drop(self.mark_unfit(chosen)),
        }
    }
}
