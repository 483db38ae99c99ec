//! The operator's commands, and the settings that their tests share.

use std::process::Command;

use serde_json::{Value, json};

use super::{Namespace, SidecarSpec, binary};

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub error: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), error: text(output.stderr) }
    }

    /// Asserts the exit code, and that each of `texts` was printed.
    #[track_caller]
    pub fn shows(self, code: i32, texts: &[&str]) -> Self {
        let all = format!("{}{}", self.out, self.error);
        assert_eq!(self.code, code, "{all}");
        texts.iter().for_each(|text| assert!(all.contains(text), "{text:?} is not in:\n{all}"));
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

impl SidecarSpec {
    /// As `kubectl exec` would: with the container's variables.
    pub fn exec(&self, args: &[&str]) -> Ran {
        let mut command = binary();
        command.env("TENDER_LISTEN", &self.listen).env("TENDER_STATE_DIR", &self.state_dir);
        Ran::of(command.envs(&self.env).args(args))
    }
}

impl Namespace {
    /// A client pod with a sidecar, on `node`. The API server never dials a loopback address.
    pub fn client_pod(&self, node: &str) {
        let ports = json!([{"name": "tender-health", "containerPort": 8590}]);
        let containers = json!([{"name": "consul-tender", "image": "consul-tender", "ports": ports}]);
        let secret = json!({"secretName": "health", "optional": true});
        let volumes = json!([{"name": "consul-tender-health-token", "secret": secret}]);
        self.stock_client_pod(node, json!({"spec": {"containers": containers, "volumes": volumes}}));
    }
}
