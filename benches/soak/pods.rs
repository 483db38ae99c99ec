//! Pods of all three sources come, change and go.

use serde_json::json;

use crate::lane::Lane;

#[derive(Default)]
pub struct Population {
    /// Name and address.
    pods: Vec<(String, String)>,
    made: usize,
}

impl Lane {
    /// An application registers only `in_calm`: what the journal has had no moment to save is rightly lost.
    pub fn add_pod(&mut self, in_calm: bool) {
        let (pods, population) = (&self.world.pods, &mut self.population);
        population.made += 1;
        // The lowest free one, so that addresses pass from pod to pod.
        let mut addresses = (30..100).map(|host| self.world.ip(host));
        let ip = addresses.find(|ip| population.pods.iter().all(|(_, taken)| taken != ip)).unwrap();
        let name = format!("pod-{}", population.made);
        match self.rng.usize(..8) {
            0 => {
                pods.inject(&name, "mesh", json!({}));
                pods.set_status(&name, &ip, true);
            }
            1 | 2 if in_calm => {
                pods.run(&name, &ip, json!({"metadata": {"labels": {"app": "registers-itself"}}}));
                let check = json!({"TTL": "1h", "Status": "passing"});
                self.agent.put(
                    "agent/service/register",
                    json!({"ID": name, "Name": "app", "Address": ip, "Check": check}),
                );
            }
            _ => drop(pods.serve(&name, "web", &ip)),
        }
        population.pods.push((name, ip));
    }

    pub fn churn(&mut self, in_calm: bool) {
        let count = self.population.pods.len();
        let chosen = self.rng.usize(..count);
        match self.rng.usize(..3) {
            0 if count < 40 => self.add_pod(in_calm),
            1 if count > 10 => self.world.pods.delete(&self.population.pods.remove(chosen).0),
            _ => {
                let (name, ip) = &self.population.pods[chosen];
                self.world.pods.set_status(name, ip, self.rng.usize(..3) > 0);
            }
        }
    }
}
