//! The built binary, seen as an operator sees it.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use super::{Process, SECRET, Site, eventually, http};

/// Every sidecar gets this, unless its test names a file of its own.
pub const HEALTH_TOKEN: &str = "5ec7e700-health";

pub fn binary() -> Command {
    let built = std::env::var("CONSUL_TENDER_BIN").unwrap_or(env!("CARGO_BIN_EXE_consul-tender").into());
    let mut command = Command::new(built);
    command.env_clear();
    command
}

/// How to start the sidecar. Starting the same one again is a restart of its container.
#[derive(Clone)]
pub struct SidecarSpec {
    /// In place of the built one.
    pub program: Option<String>,
    pub script: Option<String>,
    pub listen: String,
    pub state_dir: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub answers_within: Duration,
    /// Changes its own pod, which starts a pass at once.
    pub wake: Arc<dyn Fn() + Send + Sync>,
}

impl SidecarSpec {
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Runs a shell command first, in the process that then becomes the sidecar.
    pub fn after(self, site: &Site, command: &str) -> Self {
        let program = self.command().get_program().to_str().unwrap().to_owned();
        let script = format!("set -e\n{command}\nexec '{program}' \"$@\"\n");
        Self { script: Some(site.file(&format!("start-{:08x}", fastrand::u32(..)), script)), ..self }
    }

    pub fn command(&self) -> Command {
        let shell = self.script.as_ref().map(|_| "/bin/sh");
        let mut command = shell.or(self.program.as_deref()).map_or_else(binary, Command::new);
        command.env_clear().args(&self.script).arg("run").args(&self.args).env("TENDER_LISTEN", &self.listen);
        let image = include_str!("../../../Dockerfile").lines();
        command.envs(
            image.filter_map(|line| Some(("GLIBC_TUNABLES", line.strip_prefix("ENV GLIBC_TUNABLES=")?))),
        );
        command.env("TENDER_STATE_DIR", &self.state_dir).envs(&self.env);
        command
    }

    pub fn start(&self, site: &Site) -> Sidecar {
        // On busy cores, its first list would otherwise lack the latest changes to the pods.
        (self.wake)();
        let mut command = self.command();
        if !self.env.contains_key("TENDER_HEALTH_TOKEN_FILE") {
            let file = site.file(&format!("health-token-{:08x}", fastrand::u32(..)), HEALTH_TOKEN);
            command.env("TENDER_HEALTH_TOKEN_FILE", file);
        }
        let process = Process::start(&mut command, &site.new_path("sidecar"));
        let client = http().timeout(self.answers_within).build().unwrap();
        let mut sidecar = Sidecar { process, spec: self.clone(), client };
        eventually("the sidecar's port", || {
            assert!(sidecar.is_running(), "the sidecar exited");
            sidecar.request("/livez").send().is_ok()
        });
        sidecar
    }
}

pub struct Sidecar {
    process: Process,
    pub spec: SidecarSpec,
    client: reqwest::blocking::Client,
}

impl Sidecar {
    pub fn request(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}{path}", self.spec.listen))
    }

    /// With the health token.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        self.get_with(path, &[("Authorization", &format!("Bearer {HEALTH_TOKEN}"))])
    }

    #[track_caller]
    pub fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request = headers.iter().fold(self.request(path), |to, (name, value)| to.header(*name, *value));
        let reply = request.send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    }

    /// Everything that it shows to anyone.
    pub fn output(&self) -> String {
        let ask = |route| self.request(route).bearer_auth(HEALTH_TOKEN).send()?.text();
        let command_line =
            std::fs::read_to_string(format!("/proc/{}/cmdline", self.id())).unwrap_or_default();
        ["/status", "/readyz", "/metrics"]
            .into_iter()
            .flat_map(ask)
            .chain([self.log(), command_line])
            .collect()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").1).unwrap()
    }

    pub fn is_ready(&self) -> bool {
        self.get_with("/readyz", &[]).0 == 200
    }

    #[track_caller]
    pub fn await_state(&self, state: &str) {
        eventually(&format!("the state {state}"), || self.status()["state"] == state);
    }

    /// Where files are prepared, it opens only if the test has played the agent's half.
    #[track_caller]
    pub fn await_gate(&self) {
        let is_held = self.spec.env.get("TENDER_DATA_DIR").is_some_and(|data_dir| {
            std::fs::read_to_string(format!("{data_dir}/tender-gate")).is_ok_and(|word| word.trim() == "held")
        });
        let has = |name| self.spec.state_dir.join(name).exists();
        eventually("the gate", || has("go") || !is_held && has("go.last"));
    }

    /// The messages of the conditions with this reason, a line each.
    pub fn condition(&self, reason: &str) -> String {
        let status = self.status();
        let conditions = status["conditions"].as_array().unwrap().iter().filter(|c| c["reason"] == reason);
        conditions.map(|condition| format!("{}\n", condition["message"].as_str().unwrap())).collect()
    }

    #[track_caller]
    pub fn await_condition(&self, reason: &str, saying: &str) {
        eventually(&format!("{reason} saying {saying:?}"), || {
            let messages = self.condition(reason);
            !messages.is_empty() && messages.contains(saying)
        });
    }

    /// The sum of a metric's samples whose line has `label`.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let (text, name) = (self.get("/metrics").1, format!("consul_tender_{name}"));
        let samples = text.lines().filter(|line| line.starts_with(&name) && line.contains(label));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// How often an action has been tried, with any result. Consul shows a write before the sidecar counts it.
    pub fn count(&self, action: &str) -> u64 {
        self.metric("actions_total", &format!("action=\"{action}\"")) as u64
    }

    /// Waits until a pass has begun and ended after this call.
    pub fn await_fresh_pass(&self) {
        let before = self.metric("pass_duration_seconds_count", "");
        eventually("two more passes", || {
            (self.spec.wake)();
            self.metric("pass_duration_seconds_count", "") >= before + 2.0
        });
    }
}

/// Whatever a test was about, no secret may have been shown.
impl Drop for Sidecar {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let output = if self.is_running() { self.output() } else { self.log() };
            assert!(!output.contains(SECRET), "{output}");
        }
    }
}

impl Deref for Sidecar {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Sidecar {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
