//! A check has its true status soon after a restore, or a crash of the agent.

use super::*;

fn has_own_intervals(agent: &Agent) -> bool {
    let all = definitions(agent);
    let mut intervals =
        all.as_object().unwrap().values().filter_map(|file| file["ChkType"]["Interval"].as_u64());
    intervals.all(|interval| interval == 20 * 3600 * 1_000_000_000)
}

#[test]
fn a_slow_check_runs_at_once_after_a_restore_and_after_a_crash() {
    let world = world();
    let pod = new_pod(&world, &[]);
    let (fails, outside) = (http_server(&world.ip(21)), http_server(&world.ip(40)));
    world.pods.run("fails", &world.ip(21), json!({}));
    register(&pod.0, "fails", &world.ip(21), http_check(&fails));
    register(&pod.0, "outside", &world.ip(40), http_check(&outside));
    await_saved(&world, &["fails", "outside"]);
    eventually("its health to be saved", || journal(&world).contains("passing"));
    let saved =
        |world: &World| entries(world).iter().map(|entry| entry["checks"].clone()).collect::<Vec<_>>();
    let before = saved(&world);

    fails.treat(|_| Treatment::Reply(503, "no".into()));
    let (mut agent, mut sidecar) = replace(&world, pod, &[]);
    eventually("the restore", || agent.services().len() == 2);
    // Whoever comes next must end the short intervals.
    sidecar.stop(Signal::SIGKILL);
    assert!(!has_own_intervals(&agent));
    sidecar = sidecar.spec.start(&world);
    let is_true = |agent: &Agent| {
        let checks = agent.get("agent/checks");
        checks["service:outside"]["Status"] == "passing"
            && checks["service:fails"]["Output"].as_str().unwrap().contains("503")
    };
    eventually("true statuses at their own intervals", || is_true(&agent) && has_own_intervals(&agent));
    sidecar.await_state("ready");

    let count_files = |agent: &Agent| definitions(agent).as_object().unwrap().len();
    let (files, runs) = (count_files(&agent), outside.requests("").len());
    agent.stop(Signal::SIGKILL);
    sidecar.await_condition("AgentDown", "");
    agent = agent.spec.start(&world);
    eventually("the same again", || {
        outside.requests("").len() > runs && is_true(&agent) && has_own_intervals(&agent)
    });
    sidecar.await_fresh_pass();
    assert_eq!((saved(&world), count_files(&agent), has_own_intervals(&agent)), (before, files, true));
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
    world.server().put("catalog/register", entry);
    eventually("tags and health to be saved", || {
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
