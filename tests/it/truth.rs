//! What the operator is told when things are wrong: how grave, how old, at what cost, and what cures it.

use serde_json::{Value, json};

use crate::support::*;

fn first(sidecar: &Sidecar, reason: &str) -> Value {
    sidecar.await_condition(reason, "");
    let status = sidecar.status();
    status["conditions"].as_array().unwrap().iter().find(|one| one["reason"] == reason).unwrap().clone()
}

#[test]
fn a_ghost_is_untidy_and_a_service_that_stays_out_of_the_catalog_is_critical() {
    let world = World::new(1);
    world.allow_every_feature();
    world.pods.run("app", "192.0.2.1", json!({}));
    let client = world.client(10);
    let spec = world.sidecar(&client).args(&["--journal-namespace", &world.pods.name, "--allow=*=web,*=own"]);
    let (proxy, spec) = world.proxy_agent(spec);
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    agent.put("agent/service/register", json!({"Name": "own", "Address": "192.0.2.1"}));
    eventually("the journal to have it", || sidecar.metric("services", "wanted") == 1.0);
    world.pods.delete("app");
    assert_eq!([&first(&sidecar, "Ghost")["severity"], &sidecar.status()["severity"]], ["info", "info"]);
    spec.exec(&["status"]).shows(0, &["Nothing is lost"]);
    spec.exec(&["status", "--fail-on=info"]).shows(1, &["Ghost"]);

    world.pods.serve("db-0", "db", "192.0.2.2");
    assert!(first(&sidecar, "InvalidPod")["hint"].as_str().unwrap().starts_with("Add an --allow rule"));

    proxy.treat(|request| match request.starts_with("PUT /v1/agent/service/register") {
        true => Treatment::Reply(403, "Permission denied".into()),
        false => Treatment::Pass,
    });
    let id = world.pods.serve("web-0", "web", "192.0.2.3");
    sidecar.await_condition("ServicesMissing", &id);
    spec.exec(&["status"]).shows(1, &["degraded: ServicesMissing", "Critical: ", "Forbidden"]);
    assert_eq!(sidecar.metric("severities", "critical"), 1.0);
    world.pods.delete("web-0");
    eventually("it to be over", || sidecar.status()["severity"] == "warning");
}

#[test]
fn what_a_frozen_agent_last_said_is_stale_and_doctor_does_not_wait_for_it() {
    let world = World::new(1);
    world.pods.serve("web-0", "web", "192.0.2.1");
    let (agent, sidecar) = world.ready_pod(&world.client(10));
    let stale = || ["agent", "catalog", "pods"].map(|side| sidecar.status()["read"][side]["stale"].clone());
    assert_eq!(stale(), [false; 3]);
    assert!(!sidecar.spec.exec(&["status"]).shows(0, &["(as of "]).out.contains("STALE"));

    agent.signal(Signal::SIGSTOP);
    eventually("stale facts", || stale() == [true, true, false]);
    eventually("them to age", || sidecar.metric("read_age_seconds", "agent") >= 3.0);
    sidecar.spec.exec(&["status"]).shows(1, &["serfHealth passing (STALE: last read"]);
    sidecar.spec.exec(&["doctor"]).shows(1, &["no answer in 4s"]);
    agent.signal(Signal::SIGCONT);
    eventually("current facts", || stale() == [false; 3]);
}

#[test]
fn when_no_server_answers_the_catalog_is_stale_and_the_hint_names_their_port() {
    let world = World::new(1);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    proxy.treat(|request| match request == "GET /" || request.contains("/v1/agent/") {
        true => Treatment::Pass,
        false => Treatment::Hang,
    });
    proxy.cut();
    eventually("a stale catalog", || sidecar.status()["read"]["catalog"]["stale"] == true);
    spec.exec(&["doctor"]).shows(1, &["no answer in 4s", "RPC port", "needs a leader"]);
    assert!(first(&sidecar, "ConsulError")["hint"].as_str().unwrap().contains("RPC port"));
}

