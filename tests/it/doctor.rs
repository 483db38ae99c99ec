//! `doctor` with no sidecar running.

use serde_json::{Value, json};

use crate::support::*;

/// The messages of the checks with that result, a line each.
fn with_result(ran: &Ran, result: &str) -> Vec<String> {
    let checks = ran.json()["checks"].as_array().unwrap().clone();
    checks.iter().filter(|c| c["result"] == result).map(|c| c["message"].as_str().unwrap().into()).collect()
}

fn await_healthy(world: &World, spec: &SidecarSpec) {
    // The leader enters the node first, and the agent's own sync adds the meta.
    eventually("the agent's first sync", || world.entry()["Node"]["Meta"].is_object());
    eventually("a clean bill of health", || spec.exec(&["doctor"]).code == 0);
}

#[test]
fn before_installing_it_lists_what_a_rollout_would_lose_and_changes_nothing() {
    let world = World::new(1);
    let agent = world.client(10).start(&world);
    agent.register("legacy");
    agent.put("agent/service/register", json!({"Name": "ours", "Meta": {"managed-by": "consul-tender"}}));
    world.await_catalog(&["legacy", "ours"]);
    let spec = world.sidecar(&agent.spec).env("CONSUL_HTTP_ADDR", agent.address());
    await_healthy(&world, &spec);

    let (before, id) = (world.snapshot(), agent.node_id());
    let text = spec.exec(&["doctor"]).shows(0, &[]).out;
    let version = agent.get("agent/self")["Config"]["Version"].as_str().unwrap().to_owned();
    let data_dir = agent.spec.data_dir.display().to_string();
    let varying =
        [(&id, "UUID"), (&agent.spec.ip, "IP"), (&world.node, "NODE"), (&data_dir, "DIR"), (&version, "V")];
    let text = varying.iter().fold(text, |text, (value, name)| text.replace(*value, name));
    assert_eq!(text, include_str!("../fixtures/doctor.txt"));
    assert_eq!(world.snapshot(), before);
    assert!(!spec.state_dir.exists());

    let (slow, spec) = world.proxy_agent(spec.env("CONSUL_HTTP_ADDR", format!("http://{}", agent.address())));
    slow.treat(|request| if request == "GET /" { Treatment::Hang } else { Treatment::Pass });
    spec.exec(&["doctor"]).shows(0, &["the catalog agrees"]);
    assert!(slow.writes().iter().all(|(request, _)| request == "POST /v1/internal/acl/authorize"));
}

#[test]
fn it_names_a_reserved_name_and_a_lost_leader() {
    let mut world = World::new(3);
    let mut old = world.client(10).start(&world);
    world.await_health("serfHealth", "passing");
    let old_id = old.node_id();
    let agent = world.at_once(|| {
        old.stop(Signal::SIGKILL);
        world.client(10).start(&world)
    });
    let spec = world.sidecar(&agent.spec);
    // For a moment after each fault, the agent may still call a server that cannot answer.
    let diagnosis = |spec: &SidecarSpec, reason: &str| {
        let mut ran = None;
        eventually(reason, || ran.insert(spec.exec(&["doctor"])).out.contains(reason));
        ran.unwrap()
    };
    diagnosis(&spec, "NameReserved").shows(1, &[&old_id, &agent.node_id(), "does not heal by itself"]);
    assert_eq!(world.entry()["Node"]["ID"], old_id);

    world.lose_quorum();
    let leaderless = ["needs a leader", "may list, watch pods"];
    diagnosis(&spec, "NoLeader").shows(1, &leaderless);
    // What the agent does by itself whenever its sync waits for a leader.
    let (locked, spec) = world.proxy_agent(spec);
    locked.treat(|request| if request.contains("agent/self") { Treatment::Hang } else { Treatment::Pass });
    let ran = diagnosis(&spec, "NoLeader").shows(1, &leaderless);
    assert!(!ran.out.contains("CONSUL_HTTP_ADDR"), "{}", ran.out);
}

