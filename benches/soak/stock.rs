//! A stock agent on another node, with the same self-registered services, which suffers what ours does. It keeps
//! its ID and its address, which is the best that stock can have. A caller follows both with one blocking query.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

const NODE: &str = "stock";

#[derive(Default)]
pub struct Comparison {
    pub answers: usize,
    /// Those with an instance that only the sidecar's node gave.
    pub better: usize,
    /// By ID, the first answer in which only stock gave the instance, while gossip had our agent as alive.
    pub worse: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Check {
    node: String,
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "ServiceID")]
    service: String,
    status: String,
}

impl Comparison {
    fn add(&mut self, checks: &[Check], our_node: &str) {
        let given = |node: &str| -> BTreeSet<&str> {
            let own = || checks.iter().filter(|check| check.node == node);
            let passes =
                |id: &&str| own().all(|it| it.status == "passing" || !["", id].contains(&&*it.service));
            own().map(|check| &*check.service).filter(|id| !id.is_empty()).filter(passes).collect()
        };
        let (stock, ours) = (given(NODE), given(our_node));
        self.answers += 1;
        self.better += usize::from(!ours.is_subset(&stock));
        // Gossip fails each of two dead agents at a moment of its own.
        if checks.iter().any(|it| it.node == our_node && it.id == "serfHealth" && it.status == "passing") {
            for id in stock.difference(&ours) {
                let its = Vec::from_iter(checks.iter().filter(|check| check.service == *id));
                self.worse.entry((*id).into()).or_insert(format!("{}: {its:?}", jiff::Timestamp::now()));
            }
        }
    }
}

pub struct Stock {
    pub agent: Agent,
    comparison: Arc<Mutex<Comparison>>,
}

impl Stock {
    /// The caller asks `through` an agent that suffers no fault.
    pub fn start(world: &World, through: &Agent) -> Self {
        let config =
            json!({"node_name": NODE, "node_id": uuid::Uuid::new_v4(), "enable_script_checks": true});
        let (agent, comparison) =
            (world.client(27).with(config).start(world), Arc::<Mutex<Comparison>>::default());
        let filter = r#"ServiceName matches "^app" or ServiceID == """#;
        let url = format!("http://{}/v1/health/state/any?wait=5s&filter={filter}", through.address());
        let (shared, client, our_node) =
            (Arc::downgrade(&comparison), http().build().unwrap(), world.node.clone());
        std::thread::spawn(move || {
            let mut index = 0;
            while let Some(comparison) = shared.upgrade() {
                let reply =
                    client.get(format!("{url}&index={index}")).header("X-Consul-Token", ROOT_TOKEN).send();
                let Ok(reply) = reply.and_then(|reply| reply.error_for_status()) else {
                    std::thread::sleep(secs(1) / 5);
                    continue;
                };
                let next: u64 = reply.headers()["X-Consul-Index"].to_str().unwrap().parse().unwrap();
                // A server that has just started can answer from the past, while it replays its log.
                if next > index {
                    index = next;
                    comparison.lock().unwrap().add(&reply.json::<Vec<_>>().unwrap_or_default(), &our_node);
                }
            }
        });
        Self { agent, comparison }
    }

    /// Plays the applications, which give stock back what it has lost. Under another name, since the sidecar would
    /// take these instances for its own services' siblings.
    pub fn catch_up(&self, registered: &BTreeMap<String, Value>) {
        let held = self.agent.get("agent/services");
        for id in keys(&held).iter().filter(|id| !registered.contains_key(*id)) {
            self.agent.call(Method::PUT, &format!("agent/service/deregister/{id}"), &Value::Null);
        }
        for (_, service) in registered.iter().filter(|(id, _)| held.get(id).is_none()) {
            let mut service = service.clone();
            service["Name"] = "app-of-stock".into();
            self.agent.put("agent/service/register", service);
        }
    }

    /// Of the answers since the last call.
    pub fn take_comparison(&self) -> Comparison {
        std::mem::take(&mut self.comparison.lock().unwrap())
    }
}