#[test]
fn a_new_pod_says_how_the_last_one_ended_and_how_long_services_were_missing() {
    let world = World::new(1);
    world.allow_every_feature();
    world.pods.serve("web-0", "web", "192.0.2.1");
    let secret = world.pods.path(&format!("secrets/{}", world.node));
    let start = |bridge: bool| {
        let client = world.client(10);
        let spec = world.sidecar_with_every_feature(&client).env("TENDER_BRIDGE", bridge);
        let (agent, sidecar) = world.start_gated_pod(&client, &spec);
        sidecar.await_state("ready");
        eventually("the restart to be over", || sidecar.status()["restart"]["missing_seconds"].is_number());
        eventually("its word for the next pod", || {
            let data =
                world.pods.plane.call(reqwest::Method::GET, &secret, &Value::Null).1["data"]["journal.json"]
                    .take();
            serde_json::from_value(data).is_ok_and(|json: k8s_openapi::ByteString| {
                String::from_utf8_lossy(&json.0).contains("crashed")
            })
        });
        let restart = sidecar.status()["restart"].take();
        (agent, sidecar, restart)
    };
    let end = |mut agent: Agent, mut sidecar: Sidecar| {
        world.pods.begin_deleting(OWN_POD);
        sidecar.signal(Signal::SIGTERM);
        agent.stop(Signal::SIGTERM);
        sidecar.wait();
        world.renew_own_pod();
    };
    let (agent, sidecar, restart) = start(false);
    assert_eq!(restart["ended"], "unknown");

    let began = std::time::Instant::now();
    end(agent, sidecar);
    let (agent, sidecar, restart) = start(true);
    let missing = restart["missing_seconds"].as_f64().unwrap();
    // An agent outlives its leave by 3 s.
    assert!(
        restart["ended"] == "left" && (2.0..began.elapsed().as_secs_f64()).contains(&missing),
        "{restart}"
    );
    assert_eq!(sidecar.metric("restart_missing_seconds", r#"of="pod",ended="left""#), missing);
    sidecar.spec.exec(&["status"]).shows(0, &["the last client pod left; services were missing for"]);

    world.await_calm_leader();
    end(agent, sidecar);
    let (mut agent, mut sidecar, restart) = start(true);
    assert_eq!(restart["ended"], "bridged");
    sidecar.stop(Signal::SIGKILL);
    let sidecar = sidecar.spec.start(&world);
    sidecar.await_state("ready");
    assert_eq!(sidecar.status()["restart"], restart, "a restart of the sidecar alone is none");

    agent.stop(Signal::SIGKILL);
    let agent = agent.spec.start(&world);
    eventually("the agent's restart", || sidecar.get("/metrics").1.contains(r#"of="agent",ended="crashed""#));
    drop((sidecar, agent));
    assert_eq!(start(true).2["ended"], "crashed");
}

#[test]
fn a_client_that_joins_two_clusters_of_one_name_is_named() {
    let (world, other) = (World::new(1), Site::new());
    let mut stranger = world.server().spec.clone().with(json!({"node_name": "stranger", "retry_join": []}));
    (stranger.ip, stranger.data_dir) = (other.ip(1), other.path("data"));
    let stranger = stranger.start(&other);
    eventually("its own leader", || stranger.has_leader());
    let client = world.client(10).with(json!({"retry_join": [world.server().spec.ip, stranger.spec.ip]}));
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client));
    within(2 * PATIENCE, "TwoClusters", || sidecar.condition("TwoClusters").contains("stranger at"));
    sidecar.spec.exec(&["doctor"]).shows(1, &["TwoClusters", "gossip key"]);
}

#[test]
fn before_the_install_doctor_names_the_install_and_not_a_pod() {
    let world = World::new(0);
    let ran = world.sidecar(&world.client(10)).exec(&["doctor"]);
    ran.shows(1, &["kubectl port-forward", "Give --service-account"]);
}
