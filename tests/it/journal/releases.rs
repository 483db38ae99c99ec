//! An upgrade and a rollback keep what is stored.

use super::*;

/// `OTHER_RELEASE` names the program of another release, and is otherwise this one. With `RECORD_TO` the files
/// are copied to that folder, which is how tests/fixtures/first-release was made.
#[test]
fn another_release_opens_our_files_and_we_open_its() {
    let world = world();
    let other = std::env::var("OTHER_RELEASE").ok();
    let start = |client: &AgentSpec, program: &Option<String>| {
        let spec = SidecarSpec { program: program.clone(), ..sidecar_for(&world, client) };
        let pod = world.start_pod(client, &spec);
        eventually("Ready", || pod.1.is_ready());
        pod
    };
    let record = |name: &str, (agent, sidecar): &(Agent, Sidecar)| {
        let Ok(folder) = std::env::var("RECORD_TO").map(|folder| std::path::Path::new(&folder).join(name))
        else {
            return;
        };
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("journal.json"), journal(&world)).unwrap();
        std::fs::copy(agent.spec.data_dir.join("consul-tender.ledger"), folder.join("ledger.json")).unwrap();
        std::fs::copy(sidecar.spec.state_dir.join("tender.state"), folder.join("state.json")).unwrap();
    };
    let all = ["by-ip", "by-name", "outside"];
    let mut pod = start(&world.client(10), &other);
    application(&world, &pod.0, "by-ip", 21);
    world.pods.run("db-0", &world.ip(22), json!({"spec": {"hostname": "db-0", "subdomain": "db"}}));
    register(&pod.0, "by-name", "db-0.db", json!({"Check": null}));
    register(&pod.0, "outside", "db.example.com", json!({}));
    register(&pod.0, "removed", &world.ip(21), json!({}));
    await_saved(&world, &["by-ip", "by-name", "outside", "removed"]);
    pod.0.put("agent/service/deregister/removed", Value::Null);
    await_saved(&world, &all);
    record("written", &pod);

    // Each takes over twice: on the other's data directory, as on a host path, and then on an empty one.
    for (program, name) in [(None, "upgraded"), (other.clone(), "rolled-back"), (None, "upgraded-again")] {
        for client in [pod.0.spec.clone(), world.client(10)] {
            kill(pod);
            pod = start(&client, &program);
            pod.1.await_fresh_pass();
            pod.1.await_state("ready");
            assert_eq!(pod.0.services(), all);
            assert!(!pod.1.log().contains("starting without"), "{}", pod.1.log());
            await_saved(&world, &all);
        }
        record(name, &pod);
    }
}
