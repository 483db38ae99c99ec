//! Whatever the last agent had, the next one has.

use super::*;

#[test]
fn the_last_changes_before_a_kill_are_kept_and_a_dead_pods_service_is_not() {
    let node = Node::new();
    let pod = node.start_ready(10);
    for (name, host) in [("dies", 21), ("drained", 22), ("fails", 23), ("leaves", 24)] {
        node.application(&pod.0, name, host, ttl_check());
        node.await_owner(name);
    }
    node.await_noted("service:fails", "passing");
    // So the sidecar sees none of what follows.
    pod.1.signal(Signal::SIGSTOP);
    node.application(&pod.0, "new", 25, ttl_check());
    pod.0.put("agent/service/deregister/leaves", Value::Null);
    pod.0.put("agent/service/maintenance/drained?enable=true", Value::Null);
    pod.0.put("agent/check/fail/service:fails", Value::Null);
    let (pod, seen) =
        node.passing_during(["drained", "fails"], || node.crash(pod, || node.pods.delete("dies")));
    assert_eq!(
        (pod.0.services(), seen),
        (["drained", "fails", "new"].map(String::from).into(), counts([0, 0]))
    );
    assert!(pod.1.log().contains("removing dies: its pod"), "{}", pod.1.log());
    assert!(pod.1.count("restore") == 0 && crate::journal::journal(&node).is_empty());
}

#[test]
fn what_no_journal_could_carry_comes_through_a_replacement() {
    let node = Node::new();
    let client = |host| node.client(host).with(json!({"enable_script_checks": true}));
    let spec = |client: &AgentSpec| node.spec(client).args(&["--allow=*=web"]);
    let first = client(10);
    let (agent, sidecar) = node.start_gated_pod(&first, &spec(&first));
    let annotated = node.pods.serve("p", "web", "192.0.2.1");
    node.await_catalog(&[&annotated]);
    let (_server, odd) = http_check(&node.ip(21), "1.053219871s");
    node.application(&agent, "odd", 21, odd);
    node.application(&agent, "gateway", 22, json!({"Kind": "mesh-gateway", "Port": 8443}));
    node.application(
        &agent,
        "script",
        23,
        json!({"Check": {"Args": ["true"], "Interval": "1h", "Status": "passing"}}),
    );
    agent.put("agent/service/register", json!({"Name": "outside", "Address": "db.example.com"}));
    agent.put("agent/check/register", json!({"Name": "disk", "TTL": "1h", "Status": "passing"}));
    agent.put("agent/check/register", json!({"Name": "added", "ServiceID": annotated, "TTL": "1h"}));
    sidecar.await_state("ready");
    node.await_noted("added", "critical");
    let statuses = |agent: &Agent| {
        let checks = agent.get("agent/checks");
        Vec::from_iter(
            keys(&checks).into_iter().map(|id| json!([id, checks[&id]["Status"], checks[&id]["Type"]])),
        )
    };
    let definitions = |agent: &Agent| {
        let of = |file: &Value| ["HTTP", "Interval", "ScriptArgs"].map(|key| file["ChkType"][key].clone());
        let run =
            saved(agent, "checks").into_iter().filter(|file| file["ChkType"]["Interval"].as_u64() > Some(0));
        BTreeSet::from_iter(run.map(|file| json!(of(&file)).to_string()))
    };
    let before = (agent.definitions(""), statuses(&agent), definitions(&agent));

    node.end((agent, sidecar));
    let next = client(11);
    let ((agent, _sidecar), seen) = node.passing_during(["web"], || {
        let pod = node.start_gated_pod(&next, &spec(&next));
        pod.1.await_state("ready");
        pod
    });
    await_real_checks(&agent);
    assert_eq!(((agent.definitions(""), statuses(&agent), definitions(&agent)), seen), (before, counts([0])));
    assert_eq!(node.catalog(), agent.services());
}

#[test]
fn what_was_drained_never_passes_but_a_prestop_hooks_drain_ends_with_its_pod() {
    let node = Node::new();
    let (annotated, pod) = (node.pods.serve("p", "web", "192.0.2.1"), node.start_ready(10));
    node.application(&pod.0, "bare", 21, json!({}));
    node.application(&pod.0, "other", 22, json!({}));
    for id in [&annotated, "bare"] {
        pod.0.put(&format!("agent/service/maintenance/{id}?enable=true"), Value::Null);
    }
    pod.1.await_fresh_pass();
    node.await_calm_leader();
    pod.0.put("agent/maintenance?enable=true", Value::Null);
    let (pod, seen) = node.passing_during(["web", "bare", "other"], || {
        node.end(pod);
        node.start_ready(11)
    });
    assert_eq!(seen, counts([0, 0, 0]));

    pod.0.put("agent/maintenance?enable=false", Value::Null);
    let (_pod, seen) = node.passing_during(["web", "bare"], || {
        node.pods.begin_deleting(OWN_POD);
        pod.1.await_state("leaving");
        pod.0.drain_as_a_hook();
        node.end(pod);
        node.start_ready(12)
    });
    assert_eq!(seen, counts([0, 0]));
    eventually("the hook's drain to end", || {
        node.health("_node_maintenance").is_empty() && node.is_listed("other")
    });
}

