//! What callers ask Consul for, and every answer that they get meanwhile.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::*;

/// The IDs of the passing instances.
pub type Answer = BTreeSet<String>;

fn ids(instances: &Value) -> Answer {
    instances.as_array().unwrap().iter().map(|one| one["Service"]["ID"].as_str().unwrap().into()).collect()
}

/// `query` is a service's name, and then perhaps `&tag=TAG`.
fn path(query: &str) -> String {
    let (name, tag) = query.split_once('&').unwrap_or((query, ""));
    format!("health/service/{name}?passing&{tag}")
}

pub fn ask(server: &Agent, query: &str) -> Answer {
    ids(&server.get(&path(query)))
}

/// Follows one query with blocking reads, as a proxy or a template does.
pub struct Caller {
    answers: Arc<Mutex<Vec<Answer>>>,
}

impl Caller {
    pub fn start(server: &Agent, query: &str) -> Self {
        let (url, answers) =
            (format!("http://{}/v1/{}", server.address(), path(query)), Arc::<Mutex<Vec<_>>>::default());
        let (shared, client) = (Arc::downgrade(&answers), http().build().unwrap());
        std::thread::spawn(move || {
            let mut index = String::from("0");
            while let Ok(reply) =
                client.get(format!("{url}&index={index}&wait=5s")).header("X-Consul-Token", ROOT_TOKEN).send()
                && let Some(answers) = shared.upgrade()
            {
                let Some(next) = reply.headers().get("X-Consul-Index") else { continue };
                if std::mem::replace(&mut index, next.to_str().unwrap().into()) != index {
                    answers.lock().unwrap().extend(reply.json().ok().as_ref().map(ids));
                }
            }
        });
        Self { answers }
    }

    /// Those since the last call.
    pub fn take_answers(&self) -> Vec<Answer> {
        std::mem::take(&mut self.answers.lock().unwrap())
    }
}
