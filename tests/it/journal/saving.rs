//! The Secret under two writers, bad content and an API server that fails.

use super::*;

#[test]
fn a_predecessors_last_save_and_its_successors_are_merged() {
    let world = world();
    let client = world.client(11).with(json!({"node_name": "predecessor"}));
    let spec = sidecar_for(&world, &client).args(&["--node-id=off", "--leave=never", "--leave-timeout=30s"]);
    let (proxy, spec) = world.proxy_api(spec);
    let (old_agent, mut predecessor) = world.start_pod(&client, &spec);
    application(&world, &old_agent, "early", 21);
    await_saved(&world, &["early"]);
    proxy.treat(|_| Treatment::Close);
    proxy.cut();
    application(&world, &old_agent, "late", 22);

    let (agent, _successor) = new_pod(&world, &[]);
    application(&world, &agent, "new", 23);
    await_saved(&world, &["early", "new"]);
    // With no watch, its copy of the journal is out of date when it saves.
    proxy.treat(|request| if request.contains("watch=") { Treatment::Close } else { Treatment::Pass });
    assert!(predecessor.stop(Signal::SIGTERM).success());
    await_saved(&world, &["early", "late", "new"]);
    eventually("the late save to be restored", || agent.services() == ["early", "late", "new"]);
}

#[test]
fn a_last_save_that_runs_out_of_time_is_named() {
    let world = world();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(sidecar_for(&world, &client).args(&["--leave=never"]));
    let (agent, mut sidecar) = world.start_pod(&client, &spec);
    application(&world, &agent, "early", 21);
    await_saved(&world, &["early"]);
    let (saves, before) = (|| proxy.requests("PUT").len(), proxy.requests("PUT").len());
    proxy.treat(|request| if request.starts_with("PUT") { Treatment::Close } else { Treatment::Pass });
    agent.put("agent/service/deregister/early", Value::Null);
    eventually("a long pause between failed saves", || saves() >= before + 5);
    proxy.treat(|request| if request.starts_with("PUT") { Treatment::Hang } else { Treatment::Pass });
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert!(sidecar.log().contains("last changes may not have been saved"));
}

#[test]
fn a_journal_that_cannot_be_read_is_left_alone() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &[]);
    application(&world, &agent, "a", 21);
    await_saved(&world, &["a"]);
    let mut edited = entries(&world);
    for (content, cause) in [
        ("{\"version\": 2}".into(), "format version 2"),
        ("{\"version\": 1, \"entr".into(), "unreadable"),
        (json!({"version": 1, "entries": vec![0; 5001]}).to_string(), "more than 5000"),
    ] {
        overwrite(&world, &content);
        sidecar.await_condition("JournalError", cause);
        register(&agent, "b", &world.ip(21), json!({"Tags": [cause]}));
        throughout(secs(2), "the journal is as it was", || journal(&world) == content);
    }

    let like_a = |id: &str, check: Value| json!({"id": id, "owner": edited[0]["owner"], "service": {"Name": id, "Address": world.ip(21)}, "checks": [check]});
    let script = like_a("script", json!({"CheckID": "s", "args": ["true"], "TTL": 1}));
    let sound = like_a("sound", json!({"CheckID": "t", "Name": "t", "TTL": 60e9}));
    let refused = like_a("refused", json!({"CheckID": "u", "TTL": "soon"}));
    edited.extend([json!({"id": "bad", "service": {}, "checks": 7}), refused, script, sound]);
    overwrite(&world, json!({"version": 1, "entries": edited}));
    await_saved(&world, &["a", "b", "refused", "script", "sound", "bad"]);
    sidecar.await_condition("JournalError", "unreadable entries, which are left as they are: bad");
    sidecar.await_condition("Withheld", "script is not restored");
    sidecar.await_condition("Withheld", "refused is not restored");
    world.await_catalog(&["a", "b", "sound"]);

    world.pods.plane.must(Method::DELETE, &secret_path(&world), Value::Null);
    await_saved(&world, &["a", "b", "sound"]);
    sidecar.await_state("ready");

    // A file in the place of a folder is unreadable for root too.
    let (services, aside) = (agent.spec.data_dir.join("services"), world.path("aside"));
    sidecar.signal(Signal::SIGSTOP);
    std::fs::rename(&services, &aside).unwrap();
    std::fs::write(&services, "").unwrap();
    sidecar.signal(Signal::SIGCONT);
    sidecar.await_condition("JournalError", "cannot read the agent's data directory");
    throughout(secs(2), "the journal is as it was", || entries(&world).len() == 3);
}

#[test]
fn a_missing_verb_or_a_hung_api_server_stalls_nothing_else() {
    let world = World::new(1);
    let id = world.pods.serve("p", "web", &world.ip(21));
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(sidecar_for(&world, &client).args(&["--ready-timeout=0"]));
    let (agent, sidecar) = world.start_pod(&client, &spec);
    world.await_catalog(&[&id]);
    sidecar.await_condition("Forbidden", "list secrets");
    sidecar.await_condition("Starting", "a missing permission");
    grant(&world, &VERBS);
    sidecar.await_state("ready");
    eventually("the Secret, so that the next save is an update", || !journal(&world).is_empty());

    grant(&world, &VERBS[..3]);
    // The API server's authorizer learns of the change a moment later, so one save may still get through.
    let mut changes = 0..;
    eventually("a refused save", || {
        register(
            &agent,
            "own",
            &world.ip(21),
            json!({"Meta": {"change": changes.next().unwrap().to_string()}}),
        );
        sidecar.condition("Forbidden").contains("update secrets")
    });
    proxy.treat(|request| if request.starts_with("PUT") { Treatment::Hang } else { Treatment::Pass });
    let puts = proxy.requests("PUT").len();
    eventually("a save to hang", || proxy.requests("PUT").len() > puts);
    world.pods.delete("p");
    world.await_catalog(&["own"]);
    grant(&world, &VERBS);
    proxy.heal();
    await_saved(&world, &["own"]);
}
