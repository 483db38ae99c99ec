//! Tokens: a file that changes, and a login of our own against the API server's token review.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const METHOD: &str = "consul-k8s-component-auth-method";

/// The auth method, as the official chart makes it.
fn create_auth_method(world: &World) {
    let reviewer = world.pods.plane.namespace(&format!("{}-reviewer", world.pods.name), "");
    let jwt = reviewer.service_account();
    reviewer.grant(json!([
        {"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["get"]}]));
    let ca = std::fs::read_to_string(world.pods.plane.ca_file()).unwrap();
    let config = json!({"Host": world.pods.plane.url(), "CACert": ca, "ServiceAccountJWT": jwt});
    world.server().put("acl/auth-method", json!({"Name": METHOD, "Type": "kubernetes", "Config": config}));
}

fn as_operator(world: &World, command: &mut Command) -> Ran {
    // Logins can expire from Consul 1.8 on, and an older one refuses the field.
    let proxy = Proxy::start(&world.ip(201), &format!("http://{}", world.server().address()));
    proxy.treat(|request| match request.starts_with("PUT /v1/acl/auth-method") && !consul_is_at_least(8) {
        true => Treatment::PassWithout("MaxTokenTTL"),
        false => Treatment::Pass,
    });
    Ran::of(command.env("CONSUL_HTTP_ADDR", &proxy.address).env("CONSUL_HTTP_TOKEN", ROOT_TOKEN))
}

fn policy(world: &World, args: &[&str]) -> Ran {
    as_operator(world, binary().arg("policy").args(args))
}

fn bind_on_the_agents_method(world: &World) {
    policy(world, &["--grant", METHOD, "-n", &world.pods.name, "--service-account=tender"]).shows(0, &[]);
}

/// Runs the command that the manual gives.
fn grant_as_documented(world: &World) -> Ran {
    let manual = include_str!("../../docs/security.md");
    let commands = manual.split("```sh\n").find(|block| block.starts_with("consul-tender policy")).unwrap();
    as_operator(
        world,
        Command::new("/bin/sh")
            .args(["-ec", commands.split("```").next().unwrap()])
            .env("PATH", std::path::Path::new(binary().get_program()).parent().unwrap())
            .envs([("METHOD", METHOD), ("NAMESPACE", &world.pods.name), ("ACCOUNT", "tender")]),
    )
}

#[test]
fn a_grant_names_what_is_missing_and_changes_only_what_differs() {
    let world = World::secured(1, json!({}));
    let grant = |token: &str, more: &[&str]| {
        let mut command = binary();
        command.env("CONSUL_HTTP_ADDR", world.server().address()).env("CONSUL_HTTP_TOKEN", token);
        Ran::of(command.args(["policy", "--grant", METHOD]).args(more))
    };
    let acls =
        || ["policies", "roles", "binding-rules"].map(|list| world.server().get(&format!("acl/{list}")));
    let before = acls();
    grant(ROOT_TOKEN, &["--node=one"]).shows(2, &["cannot be used with"]);
    grant(ROOT_TOKEN, &[]).shows(3, &["has no auth method", METHOD]);
    create_auth_method(&world);
    grant(SIDECAR_TOKEN, &[]).shows(3, &["acl:read"]);
    assert_eq!(acls(), before);

    let role = json!({"Name": "consul-tender", "Description": "theirs", "Policies": [{"Name": "agent"}]});
    world.server().put("acl/role", role);
    grant(ROOT_TOKEN, &[]).shows(0, &["policy consul-tender: created", "role consul-tender: updated"]);
    let granted = acls();
    assert_eq!(
        (granted[1][0]["Policies"].as_array().unwrap().len(), &granted[1][0]["Description"]),
        (2, &json!("theirs"))
    );
    assert_eq!(grant(ROOT_TOKEN, &[]).shows(0, &[]).out.matches("unchanged").count(), 3);
    assert_eq!(acls(), granted);

    grant(ROOT_TOKEN, &["--service-prefix=web"]).shows(0, &["policy consul-tender: updated"]);
    let ours =
        granted[0].as_array().unwrap().iter().find(|policy| policy["Name"] == "consul-tender").unwrap();
    let policy = world.server().get(&format!("acl/policy/{}", ours["ID"].as_str().unwrap()));
    assert_eq!(policy["Rules"], printed_policy(&["--service-prefix=web"]));
}

fn logging_in(world: &World, client: &AgentSpec) -> SidecarSpec {
    let spec =
        world.sidecar(client).without("CONSUL_HTTP_TOKEN_FILE").env("TENDER_LOGIN_AUTH_METHOD", METHOD);
    spec.env("TENDER_LOGIN_TOKEN_FILE", world.file("jwt", &world.token))
        .args(&["--log-level=debug", "--leave-timeout=30"])
}

fn with_servers(world: &World, spec: SidecarSpec) -> SidecarSpec {
    spec.env("TENDER_CONSUL_SERVERS", &world.server().spec.ip)
        .env("TENDER_CONSUL_SERVERS_TLS_NAME", "server.dc1.consul")
}

/// The secrets of the tokens that logins have minted.
fn logins(world: &World) -> Vec<String> {
    let tokens = world.server().get(&format!("acl/tokens?consistent&authmethod={METHOD}"));
    let secret = |token: &Value| {
        world.server().get(&format!("acl/token/{}", token["AccessorID"].as_str().unwrap()))["SecretID"]
            .as_str()
            .unwrap()
            .into()
    };
    tokens.as_array().unwrap().iter().map(secret).collect()
}

/// The token that the agent syncs each service and check with.
fn tokens_on_disk(agent: &Agent) -> Vec<String> {
    let files = ["services", "checks"]
        .iter()
        .flat_map(|folder| std::fs::read_dir(agent.spec.data_dir.join(folder)))
        .flatten();
    let records = files
        .filter_map(|file| serde_json::from_slice::<Value>(&std::fs::read(file.ok()?.path()).ok()?).ok());
    let mut tokens: Vec<_> = records.map(|record| record["Token"].as_str().unwrap().to_owned()).collect();
    tokens.sort();
    tokens
}

#[test]
fn a_new_token_is_used_only_once_a_follower_has_it_and_a_first_failure_is_retried_in_silence() {
    let world = World::secured(1, json!({}));
    create_auth_method(&world);
    bind_on_the_agents_method(&world);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(logging_in(&world, &client));
    let (lookups, passes) = (AtomicUsize::new(0), AtomicUsize::new(0));
    proxy.treat(move |request| {
        let is_among_first = |count: &AtomicUsize, first| count.fetch_add(1, Ordering::Relaxed) < first;
        match request.split('?').next().unwrap() {
            "GET /v1/acl/token/self" if is_among_first(&lookups, 3) => {
                Treatment::Reply(403, "ACL not found".into())
            }
            "GET /v1/agent/self" if lookups.load(Ordering::Relaxed) > 0 && is_among_first(&passes, 1) => {
                Treatment::Reply(500, "not yet".into())
            }
            _ => Treatment::Pass,
        }
    });
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    let requests = proxy.requests("");
    let after_login = requests.iter().skip_while(|request| !request.contains("acl/login"));
    let before_use = after_login.take_while(|request| !request.contains("agent/self"));
    assert_eq!(before_use.filter(|request| request.contains("token/self?stale")).count(), 4);
    assert!(!sidecar.log().contains("not yet"), "the wait for the agent counted as failures");
}

#[test]
fn a_slow_login_leaves_no_second_token() {
    let world = World::secured(1, json!({}));
    create_auth_method(&world);
    bind_on_the_agents_method(&world);
    let api = Proxy::start(&world.ip(200), &world.pods.plane.url());
    api.treat(|_| Treatment::Delay(secs(2)));
    let path = format!("acl/auth-method/{METHOD}");
    let mut method = world.server().get(&path);
    method["Config"]["Host"] = json!(format!("http://{}", api.address));
    world.server().put(&path, method);

    let client = world.client(10);
    let sidecar = with_servers(&world, logging_in(&world, &client)).start(&world);
    eventually("the login through a server", || !api.requests("POST").is_empty());
    let _agent = client.start(&world);
    sidecar.await_state("ready");
    assert_eq!(logins(&world).len(), 1);
}

#[test]
fn a_login_is_made_once_and_ends_with_the_pod() {
    let world = World::secured(1, json!({}));
    create_auth_method(&world);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let spec = with_servers(&world, logging_in(&world, &client));
    let (mut agent, mut sidecar) = world.start_pod(&client, &spec);
    sidecar.await_condition("LoginFailed", "HTTP 403");
    assert!(!sidecar.is_ready());

    bind_on_the_agents_method(&world);
    sidecar.await_state("ready");
    assert_eq!(world.catalog(), [web]);
    let minted = logins(&world);
    assert_eq!(minted.len(), 1);

    for kill in 0..4 {
        assert!(!sidecar.output().contains(&minted[0]) && !sidecar.output().contains(&world.token));
        sidecar.stop(if kill == 0 { Signal::SIGTERM } else { Signal::SIGKILL });
        sidecar = spec.start(&world);
        if kill % 2 == 0 {
            sidecar.await_state("ready");
        }
    }
    sidecar.await_state("ready");
    assert_eq!(logins(&world), minted);

    world.pods.begin_deleting(OWN_POD);
    assert!(sidecar.stop(Signal::SIGTERM).success() && agent.wait().success());
    let log = sidecar.log();
    assert!(log.contains("leave confirmed") && log.trim_end().ends_with("logged out"), "{log}");
    assert_eq!((logins(&world), world.entry()), (vec![], json!(null)));
    world.server().get(&format!("acl/token/self?token={AGENT_TOKEN}"));
}

/// The official chart binds the clients' service account to a role of its own, which is too weak for us.
#[test]
fn a_policy_that_comes_after_the_login_needs_no_restart_and_a_nodes_shutdown_ends_the_login() {
    let world = World::secured(1, json!({}));
    create_auth_method(&world);
    world.server().put("acl/role", json!({"Name": "client", "Policies": [{"Name": "agent"}]}));
    world
        .server()
        .put("acl/binding-rule", json!({"AuthMethod": METHOD, "BindType": "role", "BindName": "client"}));
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (mut agent, mut sidecar) =
        world.start_pod(&client, &with_servers(&world, logging_in(&world, &client)));
    sidecar.await_condition("Forbidden", "agent:read");

    bind_on_the_agents_method(&world);
    sidecar.await_state("ready");
    assert_eq!((world.catalog(), logins(&world).len()), (vec![web], 1));
    assert_eq!(
        sidecar.log().matches("logged in through").count(),
        2,
        "a login that gains nothing is not used"
    );

    // The kubelet signals both containers, and nothing deletes the pod.
    agent.signal(Signal::SIGTERM);
    assert!(sidecar.stop(Signal::SIGTERM).success());
    agent.wait();
    assert_eq!(logins(&world), [""; 0]);
}

#[test]
fn a_revoked_login_is_replaced_and_what_we_registered_is_registered_again() {
    let world = World::secured(1, json!({}));
    create_auth_method(&world);
    bind_on_the_agents_method(&world);
    world.pods.grant(json!([{"apiGroups": [""], "resources": ["pods", "secrets", "nodes"], "verbs": ["*"]}]));
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let pod = || {
        let client = world.client(10);
        world.start_pod(
            &client,
            &logging_in(&world, &client).env("TENDER_JOURNAL_NAMESPACE", &world.pods.name),
        )
    };

    // An application's service, with a secret in its check, comes back from the journal under our token.
    let (mut agent, mut sidecar) = pod();
    let check = json!({"HTTP": format!("http://{}:1/", world.ip(10)), "Interval": "1h", "Header": {"Authorization": [SECRET]}});
    agent.put("agent/service/register", json!({"Name": "app", "Check": check}));
    eventually("the journal", || sidecar.status()["services"][0]["source"] == "journal");
    // With no --consul-servers, the logout goes through the leaving agent.
    world.pods.begin_deleting(OWN_POD);
    assert!(sidecar.stop(Signal::SIGTERM).success() && agent.wait().success());
    assert_eq!(logins(&world), [""; 0]);
    world.pods.delete(OWN_POD);
    world.pods.run(OWN_POD, "192.0.2.250", json!({}));
    let (agent, sidecar) = pod();
    sidecar.await_state("ready");
    agent.put(
        "agent/service/register",
        json!({"Name": "own", "Address": "db.example", "Check": {"TTL": "1h"}}),
    );
    world.await_catalog(&["app", &web, "own"]);

    let old = logins(&world).remove(0);
    world.server().revoke(&old);
    world.pods.set_status("p", "192.0.2.1", false);
    world.await_health(&web, "critical");
    eventually("a new login", || logins(&world).len() == 1);
    let new = logins(&world).remove(0);
    let mut expected = [vec![ROOT_TOKEN; 2], vec![&new; 4]].concat();
    expected.sort();
    eventually("our two services and checks to carry it", || tokens_on_disk(&agent) == expected);
    sidecar.await_state("ready");
    assert!([&old, &new, &world.token, SECRET].iter().all(|secret| !sidecar.output().contains(*secret)));
}

#[test]
fn a_token_file_is_read_again_and_dead_tokens_are_named() {
    let world = World::secured(1, json!({}));
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let spec = world.sidecar(&client).env("TENDER_AGENT_TOKEN_FILE", world.file("agent-token", AGENT_TOKEN));
    let (agent, mut sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");

    world.server().revoke(SIDECAR_TOKEN);
    world.pods.set_status("p", "192.0.2.1", false);
    sidecar.await_condition("Forbidden", "does not know our token");
    assert!(sidecar.is_ready());
    let next = format!("{SECRET}-0000-4000-8000-000000000004");
    world.server().create_token(&next, "tender");
    std::fs::write(&spec.env["CONSUL_HTTP_TOKEN_FILE"], format!("{next}\n")).unwrap();
    eventually("the service to carry it", || tokens_on_disk(&agent) == [&*next; 2]);
    world.await_health(&web, "critical");
    sidecar.await_state("ready");

    world.server().revoke(AGENT_TOKEN);
    sidecar.stop(Signal::SIGKILL);
    sidecar = spec.start(&world);
    sidecar.await_condition("AgentTokenDead", "agent-token");
    sidecar.await_fresh_pass();
    assert!(
        sidecar.is_ready() && sidecar.count("register") == 0,
        "a restart with the same token registered again"
    );

    // A token that we were given is not ours to log out.
    world.pods.begin_deleting(OWN_POD);
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert_eq!(
        world.server().call(Method::GET, &format!("acl/token/self?token={next}"), &Value::Null).0,
        200
    );
}

#[test]
fn on_a_host_path_what_an_earlier_pod_restored_gets_the_new_pods_login() {
    let world = World::secured(1, json!({}));
    world.allow_every_feature();
    create_auth_method(&world);
    bind_on_the_agents_method(&world);
    world.pods.run("app", &world.ip(21), json!({}));
    let start = |client: &AgentSpec| {
        let spec = logging_in(&world, client).args(&["--journal-namespace", &world.pods.name]);
        world.start_pod(client, &spec)
    };
    let first = start(&world.client(10));
    first.0.put(
        "agent/service/register",
        json!({"Name": "app", "Address": world.ip(21), "Check": {"TTL": "1h"}}),
    );
    eventually("the service to be saved", || crate::journal::journal(&world).contains(r#""id":"app""#));
    drop(first);

    let host_path = world.client(10);
    let second = start(&host_path);
    second.1.await_state("ready");
    let earlier = tokens_on_disk(&second.0);
    drop(second);
    world.server().revoke(&earlier[0]);
    let (agent, _sidecar) = start(&host_path);
    eventually("a live token on the service and its check", || {
        let tokens = tokens_on_disk(&agent);
        tokens.len() == 2 && tokens.iter().all(|token| logins(&world).contains(token))
    });
}

#[test]
fn with_an_auth_method_of_our_own_the_agent_gains_nothing_and_a_revocation_leaves_nothing() {
    let world = World::secured(1, json!({}));
    create_auth_method(&world);
    world.server().put("acl/role", json!({"Name": "client", "Policies": [{"Name": "agent"}]}));
    world
        .server()
        .put("acl/binding-rule", json!({"AuthMethod": METHOD, "BindType": "role", "BindName": "client"}));
    let log_in = |method: &str, component: &str| {
        let body =
            json!({"AuthMethod": method, "BearerToken": world.token, "Meta": {"component": component}});
        serde_json::from_str::<Value>(&world.server().call(Method::POST, "acl/login", &body).1).unwrap()
    };
    let roles = |token: &Value| {
        Vec::from_iter(token["Roles"].as_array().unwrap().iter().map(|role| role["Name"].clone()))
    };
    let agents = log_in(METHOD, "client");
    let acls = || {
        ["policies", "roles", "binding-rules", "auth-methods", "tokens"]
            .map(|list| world.server().get(&format!("acl/{list}")))
    };
    let before = acls();

    bind_on_the_agents_method(&world);
    assert_eq!(roles(&log_in(METHOD, "consul-tender")).len(), 2);
    let grant = ["--grant", METHOD, "--own-auth-method", "-n", &world.pods.name, "--service-account=tender"];
    policy(&world, &[&grant[..], &["--name", METHOD]].concat()).shows(2, &["another auth method is called"]);
    grant_as_documented(&world)
        .shows(0, &["auth method consul-tender: created", &format!("{METHOD}: removed")]);
    assert_eq!(policy(&world, &grant).shows(0, &[]).out.matches("unchanged").count(), 4);
    let (later, ours) = (log_in(METHOD, "client"), log_in("consul-tender", "consul-tender"));
    assert_eq!([roles(&agents), roles(&later), roles(&ours)], [["client"], ["client"], ["consul-tender"]]);
    assert_eq!(ours["ExpirationTime"].is_string(), consul_is_at_least(8));
    world.server().revoke(later["SecretID"].as_str().unwrap());

    policy(&world, &["--revoke", "--name=typo"]).shows(2, &["there are: consul-tender"]);
    policy(&world, &["--revoke"])
        .shows(0, &["removed 2 logins", "removed 1 auth method", "removed 1 policy"]);
    assert_eq!(acls(), before);
    policy(&world, &["--revoke"]).shows(0, &["nothing of consul-tender's"]);
}

#[test]
fn a_login_that_expires_is_replaced_in_time_and_our_services_get_the_new_one() {
    let world = World::secured(1, json!({}));
    create_auth_method(&world);
    bind_on_the_agents_method(&world);
    world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(logging_in(&world, &client));
    // Consul's shortest life for a token is a minute, so the first one only seems to have seconds.
    let lookups = AtomicUsize::new(0);
    proxy.treat(move |request| {
        match request.contains("token/self?consistent") && lookups.fetch_add(1, Ordering::Relaxed) == 0 {
            true => Treatment::Rewrite(Box::new(|token| {
                token["ExpirationTime"] = json!(jiff::Timestamp::now() + secs(8))
            })),
            false => Treatment::Pass,
        }
    });
    let (agent, sidecar) = world.start_pod(&client, &spec);
    eventually("the first login", || logins(&world).len() == 1);
    let first = logins(&world).remove(0);
    eventually("the service and its check to carry another", || {
        let tokens = tokens_on_disk(&agent);
        tokens.len() == 2 && !tokens.contains(&first)
    });
    sidecar.await_state("ready");
    assert_eq!(logins(&world).len(), 2, "the first is left to expire");
}
