//! The health port tells a stranger no more than Consul would.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

const OWN_HEADER: &str = "X-Consul-Tender-Token";

fn shown(sidecar: &Sidecar, headers: &[(&str, &str)]) -> String {
    ["/readyz", "/status", "/metrics"].map(|route| sidecar.get_with(route, headers).1).concat()
}

/// A pod that is registered, and one whose condition names it.
fn add_pods(world: &World) {
    world.pods.serve("payroll-0", "payroll", "192.0.2.77");
    world.pods.serve("payroll-typo", "no name", "192.0.2.78");
}

#[test]
fn with_acls_a_stranger_gets_states_reasons_and_counts_but_no_name_or_address() {
    let world = World::secured(1, json!({}));
    add_pods(&world);
    let client = world.client(10);
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client));
    sidecar.await_state("degraded");

    let (to_a_stranger, to_the_token) = (shown(&sidecar, &[]), sidecar.output());
    for name in ["payroll", "192.0.2.77", &world.pods.name, &world.node, &client.ip] {
        assert!(to_the_token.contains(name) && !to_a_stranger.contains(name), "{name}: {to_a_stranger}");
    }
    assert_eq!(sidecar.get_with("/readyz", &[]), (200, "degraded\nInvalidPod: warning\n".into()));
    assert_eq!(sidecar.get_with("/livez", &[]).0, 200);
    let status: Value = serde_json::from_str(&sidecar.get_with("/status", &[]).1).unwrap();
    assert_eq!(
        json!([status["redacted"], status["state"], status["conditions"][0]["reason"], status["counts"]]),
        json!([true, "degraded", "InvalidPod", {"wanted": 1, "agent": 1, "catalog": 1}])
    );
    for sample in ["conditions{reason=\"InvalidPod\"} 1", "services{view=\"catalog\"} 1", "redacted 1"] {
        assert!(to_a_stranger.contains(&format!("\nconsul_tender_{sample}\n")), "{sample}");
    }
    assert_eq!(sidecar.metric("redacted", ""), 0.0);
}

#[test]
fn only_what_is_in_the_token_file_now_opens_the_port() {
    let world = World::secured(1, json!({}));
    add_pods(&world);
    let (client, file) = (world.client(10), world.path("shared"));
    let spec = world.sidecar(&client).env("TENDER_HEALTH_TOKEN_FILE", file.display());
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("degraded");
    let opens = |name, value| shown(&sidecar, &[(name, value)]).contains("payroll");

    assert!(!opens(OWN_HEADER, ""), "the file is missing");
    world.file("shared", "\n");
    assert!(!opens(OWN_HEADER, "") && !opens("Authorization", "Bearer "));
    world.file("shared", "first\n");
    assert!(opens(OWN_HEADER, "first"));
    assert!(["Bearer first", "bearer  first"].iter().all(|value| opens("Authorization", value)));
    for value in ["first", "Basic first", "Bearer firs", "Bearer first1", "Bearer First"] {
        assert!(!opens("Authorization", value), "{value}");
    }
    world.file("shared", "second");
    assert!(opens(OWN_HEADER, "second") && !opens(OWN_HEADER, "first"));
}

#[test]
fn status_needs_no_setup_in_the_container_and_says_what_it_lacks_elsewhere() {
    let world = World::secured(1, json!({}));
    add_pods(&world);
    let client = world.client(10);
    let spec = world.sidecar(&client).env("TENDER_HEALTH_TOKEN_FILE", world.path("absent").display());
    let (_agent, sidecar) = world.start_pod(&client, &spec.args(&["--log-level=debug"]));
    sidecar.await_state("degraded");

    sidecar.spec.exec(&["status", "payroll"]).shows(0, &["is registered", "192.0.2.77"]);
    let own = sidecar.spec.state_dir.join("health.secret");
    assert_eq!(own.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = std::fs::read_to_string(&own).unwrap();
    assert!(!(shown(&sidecar, &[(OWN_HEADER, &token)]) + &sidecar.output()).contains(&token));

    let elsewhere =
        |args: &[&str]| Ran::of(binary().args(["status", "--address", &sidecar.spec.listen]).args(args));
    elsewhere(&[])
        .shows(1, &["is degraded", "1 wanted, 1 on the agent", "InvalidPod", "--health-token-file"]);
    elsewhere(&["payroll"]).shows(3, &["only for a health token"]);
    elsewhere(&["payroll", "--health-token-file", own.to_str().unwrap()]).shows(0, &["is registered"]);
}

#[test]
fn names_are_public_only_once_the_agent_is_known_to_have_no_acls() {
    let world = World::build(&ControlPlane::shared(), 1, None);
    add_pods(&world);
    let client = world.client(10);
    let sidecar = world.sidecar(&client).start(&world);
    sidecar.await_condition("AgentDown", "");
    assert_eq!(sidecar.get_with("/readyz", &[]).1.lines().nth(1), Some("AgentDown: critical"));

    let mut agent = client.start(&world);
    sidecar.await_state("degraded");
    assert!(sidecar.get_with("/status", &[]).1.contains("192.0.2.77"));
    agent.stop(Signal::SIGKILL);
    sidecar.await_condition("AgentDown", "");
    assert!(shown(&sidecar, &[]).contains("payroll"));

    // This agent refuses the sidecar, which has no token, so it never says that it has ACLs.
    let acl = json!({"enabled": true, "default_policy": "deny", "down_policy": "deny"});
    let _agent = client.with(json!({"primary_datacenter": "dc1", "acl": acl})).spawn(&world);
    eventually("the names to be private", || !shown(&sidecar, &[]).contains("payroll"));
}
