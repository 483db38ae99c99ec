//! Real Consul agents, with Consul's default gossip timers.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Process, ROOT_TOKEN, Ran, Signal, Site, eventually, http, tool};

/// Resolved once, since a run with another `CONSUL_BIN` moves the link.
static CONSUL: LazyLock<PathBuf> = LazyLock::new(|| tool("consul").canonicalize().unwrap());

/// Whether the Consul under test is release 1.`minor` or later.
pub fn consul_is_at_least(minor: u32) -> bool {
    static PRINTED: LazyLock<String> = LazyLock::new(|| Ran::of(Command::new(&*CONSUL).arg("version")).out);
    let mut numbers =
        PRINTED.trim_start_matches("Consul v").split('.').map(|number| number.parse::<u32>().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap()) >= (1, minor)
}

/// How to start an agent. Starting the same one again is a restart of its container.
#[derive(Clone)]
pub struct AgentSpec {
    pub ip: String,
    pub data_dir: PathBuf,
    pub config: Value,
}

impl AgentSpec {
    pub fn with(mut self, more: Value) -> Self {
        json_merge(&mut self.config, more);
        self
    }

    pub fn spawn(&self, site: &Site) -> Agent {
        let mut config = json!({
            "bind_addr": self.ip, "client_addr": self.ip, "data_dir": self.data_dir, "retry_interval": "2s",
            "enable_central_service_config": true,
            "disable_update_check": true, "ports": {"dns": -1, "serf_wan": -1}, "performance": {"raft_multiplier": 2}});
        json_merge(&mut config, self.config.clone());
        let file = site.new_path("agent").with_extension("json");
        std::fs::write(&file, config.to_string()).unwrap();
        let log = site.new_path(config["node_name"].as_str().unwrap());
        let process = Process::start(Command::new(&*CONSUL).arg("agent").arg("-config-file").arg(file), &log);

        Agent { process, spec: self.clone(), client: http().build().unwrap() }
    }

    pub fn start(&self, site: &Site) -> Agent {
        let mut agent = self.spawn(site);
        eventually("the agent to answer", || {
            // With ACLs, a Consul 1.7 client races with itself at start, and crashes if it loses.
            if !agent.is_running() && agent.log().contains("ServersGetACLMode") {
                agent = self.spawn(site);
            }
            agent.call(Method::GET, "agent/members", &Value::Null).0 != 0
        });
        agent
    }
}

pub fn json_merge(base: &mut Value, more: Value) {
    match more {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(key, value)| json_merge(&mut base[key], value))
        }
        other => *base = other,
    }
}

pub struct Agent {
    process: Process,
    pub spec: AgentSpec,
    client: reqwest::blocking::Client,
}

impl Agent {
    pub fn address(&self) -> String {
        format!("{}:8500", self.spec.ip)
    }

    /// On a busy machine Consul 1.7's start-up handler can outlive the start, and swallow one SIGTERM.
    /// Only then is a second sent: it would cut a leave short.
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
        if signal == Signal::SIGTERM {
            eventually("the agent to catch it", || self.log().contains("signal=terminated"));
            let heeded = (0..300).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(10));
                // "Gracefully shutting down", or "Graceful shutdown disabled".
                self.log().contains("Graceful")
            });
            if !heeded {
                self.process.signal(signal);
            }
        }
    }

    pub fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        self.wait();
    }

    /// Status 0 if there was no answer.
    pub fn call(&self, method: Method, path: &str, body: &Value) -> (u16, String) {
        let request = self.client.request(method, format!("http://{}/v1/{path}", self.address()));
        let request = if body.is_null() { request } else { request.json(body) };
        match request.header("X-Consul-Token", ROOT_TOKEN).send() {
            Ok(reply) => (reply.status().as_u16(), reply.text().unwrap_or_default()),
            Err(error) => (0, error.to_string()),
        }
    }

    pub fn try_get(&self, path: &str) -> Option<Value> {
        let (status, body) = self.call(Method::GET, path, &Value::Null);
        serde_json::from_str(&body).ok().filter(|_| status == 200)
    }

    /// An agent knows no token until it has found a server, and may remember that for a while after. Meanwhile it
    /// refuses writes, and filters lists to nothing.
    #[track_caller]
    pub fn await_root_token(&self) {
        eventually("the agent to know the root token", || {
            self.spec.config["acl"].is_null() || self.call(Method::GET, "agent/self", &Value::Null).0 != 403
        });
    }

    /// Waits out an election, so that a failed read is never taken for an empty one.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.await_root_token();
        let mut reply = None;
        eventually(&format!("an answer to {path}"), || {
            reply = self.try_get(path);
            reply.is_some()
        });
        reply.unwrap()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Value {
        self.await_root_token();
        let (status, text) = self.call(Method::PUT, path, &body);
        assert_eq!(status, 200, "PUT {path}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// As an application does for itself.
    pub fn register(&self, id: &str) {
        let check = json!({"TTL": "1h", "Status": "passing"});
        self.put("agent/service/register", json!({"ID": id, "Name": id, "Port": 80, "Check": check}));
    }

    /// A file's time lags the clock by up to a tick of the kernel's, and no real hook starts that soon after a deletion.
    pub fn drain_as_a_hook(&self) {
        std::thread::sleep(std::time::Duration::from_millis(50));
        self.put("agent/maintenance?enable=true", Value::Null);
    }

    pub fn node_id(&self) -> String {
        self.get("agent/self")["Config"]["NodeID"].as_str().unwrap().into()
    }

    /// By ID, without the virtual address that a later sync may bring from the servers.
    pub fn definitions(&self, query: &str) -> Value {
        let mut services = self.get(&format!("agent/services{query}"));
        for service in services.as_object_mut().unwrap().values_mut() {
            service
                .get_mut("TaggedAddresses")
                .and_then(Value::as_object_mut)
                .map(|all| all.remove("consul-virtual"));
        }
        services
    }

    pub fn services(&self) -> Vec<String> {
        keys(&self.get("agent/services"))
    }

    pub fn has_leader(&self) -> bool {
        self.try_get("catalog/nodes?consistent").is_some()
    }

    /// Serf's status of a member: 1 alive, 3 left, 4 failed.
    pub fn member_status(&self, name: &str) -> Option<u64> {
        self.get("agent/members").as_array()?.iter().find(|member| member["Name"] == name)?["Status"].as_u64()
    }
}

pub fn keys(object: &Value) -> Vec<String> {
    object.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
