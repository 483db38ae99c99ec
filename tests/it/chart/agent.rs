//! What the chart changes in the container of HashiCorp's agent. Its scripts run here, around a stand-in for Consul.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ACLS, ALLOW};
use crate::support::*;

const HOST_NETWORK: &str = "client: {hostNetwork: true}";

/// A command of the agent's container, in a folder that stands for /consul. Its `consul` prints its arguments.
struct Running {
    root: TempDir,
    child: Child,
}

impl Running {
    fn start(command: &Value, folders: &[&str]) -> Self {
        // The container's first process must not be this machine's.
        assert!(!command.to_string().contains("-INT 1 "));
        let root = TempDir::new().unwrap();
        for folder in folders {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        // A link, since a script that was just written can be busy when it is run.
        std::os::unix::fs::symlink("/bin/echo", root.path().join("consul")).unwrap();
        let local =
            |word: &Value| word.as_str().unwrap().replace("/consul/", "./").replace("/bin/consul", "consul");
        let words: Vec<_> = command.as_array().unwrap().iter().map(local).collect();
        let mut shell = Command::new(&words[0]);
        shell.args(&words[1..]).current_dir(&root).env("PATH", ".:/usr/bin:/bin");
        Self { child: shell.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), root }
    }

    fn says(&self, word: &str) -> bool {
        fs::read_to_string(self.root.path().join("data/tender-gate")).is_ok_and(|text| text.trim() == word)
    }

    /// Checks that it waits, after it has said `word`, until the sidecar makes `file`.
    fn release(&mut self, word: &str, file: &str) {
        eventually(word, || self.says(word));
        assert!(self.child.try_wait().unwrap().is_none(), "it did not wait");
        fs::write(self.root.path().join("tender").join(file), "").unwrap();
    }

    fn output(&mut self) -> String {
        let output = std::io::read_to_string(self.child.stdout.take().unwrap()).unwrap();
        assert!(self.child.wait().unwrap().success());
        output
    }
}

/// The gate, with this script in place of HashiCorp's.
fn gate(script: &str) -> Value {
    let mut command = Charts::shared().agent(&[])["command"].take();
    command[6] = script.into();
    command
}

fn script(agent: &Value) -> &str {
    agent["command"][6].as_str().unwrap()
}

#[test]
fn the_gate_holds_the_agent_until_the_sidecar_says_go() {
    let mut gate = Running::start(&gate("exec consul agent"), &["data", "tender"]);
    gate.release("held", "go");
    assert_eq!(gate.output(), "agent\n");
    assert!(gate.says("passed"));
}

#[test]
fn the_gate_starts_the_agent_with_no_sidecar_and_nowhere_to_write() {
    assert_eq!(Running::start(&gate("exec consul agent"), &[]).output(), "agent\n");
}

/// The gate around an agent that notes each signal, and exits with 7 once there is a file `exit`.
fn passed_gate() -> Running {
    let agent = r#"for signal in HUP INT USR1 TERM; do trap "echo $signal >/consul/data/tender-gate" $signal; done
        echo runs >/consul/data/tender-gate
        while [ -d /consul/data ] && [ ! -e /consul/tender/exit ]; do sleep 0.05; done; exit 7"#;
    // A background job ignores SIGINT, and nohup SIGHUP. Consul catches them all the same, but a shell cannot.
    let mut command = gate(agent);
    command.as_array_mut().unwrap().splice(4..6, ["env", "--default-signal", "sh", "-c"].map(Value::from));
    command.as_array_mut().unwrap().splice(..0, ["env", "--default-signal"].map(Value::from));
    let mut gate = Running::start(&command, &["data", "tender"]);
    gate.release("held", "go");
    eventually("the agent to run", || gate.says("runs"));
    gate
}

#[test]
fn the_gate_passes_on_signals_and_the_exit_code() {
    let mut gate = passed_gate();
    for (signal, name) in [(Signal::SIGHUP, "HUP"), (Signal::SIGINT, "INT"), (Signal::SIGUSR1, "USR1")] {
        send(&gate.child, signal);
        eventually(name, || gate.says(name));
    }
    // Only SIGTERM gives this word a meaning.
    gate.release("USR1", "closed");
    gate.release("USR1", "exit");
    assert_eq!(gate.child.wait().unwrap().code(), Some(7));
}

#[test]
fn after_sigterm_the_container_ends_with_the_agent_or_once_its_port_is_closed() {
    for file in ["exit", "closed"] {
        let mut gate = passed_gate();
        send(&gate.child, Signal::SIGTERM);
        gate.release("TERM", file);
        eventually("the container to end", || gate.child.try_wait().unwrap().is_some_and(|it| it.success()));
    }
}

/// A process with this name, which stands for the container's first, and the agent's hook aimed at it.
fn hook_for(agent: &Value, name: &str) -> (Child, Value) {
    // A shell's background job ignores SIGINT, and its children would inherit that.
    let mut first = Command::new("env");
    first.args(["--default-signal=INT", "bash", "-c", &format!("exec -a {name} cat")]);
    let first = first.stdin(Stdio::piped()).spawn().unwrap();
    let mut hook = agent["lifecycle"]["preStop"]["exec"]["command"].clone();
    let script = hook[2].as_str().unwrap().replace("/proc/1/", &format!("/proc/{}/", first.id()));
    hook[2] = script.replace("-INT 1 ", &format!("-INT {} ", first.id())).into();
    (first, hook)
}

