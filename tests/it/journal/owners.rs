//! Whose a registration is, and the one verdict on it.

use super::*;

const NODE_IP: &str = "198.51.100.1";

fn pod_with_host_port(world: &World, name: &str, host: u8, port: u16) {
    let container =
        json!({"name": "app", "image": "app", "ports": [{"containerPort": 80, "hostPort": port}]});
    world.pods.run(name, &world.ip(host), json!({"spec": {"containers": [container]}}));
    world.pods.patch_status(name, json!({"hostIP": NODE_IP, "hostIPs": [{"ip": NODE_IP}]}));
}

#[test]
fn a_host_port_or_a_shared_host_name_ties_a_service_to_its_pods() {
    let world = world();
    let pod = new_pod(&world, &[]);
    pod_with_host_port(&world, "hook", 21, 9000);
    pod.0.put("agent/service/register", json!({"Name": "hook", "Port": 9000}));
    pod_with_host_port(&world, "dies", 22, 9001);
    register(&pod.0, "dies", NODE_IP, json!({"Port": 9001}));
    for (replica, host) in [("one", 23), ("two", 24)] {
        world.pods.run(replica, &world.ip(host), json!({"spec": {"hostname": "shared"}}));
        register(&pod.0, replica, "shared", json!({"Check": null}));
    }
    await_saved(&world, &["dies", "hook", "one", "two"]);
    pod.1.await_state("ready");
    kill(pod);

    world.pods.delete("dies");
    let (agent, sidecar) = new_pod(&world, &[]);
    sidecar.await_state("degraded");
    assert_eq!(agent.services(), ["hook", "one", "two"]);
    sidecar.await_condition("Withheld", "dies is not restored: its pod");
    pod_with_host_port(&world, "takes-its-port", 25, 9001);
    world.await_catalog(&["dies", "hook", "one", "two"]);
}

#[test]
fn what_a_rollout_would_lose_is_named_at_once_by_status_and_by_doctor() {
    let world = world();
    let client = world.client(10).with(json!({"enable_script_checks": true}));
    let spec = sidecar_for(&world, &client).env("TENDER_ALLOW", "*=app-*");
    let (agent, sidecar) = world.start_pod(&client, &spec);
    application(&world, &agent, "app-fine", 21);
    await_saved(&world, &["app-fine"]);
    sidecar.await_state("ready");
    spec.exec(&["doctor"]).shows(0, &["1 service, left to the journal"]);

    application(&world, &agent, "banned", 22);
    register(
        &agent,
        "app-script",
        &world.ip(21),
        json!({"Check": null, "Checks": [{"Args": ["true"], "Interval": "1h"}]}),
    );
    let causes = ["--allow does not let", "is a script"];
    sidecar.await_condition("Withheld", "banned would not come back after a rollout");
    causes.iter().for_each(|cause| sidecar.await_condition("Withheld", cause));
    spec.exec(&["doctor"]).shows(1, &["2 of 3 services would not come back", causes[0], causes[1]]);

    // Neither was ever ours to bring back, so neither stops the rollout.
    await_saved(&world, &["app-fine", "app-script", "banned"]);
    let (agent, sidecar) = replace(&world, (agent, sidecar), &["--allow=*=app-*"]);
    sidecar.await_state("degraded");
    assert_eq!(agent.services(), ["app-fine"]);
}

#[test]
fn ids_stay_text_and_one_that_no_url_can_name_is_reported() {
    let world = world();
    let pod = new_pod(&world, &["--follow-pods"]);
    let (url, odd) = ("http://192.0.2.7:8080", "a b?c#d/e%41é");
    application(&world, &pod.0, "web", 21);
    world.pods.run("dies", &world.ip(22), json!({}));
    register(&pod.0, "dies", &world.ip(22), json!({"ID": "web\n"}));
    register(&pod.0, "odd", &world.ip(22), json!({"ID": odd}));
    register(&pod.0, "url", &world.ip(21), json!({"ID": url}));
    await_saved(&world, &[odd, url, "web", "web\n"]);
    pod.1.await_condition("InvalidRegistration", url);

    world.pods.delete("dies");
    pod.1.await_condition("ServiceRefused", "no URL can name this ID");
    world.await_catalog(&[url, "web", "web\n"]);
    eventually("the ghost to be hidden", || !is_passing(&world, "dies"));
    let (agent, sidecar) = replace(&world, pod, &[]);
    sidecar.await_state("degraded");
    assert_eq!(agent.services(), [url, "web"]);
}