#[test]
fn each_service_keeps_its_own_token_and_a_revoked_one_stays_out() {
    const TEAM: &str = "7ea00000-0000-4000-8000-000000000001";
    const REVOKED: &str = "7ea00000-0000-4000-8000-000000000002";
    let node = Node::of(World::secured(1, json!({})));
    node.server().set_rules("tender", &printed_policy(&["--service-prefix=web"]));
    node.server()
        .put("acl/policy", json!({"Name": "team", "Rules": r#"service_prefix "team" { policy = "write" }"#}));
    let (agent, sidecar) = node.start_ready(10);
    let mut servers = Vec::new();
    for (name, host, token) in [("team-a", 21, TEAM), ("team-b", 22, REVOKED)] {
        node.server().create_token(token, "team");
        node.pods.run(name, &node.ip(host), json!({}));
        let (server, mut service) = http_check(&node.ip(host), "1h");
        json_merge(&mut service, json!({"Name": name, "Address": node.ip(host)}));
        agent.put(&format!("agent/service/register?token={token}"), service);
        node.await_noted(&format!("service:{name}"), "passing");
        servers.push(server);
    }
    node.server().set_rules("tender", &printed_policy(&["--service-prefix=web", "--service-prefix=team-b"]));
    node.server().revoke(REVOKED);

    node.end((agent, sidecar));
    let (agent, sidecar) = node.start_ready(11);
    node.await_catalog(&["team-a"]);
    eventually("its real check, under its own token", || {
        let checks =
            saved(&agent, "checks").into_iter().filter(|file| file["Check"]["ServiceID"] == "team-a");
        matches!(&Vec::from_iter(checks)[..], [file] if file["Token"] == TEAM && file["ChkType"]["HTTP"] != "")
    });
    assert!(node.is_listed("team-a"));
    sidecar.await_condition("ServiceRefused", "revoked");
    assert_eq!(node.catalog(), ["team-a"]);
}

#[test]
fn a_service_that_still_has_our_revoked_token_is_bridged() {
    const NEXT: &str = "7ea00000-0000-4000-8000-000000000003";
    let node = Node::of(World::secured(1, json!({})));
    let (id, client) = (node.pods.serve("p", "web", "192.0.2.1"), node.client(10));
    let (proxy, spec) = node.proxy_agent(node.spec(&client));
    let pod = node.start_gated_pod(&client, &spec);
    pod.1.await_state("ready");

    const RENEWAL: &str = "PUT /v1/agent/service/register";
    let before = proxy.requests(RENEWAL).len();
    proxy.treat(|request| if request.starts_with(RENEWAL) { Treatment::Hang } else { Treatment::Pass });
    node.server().create_token(NEXT, "tender");
    node.file("token", NEXT);
    eventually("the sidecar to take up its next token", || {
        (spec.wake)();
        proxy.requests(RENEWAL).len() > before
    });
    node.server().revoke(SIDECAR_TOKEN);
    node.await_calm_leader();
    let log = node.end(pod);
    assert!(node.is_listed(&id), "{log}");
}

#[test]
fn with_the_api_server_away_the_services_are_there_and_their_checks_run() {
    let node = Node::new();
    let (annotated, pod) = (node.pods.serve("p", "web", "192.0.2.1"), node.start_ready(10));
    let (server, check) = http_check(&node.ip(21), "1s");
    node.application(&pod.0, "app", 21, check);
    node.await_noted("service:app", "passing");
    node.end(pod);

    let client = node.client(11);
    let (api, spec) = node.proxy_api(node.spec(&client));
    api.treat(|_| Treatment::Close);
    let (agent, _sidecar) = node.start_gated_pod(&client, &spec);
    await_real_checks(&agent);
    eventually("both to pass", || node.is_listed("app") && node.is_listed(&annotated));
    server.treat(|_| Treatment::Reply(503, "no".into()));
    node.await_health("service:app", "critical");
}

#[test]
fn a_sidecar_service_keeps_its_status_and_still_goes_with_its_parent() {
    let node = Node::new();
    let pod = node.start_ready(10);
    let _envoy = std::net::TcpListener::bind((node.ip(21), 21000)).unwrap();
    let proxy = json!({"Port": 21000, "Proxy": {"LocalServiceAddress": node.ip(21)}});
    node.application(&pod.0, "api", 21, json!({"Port": 80, "Connect": {"SidecarService": proxy}}));
    node.await_noted("service:api-sidecar-proxy:1", "passing");
    eventually("the proxy", || node.is_listed("api-sidecar-proxy"));
    let (pod, seen) = node.passing_during(["api-sidecar-proxy"], || {
        let pod = node.crash(pod, || ());
        await_real_checks(&pod.0);
        pod
    });
    assert_eq!(seen, counts([1]));
    pod.0.put("agent/service/deregister/api", Value::Null);
    node.await_catalog(&[]);
}

#[test]
fn an_annotation_that_has_turned_bad_costs_no_instance_in_the_next_rollout() {
    let node = Node::new();
    let start = |host| {
        let client = node.client(host);
        let pod = node.start_gated_pod(&client, &node.spec(&client).args(&["--services-default"]));
        eventually("Ready", || pod.1.is_ready());
        pod
    };
    node.pods.serve("annotated", "web", "192.0.2.1");
    node.pods.expose("shop", json!({}));
    let container =
        json!({"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": 8080}]});
    let manifest = json!({"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [container]}});
    node.pods.run("selected", "192.0.2.2", manifest);
    let pod = start(10);
    let instances = node.catalog();
    assert_eq!(instances.len(), 2);

    let bad = json!({"metadata": {"annotations": {"consul-tender/port": "htpp"}}});
    node.pods.plane.must(Method::PATCH, &node.pods.path("pods/annotated"), bad);
    node.pods.annotate_service("shop", json!({"consul.hashicorp.com/service-port": "htpp"}));
    pod.1.await_condition("InvalidPod", "htpp");
    pod.1.await_condition("InvalidService", "htpp");
    node.end(pod);
    let (agent, _sidecar) = start(11);
    assert_eq!(keys(&agent.get("agent/services")), instances);
    eventually("both to pass", || instances.iter().all(|id| node.health(id) == "passing"));
}