#[test]
fn the_consul_rules_that_it_prints_are_the_ones_missing() {
    let world = World::secured(1, json!({}));
    let agent = world.client(10).start(&world);
    let spec = world.sidecar(&agent.spec);
    await_healthy(&world, &spec);
    let spec = spec.without("CONSUL_HTTP_TOKEN_FILE");
    let token_for = |rules: &str| {
        let name = format!("policy-{}", fastrand::u32(..));
        world.server().put("acl/policy", json!({"Name": name, "Rules": rules}));
        let token = world.server().put("acl/token", json!({"Policies": [{"Name": name}]}));
        token["SecretID"].as_str().unwrap().to_owned()
    };
    let doctor = |rules: &str, args: &[&str]| {
        let token = token_for(rules);
        let ran = spec.clone().env("CONSUL_HTTP_TOKEN", &token).exec(&[&["doctor", "--json"], args].concat());
        assert!(!ran.out.contains(&token));
        ran
    };
    let missing = |ran: &Ran| -> Vec<String> {
        with_result(ran, "failed").iter().map(|message| message.split(' ').next().unwrap().into()).collect()
    };
    eventually("the agent's first sync", || agent.log().contains("Synced node info"));
    let before = world.snapshot();

    assert_eq!(
        missing(&doctor("", &[])),
        ["agent:read", "agent:write", "node:read", "service:read", "service:write"]
    );
    doctor(&printed_policy(&["--observe"]), &["--observe"]).shows(0, &[]);
    let reader = doctor(&printed_policy(&["--observe"]), &[]);
    assert_eq!(missing(&reader), ["agent:write", "node:write", "service:write"]);
    let checks = reader.json()["checks"].as_array().unwrap().clone();
    let rules =
        checks.iter().filter(|c| c["check"] == "consul-acl").flat_map(|c| c["items"].as_array().unwrap());
    let rules: Vec<_> = rules.filter_map(Value::as_str).collect();
    let unseen = with_result(&doctor(&rules.join("\n"), &[]).shows(0, &[]), "skipped");
    assert_eq!(unseen, ["cannot read this node's sessions: the token lacks session:read"]);

    let narrow = printed_policy(&["--service-prefix=shop-", "--node", &world.node]);
    assert_eq!(missing(&doctor(&narrow, &[])), ["service:write"]);
    doctor(&narrow, &["--service-prefix=shop-"]).shows(0, &[]);
    assert_eq!(world.snapshot(), before);

    let anonymous = spec.exec(&["doctor"]).shows(1, &["service:read is missing"]);
    assert!(!anonymous.out.contains("loses nothing"), "a hidden list was taken for an empty one");
    spec.clone().env("CONSUL_HTTP_TOKEN", "revoked").exec(&["doctor"]).shows(1, &["does not know our token"]);
    let spec = spec.env("TENDER_LOGIN_AUTH_METHOD", "kubernetes");
    spec.exec(&["doctor"]).shows(1, &["LoginFailed"]);
    std::fs::create_dir(&spec.state_dir).unwrap();
    std::fs::write(spec.state_dir.join("login.secret"), token_for(&printed_policy(&[]))).unwrap();
    spec.exec(&["doctor"]).shows(0, &["using the sidecar's token"]);
}

#[test]
fn it_goes_on_without_an_agent_and_names_each_missing_verb() {
    let world = World::new(0);
    let client = world.client(10);
    let spec = world.sidecar(&client);
    std::fs::create_dir(&client.data_dir).unwrap();
    std::fs::write(client.data_dir.join("node-id"), "").unwrap();
    world.pods.grant_on_pods(&["list"]);
    eventually("the role to change", || spec.exec(&["doctor"]).out.contains("may not watch pods"));
    let secrets = "may not list, watch, create, update secrets in journals";
    let rule = r#"- {apiGroups: [""], resources: [pods], verbs: [watch]}"#;
    spec.exec(&["doctor", "--journal-namespace=journals", "--mesh"])
        .shows(1, &["AgentDown", rule, secrets, "may not list, watch services", "node-id is damaged"]);

    let account = format!("--service-account={}/tender", world.pods.name);
    spec.exec(&["doctor", &account]).shows(1, &["create subjectaccessreviews"]);
    let as_admin =
        std::fs::read_to_string(&spec.env["KUBECONFIG"]).unwrap().replace(&world.token, "admin-token");
    let spec = spec.env("KUBECONFIG", world.file("admin", as_admin));
    spec.exec(&["doctor"]).shows(1, &["the caller may list, watch pods"]);
    spec.exec(&["doctor", &account]).shows(1, &["/tender may not watch pods"]);
    spec.without("KUBECONFIG").exec(&["doctor"]).shows(1, &["Set KUBECONFIG", "node-id is damaged"]);
}

#[test]
fn it_checks_tls_and_uses_the_roots_that_the_sidecar_keeps() {
    let world = World::secured(1, json!({}));
    let agent = world.client(10).start(&world);
    let spec = world.sidecar(&agent.spec);
    await_healthy(&world, &spec);
    spec.exec(&["doctor"]).shows(0, &["verified; the chain expires in"]);
    let plain = spec.clone().env("CONSUL_HTTP_ADDR", format!("{}:8501", agent.spec.ip));
    plain.exec(&["doctor"]).shows(1, &["scheme"]);

    let spec = spec.without("CONSUL_CACERT");
    spec.exec(&["doctor"]).shows(1, &["FAILED   tls", "CONSUL_CACERT"]);
    spec.clone().env("CONSUL_HTTP_SSL_VERIFY", false).exec(&["doctor"]).shows(0, &["is not verified"]);
    std::fs::create_dir(&spec.state_dir).unwrap();
    std::fs::copy(world.path("ca.pem"), spec.state_dir.join("connect-roots.pem")).unwrap();
    spec.exec(&["doctor"]).shows(0, &["verified; the chain"]);
}
