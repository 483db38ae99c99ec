//! A check has its true status soon after a restore, or a crash of the agent.

use super::*;

#[test]
fn a_check_starts_with_its_saved_status_only_while_its_pod_is_ready() {
    let world = world();
    let pod = new_pod(&world, &[]);
    let servers = [("ready", 21), ("unready", 22)].map(|(name, host)| {
        let server = http_server(&world.ip(host));
        world.pods.run(name, &world.ip(host), json!({}));
        register(&pod.0, name, &world.ip(host), http_check(&server));
        server
    });
    eventually("their health to be saved", || journal(&world).matches("passing").count() == 2);
    kill(pod);
    world.pods.set_status("unready", &world.ip(22), false);
    servers.iter().for_each(|server| server.treat(|_| Treatment::Hang));
    let (agent, _sidecar) = new_pod(&world, &[]);
    crate::kept::await_real_checks(&agent);
    let checks = agent.get("agent/checks");
    assert_eq!(
        ["service:ready", "service:unready"].map(|id| checks[id]["Status"].clone()),
        ["passing", "critical"]
    );
}

#[test]
fn a_role_that_has_moved_never_comes_back_passing_and_has_the_catalogs_tags() {
    let world = world();
    let pod = new_pod(&world, &[]);
    let primary = http_server(&world.ip(21));
    world.pods.run("db", &world.ip(21), json!({}));
    let mut role = json!({"Tags": ["primary"], "EnableTagOverride": true});
    json_merge(&mut role, http_check(&primary));
    register(&pod.0, "db", &world.ip(21), role);
    eventually("the service", || is_passing(&world, "db"));
    let service = json!({"ID": "db", "Service": "db", "Address": world.ip(21), "Tags": ["primary", "moved"], "EnableTagOverride": true});
    let entry =
        json!({"Node": world.node, "Address": world.ip(10), "SkipNodeUpdate": true, "Service": service});
    eventually("tags and health to be saved", || {
        // A sync that the agent began before this write puts the agent's own tags back.
        world.server().put("catalog/register", entry.clone());
        journal(&world).contains("moved") && journal(&world).contains("passing")
    });
    kill(pod);

    // No answer at all, so the status that it starts with stays in sight.
    primary.treat(|_| Treatment::Hang);
    let (agent, _sidecar) = new_pod(&world, &[]);
    eventually("the restore", || agent.services() == ["db"]);
    assert_eq!(agent.get("agent/checks")["service:db"]["Status"], "critical");
    assert_eq!(agent.get("agent/service/db")["Tags"], json!(["primary", "moved"]));
}

#[test]
fn a_check_whose_file_is_damaged_is_put_back() {
    let world = world();
    let (mut agent, sidecar) = new_pod(&world, &[]);
    application(&world, &agent, "web", 21);
    await_saved(&world, &["web"]);
    agent.stop(Signal::SIGKILL);
    sidecar.await_condition("AgentDown", "");
    let files =
        std::fs::read_dir(agent.spec.data_dir.join("checks")).unwrap().map(|file| file.unwrap().path());
    files.filter(|file| file.is_file()).for_each(|file| std::fs::write(file, "").unwrap());
    agent = agent.spec.start(&world);
    eventually("the check", || agent.get("agent/checks")["service:web"]["Status"] == "critical");
    agent.put("agent/check/pass/service:web", Value::Null);
    sidecar.await_state("ready");
}