#[test]
fn an_agent_that_decodes_paths_twice_deregisters_the_right_id() {
    let world = world();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(sidecar_for(&world, &client).args(&["--follow-pods"]));
    let (agent, _sidecar) = world.start_pod(&client, &spec);
    // As Consul 1.12.0 does, unless this agent is of that kind itself.
    if agent.call(Method::GET, "agent/service/%25", &Value::Null).0 == 404 {
        proxy.treat(|request| match request.ends_with("%25") {
            true => Treatment::Reply(500, r#"failure in unescaping path param "%""#.into()),
            false => Treatment::PassAs(request.replace("%25", "%")),
        });
    }
    application(&world, &agent, "web-a", 21);
    world.pods.run("dies", &world.ip(22), json!({}));
    register(&agent, "dies", &world.ip(22), json!({"ID": "web-%61"}));
    await_saved(&world, &["web-%61", "web-a"]);

    world.pods.delete("dies");
    eventually("a deregistration", || agent.services().len() == 1);
    assert_eq!(agent.services(), ["web-a"]);
}

#[test]
fn what_is_deregistered_just_after_its_restore_stays_gone() {
    let world = world_that_lost_a_and_b();

    // The sidecar is killed as the gate opens, before it has seen the agent.
    let client = world.client(10);
    let spec = sidecar_for(&world, &client);
    world.start_at_gate(&client, &spec).stop(Signal::SIGKILL);
    let agent = client.start(&world);
    agent.put("agent/service/deregister/a", Value::Null);
    spec.start(&world).await_state("ready");
    assert_eq!(agent.services(), ["b"]);
}

#[test]
fn a_served_service_that_the_agent_will_not_load_holds_the_pod() {
    let world = world_that_lost_a_and_b();
    let mut journal: Value = serde_json::from_str(&journal(&world)).unwrap();
    journal["entries"][0]["service"]["Port"] = "eighty".into();
    overwrite(&world, journal);
    let (agent, sidecar) = new_pod(&world, &[]);
    sidecar.await_condition("ServicesDropped", "Consul's refusal of a saved registration drops");
    assert_eq!(agent.services(), ["b"]);
}

#[test]
fn a_data_directory_from_another_node_brings_none_of_its_services() {
    let (original, clone) = (world(), world());
    let (agent, sidecar) = new_pod(&original, &[]);
    register(&agent, "theirs", "db.example.com", json!({}));
    await_saved(&original, &["theirs"]);
    let client = AgentSpec { data_dir: agent.spec.data_dir.clone(), ..clone.client(10) };
    kill((agent, sidecar));
    std::fs::remove_dir_all(client.data_dir.join("serf")).unwrap();

    let (agent, sidecar) = clone.start_gated_pod(&client, &sidecar_for(&clone, &client));
    sidecar.await_state("ready");
    assert!(agent.services().is_empty() && entries(&clone).is_empty());
    let kept = std::fs::read_dir(&client.data_dir).unwrap().map(|file| file.unwrap().path());
    assert_eq!(kept.filter(|folder| folder.join("services").is_dir()).count(), 1);
}

#[test]
fn a_journal_that_may_not_be_given_an_owner_is_saved_without_one() {
    let plane =
        ControlPlane::start_with(&["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]);
    let world = World::on(&plane, 1);
    grant(&world, &VERBS);
    let (agent, sidecar) = new_pod(&world, &[]);
    application(&world, &agent, "a", 21);
    await_saved(&world, &["a"]);
    plane.must(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": world.node}}));
    application(&world, &agent, "b", 22);
    await_saved(&world, &["a", "b"]);
    sidecar.await_state("ready");
    assert!(
        secret(&world)["metadata"]["ownerReferences"].is_null() && sidecar.log().contains("without an owner")
    );
}

#[test]
fn node_maintenance_from_a_prestop_hook_ends_with_the_pod() {
    let world = world();
    let (mut agent, mut sidecar) = new_pod(&world, &[]);
    application(&world, &agent, "a", 21);
    sidecar.await_state("ready");
    world.pods.begin_deleting(OWN_POD);
    sidecar.await_state("leaving");
    agent.drain_as_a_hook();
    agent.signal(Signal::SIGTERM);
    assert!(sidecar.stop(Signal::SIGTERM).success() && agent.wait().success());

    world.renew_own_pod();
    let (agent, sidecar) = new_pod(&world, &[]);
    sidecar.await_state("ready");
    assert_eq!(keys(&agent.get("agent/checks")), ["service:a"]);
    agent.put("agent/maintenance?enable=true", Value::Null);
    sidecar.await_condition("NodeMaintenance", "");
}
