//! `fleet --wait` and `--fail-on`, as a pipeline uses them. `tests/cluster` has a real controller.

use serde_json::json;

use crate::fleet::{put_in_the_secret, route_by_name};
use crate::support::*;

fn fleet(kubeconfig: &str, world: &World, args: &[&str]) -> std::process::Command {
    let mut command = binary();
    command.env("KUBECONFIG", kubeconfig).args(["fleet", "-n", &world.pods.name]).args(args);
    command
}

#[test]
fn it_follows_a_rollout_to_its_end_or_to_the_pods_that_have_stopped_it() {
    let world = World::new(1);
    let (_agent, sound) = world.ready_pod(&world.client(10));
    world.pods.client_daemon_set();
    ["a", "b", "c"].iter().for_each(|node| world.pods.stock_client_pod(node, json!({})));
    world.pods.set_rollout(3, 0, 3);
    let (relay, kubeconfig) = world.operators_relay();
    route_by_name(&relay, &[("a", &sound), ("b", &sound), ("c", &sound)]);
    Ran::of(&mut fleet(&kubeconfig, &world, &["--wait=0"]))
        .shows(1, &["has not ended in time: 0 of 3", "3 absent"]);

    let wait = || Process::start(&mut fleet(&kubeconfig, &world, &["--wait=2h"]), &world.new_path("fleet"));
    let replace = |node: &str, waiting: Option<&str>| {
        let pod = format!("client-{node}");
        world.pods.delete(&pod);
        world.pods.client_pod(node);
        let state = json!({"waiting": {"reason": waiting, "message": "no such image"}});
        let status =
            json!({"containerStatuses": [{"name": "consul-tender", "state": state}], "conditions": null});
        waiting.inspect(|_| world.pods.patch_status(&pod, status));
    };
    // Two at a time: while one pod is on its way, the other's fault stops nothing.
    replace("a", Some("ImagePullBackOff"));
    replace("b", Some("ContainerCreating"));
    world.pods.set_rollout(3, 2, 1);
    let mut waiting = wait();
    eventually("the progress", || {
        waiting.log().contains("2 of 3 client pods updated, 1 available, 1 stuck\n")
    });
    throughout(secs(7), "it goes on", || waiting.is_running());
    replace("b", Some("CrashLoopBackOff"));
    assert_eq!(waiting.wait().code(), Some(1));
    let log = waiting.log();
    assert!(log.contains("The rollout has stopped") && log.matches("no such image").count() == 2, "{log}");

    let mut waiting = wait();
    ["a", "b", "c"].iter().for_each(|node| replace(node, None));
    world.pods.set_rollout(3, 3, 3);
    assert!(waiting.wait().success());
    assert!(
        waiting.log().ends_with("is done: 3 of 3 client pods updated, 3 available.\n\n3 nodes: 3 ready.\n")
    );
}

#[test]
fn a_pod_that_waits_for_the_operator_ends_the_wait_with_its_sidecars_words() {
    let world = World::new(1);
    world.pods.grant_on_pods(&["list"]);
    let client = world.client(10);
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client).args(&["--ready-timeout=0"]));
    sidecar.await_condition("Forbidden", "watch");
    world.pods.client_daemon_set();
    world.pods.client_pod("a");
    world.pods.set_status("client-a", "127.0.0.1", false);
    world.pods.set_rollout(3, 1, 2);
    put_in_the_secret(&world, HEALTH_TOKEN);
    let (relay, kubeconfig) = world.operators_relay();
    route_by_name(&relay, &[("a", &sidecar)]);
    let report = Ran::of(&mut fleet(&kubeconfig, &world, &["--wait=1m", "--json"])).shows(1, &[]).json();
    assert_eq!(report["rollout"]["state"], "stopped");
    assert!(
        report["rollout"]["stuck"][0]["cause"].to_string().contains("does not let us watch pods"),
        "{report}"
    );
}

#[test]
fn fleet_status_and_doctor_give_one_verdict_and_information_fails_none() {
    let world = World::secured(1, json!({}));
    world.allow_every_feature();
    world.pods.run_old("batch", &world.ip(21));
    let client = world.client(10);
    let spec = world.sidecar(&client).env("TENDER_REGISTRATIONS_DIR", world.path("disk").display());
    let spec = spec.env("TENDER_AGENT_TOKEN_FILE", world.file("agent-token", AGENT_TOKEN));
    let (agent, mut sidecar) = world.start_gated_pod(&client, &spec);
    agent.put(
        "agent/service/register",
        json!({"Name": "batch", "Address": world.ip(21), "Check": {"TTL": "1s", "Name": "beat"}}),
    );
    eventually("its owner", || sidecar.status()["services"][0]["pod"].is_string());
    world.pods.delete("batch");
    sidecar.await_condition("Ghost", "batch");
    sidecar.await_state("degraded");
    world.pods.client_pod("a");
    let (relay, kubeconfig) = world.operators_relay();
    route_by_name(&relay, &[("a", &sidecar)]);
    let codes = |args: &[&str]| {
        [Ran::of(&mut fleet(&kubeconfig, &world, args)).code, spec.exec(&[&["status"], args].concat()).code]
    };
    assert_eq!([codes(&[]), codes(&["--fail-on=Info"])], [[0, 0], [1, 1]]);
    let ran = spec.exec(&["doctor"]).shows(0, &["Ghost: batch", "skipped  sessions", "lacks session:read"]);
    assert!(!ran.out.contains("ok       sessions"));
    eventually("the TTL to expire", || spec.exec(&["status", "batch"]).out.contains("TTL expired"));
    spec.exec(&["status", "batch"])
        .shows(0, &["(self-registered) is in the catalog but critical", "The check \"beat\" says"]);

    world.file("agent-token", format!("{SECRET}-0000-4000-8000-00000000dead"));
    sidecar.stop(Signal::SIGKILL);
    spec.exec(&["doctor"]).shows(1, &["no sidecar answers"]);
    sidecar = spec.start(&world);
    sidecar.await_condition("AgentTokenDead", "");
    eventually("the rest to be sound", || {
        sidecar.status()["state"] == "degraded" && sidecar.status()["severity"] == "warning"
    });
    assert_eq!([codes(&[]), codes(&["--fail-on=critical"])], [[1, 1], [0, 0]]);
    spec.exec(&["doctor"]).shows(1, &["FAILED   sidecar", "AgentTokenDead"]);
}
