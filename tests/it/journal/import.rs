//! `import`: the first rollout loses nothing.

use std::fs::File;
use std::path::Path;

use super::*;

fn import(world: &World, data_dir: &str, archive: Option<&str>) -> Ran {
    let mut command = binary();
    command.args([
        "import",
        "--node-name",
        &world.node,
        "--journal-namespace",
        &world.pods.name,
        "--data-dir",
        data_dir,
    ]);
    archive.map(|archive| command.stdin(File::open(archive).unwrap()));
    Ran::of(command.env("KUBECONFIG", world.kubeconfig(&world.pods.plane.url())))
}

/// Returns the archive's path.
fn tar(world: &World, folder: &Path, arguments: &[&str]) -> String {
    let archive = Command::new("tar").arg("-c").arg("-C").arg(folder).args(arguments).output().unwrap();
    assert!(archive.status.success(), "{archive:?}");
    let path = world.new_path("archive");
    std::fs::write(&path, archive.stdout).unwrap();
    path.display().to_string()
}

fn stock_agent(world: &World) -> Agent {
    world.pods.plane.must(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": world.node}}));
    let agent = world.client(10).start(world);
    application(world, &agent, "web", 21);
    agent
}

#[test]
fn what_a_stock_agent_held_comes_back_and_nothing_newer_is_replaced() {
    let world = world();
    let mut agent = stock_agent(&world);
    agent.put("agent/check/pass/service:web", Value::Null);
    application(&world, &agent, "leaves", 22);
    let data_dir = agent.spec.data_dir.clone();
    let whole = import(&world, data_dir.to_str().unwrap(), None).shows(0, &["is written: 2 of 2 services"]);
    assert!(!whole.out.contains(SECRET) && !journal(&world).contains(SECRET));

    agent.put("agent/service/deregister/leaves", Value::Null);
    register(&agent, "unchecked", "db.example.com", json!({"Check": null}));
    let archive = tar(&world, &data_dir, &["services", "checks"]);
    import(&world, "-", Some(&archive))
        .shows(1, &["comes back  web", "lost        unchecked", "no check of its own"]);
    await_saved(&world, &["unchecked", "web"]);
    let from_above =
        tar(&world, data_dir.parent().unwrap(), &[data_dir.file_name().unwrap().to_str().unwrap()]);
    import(&world, "-", Some(&from_above)).shows(1, &["is unchanged: 1 of 2"]);

    agent.stop(Signal::SIGTERM);
    let (agent, sidecar) = new_pod(&world, &[]);
    sidecar.await_state("degraded");
    assert_eq!((agent.services(), world.health("web")), (vec!["web".into()], "passing".into()));

    register(&agent, "web", &world.ip(21), json!({"Tags": ["newer"]}));
    application(&world, &agent, "later", 23);
    eventually("the save", || ["newer", "later"].iter().all(|word| journal(&world).contains(word)));
    kill((agent, sidecar));
    import(&world, "-", Some(&archive)).shows(1, &["as the journal already has it", "comes back  later"]);
    assert!(journal(&world).contains("newer"));
}

#[test]
fn bad_input_is_named_and_writes_nothing() {
    let world = world();
    let agent = stock_agent(&world);
    let (data_dir, elsewhere) = (&agent.spec.data_dir, world.file("text", SECRET.repeat(100)));
    let archive = std::fs::read(tar(&world, data_dir, &["services", "checks"])).unwrap();
    let cut_before_the_checks =
        archive.chunks(512).take_while(|block| !block.starts_with(b"checks")).flatten();
    let cut = world.file("cut", cut_before_the_checks.copied().collect::<Vec<_>>());
    File::create(world.path("huge")).unwrap().set_len(65 << 20).unwrap();
    for (data_dir, archive, cause) in [
        ("-", Some(world.file("empty", "")), "it is empty"),
        ("-", Some(elsewhere.clone()), "not a whole, uncompressed tar archive"),
        ("-", Some(tar(&world, data_dir, &["-z", "services"])), "not a whole, uncompressed"),
        ("-", Some(cut), "not a whole"),
        ("-", Some(tar(&world, data_dir, &["node-id"])), "no folder `services`"),
        ("-", Some(tar(&world, &world.path(""), &["huge"])), "larger than 64 MiB"),
        (&elsewhere, None, "Not a directory"),
        (world.path("").to_str().unwrap(), None, "no agent has run in it"),
    ] {
        assert!(!import(&world, data_dir, archive.as_deref()).shows(2, &[cause]).error.contains(SECRET));
    }
    register(&agent, "large", &world.ip(21), json!({"Tags": ["x".repeat(70_000)]}));
    import(&world, data_dir.to_str().unwrap(), None).shows(2, &["large would be over the journal's limits"]);
    world.pods.plane.must(Method::DELETE, &format!("/api/v1/nodes/{}", world.node), Value::Null);
    import(&world, data_dir.to_str().unwrap(), None).shows(2, &[&world.node, "not found"]);
    assert_eq!(secret(&world)["code"], 404);
}

#[test]
fn a_name_that_the_sidecars_token_may_not_register_does_not_come_back() {
    let world = World::secured(1, json!({}));
    grant(&world, &VERBS);
    world.server().set_rules("tender", &printed_policy(&["--service-prefix=db"]));
    let agent = stock_agent(&world);
    let data_dir = agent.spec.data_dir.to_str().unwrap();
    import(&world, data_dir, None).shows(0, &["only for the names that the sidecar's token may register"]);
    sidecar_for(&world, &agent.spec)
        .exec(&["import"])
        .shows(1, &["lost  web  the sidecar's Consul token may not"]);
}
