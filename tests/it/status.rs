//! `status` beside a running sidecar, and what every command shares.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

#[test]
fn it_shows_the_node_and_says_why_each_pod_is_or_is_not_registered() {
    let world = World::new(1);
    let id = world.pods.serve("web-0", "web", "192.0.2.1");
    world.pods.run("plain", "192.0.2.2", json!({}));
    world.pods.create("early", json!({"metadata": {"annotations": {"consul-tender/service": "cart"}}}));
    let (mut agent, sidecar) = world.ready_pod(&world.client(10));
    let status = |args: &[&str]| sidecar.spec.exec(&[&["status"], args].concat());

    let ready = format!("{} is ready\n", world.node);
    let ran = status(&[]).shows(0, &[&ready, &agent.node_id(), "1 wanted, 1 on the agent, 1 in the catalog"]);
    assert!(!ran.out.contains('\x1b'), "colour, in a pipe");
    assert_eq!(status(&["--json"]).json()["services"][0]["id"], id);
    for query in ["web", "web-0", "192.0.2.1", &id] {
        status(&[query]).shows(0, &["is registered", &id, "passing"]);
    }
    status(&["192.0.2.2"]).shows(1, &["plain has no annotation consul-tender/service"]);
    status(&["cart"]).shows(1, &["early has no IP address yet"]);
    assert_eq!(status(&["nobody", "--json"]).shows(1, &["only its own node"]).json()["registered"], false);

    world.pods.annotate("plain", json!({"consul-tender/service": "db", "consul-tender/port": "\u{1b}[2J"}));
    sidecar.await_state("degraded");
    let ran = status(&["plain"]).shows(1, &["InvalidPod", "consul-tender/port", "Next: Correct"]);
    assert!(!ran.out.contains('\x1b'));

    agent.stop(Signal::SIGKILL);
    sidecar.await_state("unready");
    status(&[]).shows(1, &["is unready: AgentDown for", "unknown on the agent", "Next: Read the agent"]);
    status(&["web"]).shows(1, &["is not known to be registered", "AgentDown"]);
}

#[test]
fn no_sidecar_and_bad_input_have_exit_codes_of_their_own() {
    let site = Site::new();
    let address = format!("http://{}:8590/", site.ip(1));
    Ran::of(binary().args(["status", "--address", &address])).shows(3, &["refused", "consul-tender doctor"]);
    Ran::of(binary().args(["status", "--address", &address, " "])).shows(2, &["expected a name"]);
    Ran::of(binary().args(["status", "--address", "there"])).shows(2, &["--address"]);
}

#[test]
fn completions_complete_and_a_closed_pipe_is_no_error() {
    Ran::of(binary().arg("--version")).shows(0, &[env!("CARGO_PKG_VERSION")]);
    for shell in ["zsh", "Fish"] {
        Ran::of(binary().args(["completions", shell])).shows(0, &["doctor", "service-account"]);
    }
    let site = Site::new();
    let script = site.file("completions", Ran::of(binary().args(["completions", "bash"])).out);
    let press_tab = r#"source "$0"; COMP_WORDS=(consul-tender fleet --con) COMP_CWORD=2
        read -r function < <(complete -p consul-tender | sed 's/.*-F \([^ ]*\).*/\1/')
        "$function" consul-tender --con fleet; echo "${COMPREPLY[@]}""#;
    assert_eq!(Ran::of(Command::new("bash").args(["-c", press_tab, &script])).out, "--context\n");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Ran::of(binary().args(["completions", "bash"]).stdout(Stdio::from(writer))).shows(0, &[]);
}