#[test]
fn an_agent_that_keeps_its_address_may_stay_and_its_hook_logs_out_and_waits() {
    let charts = Charts::shared();
    let exposed = "{tender: {leave: With-Node}, client: {exposeGossipPorts: true}}";
    for (values, output) in [(&[HOST_NETWORK, ACLS, ALLOW][..], "logout\n"), (&[exposed], "")] {
        let agent = charts.agent(values);
        assert!(script(&agent).contains("-hcl='leave_on_terminate = false'"));
        assert!(!script(&agent).contains("leave_on_terminate = true"));
        let (mut first, hook) = hook_for(&agent, "consul");
        let mut hook = Running::start(&hook, &["data", "tender"]);
        hook.release("stopping", "stop");
        assert_eq!(hook.output(), output);
        assert!(first.wait().unwrap().success(), "it got a signal");
    }
}

#[test]
fn with_no_word_from_the_sidecar_the_hook_interrupts_the_agent_and_no_other_process() {
    let agent = Charts::shared().agent(&[HOST_NETWORK]);
    for (name, signal) in [("consul", Some(2)), ("pause", None)] {
        let (mut first, hook) = hook_for(&agent, name);
        assert_eq!(Running::start(&hook, &["data", "tender"]).output(), "");
        assert_eq!(first.wait().unwrap().signal(), signal);
    }
}

#[test]
fn an_agent_that_no_sidecar_would_let_stay_leaves_by_itself() {
    let charts = Charts::shared();
    for values in [
        "client: {hostNetwork: false}",
        "tender: {observe: true}",
        "tender: {observe: true, leave: with-node}",
        "tender: {leave: always}",
        "tender: {leave: never}",
        "tender: {nodeId: clear}",
        "tender: {journal: false, hostPath: ''}",
    ] {
        let agent = charts.agent(&[HOST_NETWORK, values]);
        assert!(script(&agent).contains("leave_on_terminate = true"), "{values}");
        assert_eq!(agent.get("lifecycle"), None, "{values}");
    }
}

#[test]
fn hashicorps_login_runs_with_the_cpu_that_the_agent_has_reserved() {
    let charts = Charts::shared();
    for (values, request, limit) in [
        ("", json!("100m"), json!("100m")),
        ("client: {resources: {requests: {cpu: 1}, limits: null}}", json!(1), Value::Null),
        ("client: {resources: null}", Value::Null, Value::Null),
    ] {
        let login = &charts.client_pod(&[ACLS, ALLOW, values])["spec"]["initContainers"][0]["resources"];
        assert_eq!((&login["requests"]["cpu"], &login["limits"]["cpu"]), (&request, &limit), "{values}");
        assert_eq!(login["limits"]["memory"], "25Mi");
    }
}

#[test]
fn the_nodes_meta_has_the_pods_name_on_the_hosts_network_too() {
    let agent = Charts::shared().agent(&["client: {hostNetwork: true}"]);
    assert!(script(&agent).contains("-node-meta=pod-name:${TENDER_POD_NAME}"));
    let variable =
        json!({"name": "TENDER_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    assert!(agent["env"].as_array().unwrap().contains(&variable));
}

#[test]
fn the_reconnect_timeout_changes_only_the_daemonset() {
    let charts = Charts::shared();
    let (plain, mut changed) = (charts.rendered(&[]), charts.rendered(&["tender: {reconnectTimeout: 900}"]));
    changed.retain(|object| !plain.contains(object));
    assert_eq!(changed.len(), 1);
    let agent = &one(&changed, "DaemonSet", "-client")["spec"]["template"]["spec"]["containers"][0];
    assert!(script(agent).contains(r#" -hcl='advertise_reconnect_timeout = "900s"' "#));
}

#[test]
fn the_grace_period_outlasts_the_leave() {
    let charts = Charts::shared();
    for (timeout, seconds) in [("null", 10), ("2s", 10), ("9.5s", 12), ("1m", 62)] {
        let pod = charts.client_pod(&[&format!("tender: {{leaveTimeout: {timeout}}}")]);
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], seconds);
    }
}

#[test]
fn only_the_start_waits_for_a_leader_and_no_probe_gives_up_on_it() {
    let charts = Charts::shared();
    for (values, port, scheme) in [("", 8500, "HTTP"), ("global: {tls: {enabled: true}}", 8501, "HTTPS")] {
        let agent = charts.agent(&[values]);
        assert_eq!(agent["readinessProbe"]["httpGet"], json!({"path": "/", "port": port, "scheme": scheme}));
        assert_eq!(agent["readinessProbe"].get("exec"), None);
        assert!(agent["startupProbe"]["exec"].to_string().contains("/v1/status/leader"));
        assert_eq!(agent["startupProbe"]["failureThreshold"], i32::MAX);
    }
    // Only the later versions of HashiCorp's chart take this value, as the skeleton does.
    let own = Charts::of(&skeleton_chart()).agent(&["client: {readinessProbe: {tcpSocket: {port: 1}}}"]);
    assert_eq!(own["readinessProbe"], json!({"tcpSocket": {"port": 1}}));
    assert_eq!(own["startupProbe"]["httpGet"]["port"], 8500);
}
