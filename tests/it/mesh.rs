//! Pods that consul-k8s has injected are served with no controller, and beside one.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const MANAGER: &str = "consul-k8s-endpoints-controller";

fn grant(world: &World, resources: &[&str]) {
    world.pods.grant(json!([
        {"apiGroups": [""], "resources": resources, "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch", "create", "update"]}]));
}

/// With the Service `web`.
fn world() -> World {
    let world = World::new(1);
    grant(&world, &["pods", "services", "namespaces"]);
    world.pods.expose("web", json!({}));
    world
}

/// Consul before 1.10 has no transparent proxy.
fn sidecar_for(world: &World, client: &AgentSpec) -> SidecarSpec {
    world.sidecar(client).args(&["--mesh", "--mesh-transparent-proxy", "false"])
}

fn ready_pod(world: &World) -> (Agent, Sidecar) {
    let client = world.client(10);
    let (agent, sidecar) = world.start_pod(&client, &sidecar_for(world, &client));
    sidecar.await_state("ready");
    (agent, sidecar)
}

fn check_id(world: &World, pod: &str) -> String {
    format!("{}/{pod}-web/kubernetes-health-check", world.pods.name)
}

/// What connect-init asks the agent.
fn entries_of(world: &World, agent: &Agent, pod: &str) -> Value {
    let filter = format!(r#"Meta["pod-name"] == "{pod}" and Meta["k8s-namespace"] == "{}""#, world.pods.name);
    agent.definitions(&format!("?filter={filter}"))
}

/// One reconcile of consul-k8s's endpoints controller: both services always, the check if it is missing.
pub fn register_as_controller(world: &World, agent: &Agent, pod: &str, ip: &str, status: &str) {
    let meta = json!({"pod-name": pod, "k8s-service-name": "web", "k8s-namespace": world.pods.name, "managed-by": MANAGER});
    let id = format!("{pod}-web");
    let service = json!({"ID": id, "Name": "web", "Address": ip, "Port": 8080, "Meta": meta});
    let mut proxy = service.clone();
    json_merge(
        &mut proxy,
        json!({
            "Kind": "connect-proxy", "ID": format!("{id}-sidecar-proxy"), "Name": "web-sidecar-proxy", "Port": 20000,
            "Proxy": {"DestinationServiceName": "web", "DestinationServiceID": id, "LocalServiceAddress": "127.0.0.1", "LocalServicePort": 8080},
            "Checks": [
                {"Name": "Proxy Public Listener", "TCP": format!("{ip}:20000"), "Interval": "10s", "DeregisterCriticalServiceAfter": "10m"},
                {"Name": "Destination Alias", "AliasService": id}]}),
    );
    agent.put("agent/service/register", service);
    agent.put("agent/service/register", proxy);
    if agent.get("agent/checks")[check_id(world, pod)].is_null() {
        let name = "Kubernetes Health Check";
        let check = json!({"ID": check_id(world, pod), "Name": name, "ServiceID": id, "TTL": "100000h", "Status": status});
        agent.put("agent/check/register", check);
    }
}

#[test]
fn a_pod_in_init_gets_its_two_entries_and_they_follow_it_to_its_end() {
    let world = world();
    let (mut agent, sidecar) = ready_pod(&world);
    let (ip, check) = (world.ip(21), check_id(&world, "p"));
    let _envoy = std::net::TcpListener::bind((ip.as_str(), 20000)).unwrap();
    world.pods.inject("p", "web", json!({"connect-service-upstreams": "db:1234", "enable-metrics": "true"}));
    world.pods.patch_status("p", json!({"phase": "Pending", "podIP": ip}));
    let both = ["p-web", "p-web-sidecar-proxy"];
    eventually("what connect-init waits for", || keys(&entries_of(&world, &agent, "p")) == both);
    let before = entries_of(&world, &agent, "p");
    let proxy = &before[both[1]];
    assert_eq!(
        json!([proxy["Kind"], proxy["Proxy"]["Upstreams"][0]["LocalBindPort"]]),
        json!(["connect-proxy", 1234])
    );
    assert_eq!(proxy["Proxy"]["Config"]["envoy_prometheus_bind_addr"], "0.0.0.0:20200");
    let output = format!("Pod \"{}/p\" is not ready", world.pods.name);
    assert_eq!(agent.get("agent/checks")[&check]["Output"], output);
    world.await_health(&check, "critical");

    world.pods.set_status("p", &ip, true);
    let checks = [&check, "service:p-web-sidecar-proxy:1", "service:p-web-sidecar-proxy:2"];
    checks.iter().for_each(|check| world.await_health(check, "passing"));

    let id = agent.node_id();
    agent.stop(Signal::SIGKILL);
    agent = world.client(10).with(json!({"node_id": id})).start(&world);
    eventually("the entries to return", || entries_of(&world, &agent, "p") == before);
    assert_eq!(agent.get("agent/checks")[&check]["Status"], "passing");

    world.pods.begin_deleting("p");
    world.await_health(&check, "critical");
    world.pods.delete("p");
    throughout(secs(10), "the controller has its head start", || agent.services() == both);
    world.await_catalog(&[]);
    sidecar.await_fresh_pass();
    assert_eq!(sidecar.count("deregister"), 2);
}

#[test]
fn there_is_no_fight_with_the_controller() {
    let world = world();
    let (agent, sidecar) = ready_pod(&world);
    world.pods.inject("ours", "web", json!({}));
    world.pods.set_status("ours", &world.ip(21), true);
    world.await_catalog(&["ours-web", "ours-web-sidecar-proxy"]);
    // A reconcile that began before the pod did would remove these, and the pod's token with them.
    let swept = agent.definitions(&format!(r#"?filter=Meta["managed-by"] == "{MANAGER}""#));
    assert_eq!(swept, json!({}));
    let mut ours = entries_of(&world, &agent, "ours");
    ours.as_object_mut().unwrap().values_mut().for_each(|entry| entry["Meta"]["managed-by"] = json!(MANAGER));
    register_as_controller(&world, &agent, "ours", &world.ip(21), "passing");
    assert_eq!(entries_of(&world, &agent, "ours"), ours, "the controller would have written something else");

    // The controller is first, and has settings that we do not know of.
    world.pods.inject("theirs", "web", json!({"service-tags": "only-we-would-add"}));
    sidecar.signal(Signal::SIGSTOP);
    world.pods.set_status("theirs", &world.ip(22), true);
    register_as_controller(&world, &agent, "theirs", &world.ip(22), "passing");
    sidecar.signal(Signal::SIGCONT);
    let mut before = agent.definitions("");
    sidecar.await_fresh_pass();
    assert_eq!(agent.definitions(""), before);
    assert_eq!(
        ["register", "add-check", "set-health", "deregister"].map(|action| sidecar.count(action)),
        [2, 0, 0, 0]
    );

    // What it takes away and does not put back, we do.
    agent.put(&format!("agent/check/deregister/{}", check_id(&world, "theirs")), Value::Null);
    agent.put("agent/service/deregister/ours-web-sidecar-proxy", Value::Null);
    before["ours-web-sidecar-proxy"]["Meta"]["managed-by"] = json!("consul-tender-mesh");
    eventually("both to return", || agent.definitions("") == before && sidecar.count("add-check") == 1);
    world.await_health(&check_id(&world, "theirs"), "passing");
}

#[test]
fn a_write_that_the_controller_has_made_needless_is_neither_sent_nor_reported() {
    let world = world();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(sidecar_for(&world, &client));
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");

    // As if the controller always wrote just after we had listed the services.
    proxy.treat(|request| match request {
        "GET /v1/agent/services" => Treatment::Rewrite(Box::new(|all| *all = json!({}))),
        _ => Treatment::Pass,
    });
    register_as_controller(&world, &agent, "p", &world.ip(21), "passing");
    world.pods.inject("p", "web", json!({}));
    world.pods.set_status("p", &world.ip(21), true);
    eventually("the look before the write", || {
        !proxy.requests("GET /v1/agent/service/p-web-sidecar-proxy").is_empty()
    });
    proxy.heal();
    sidecar.await_fresh_pass();
    assert_eq!((proxy.requests("PUT /v1/agent/service/register").len(), sidecar.count("register")), (0, 0));
}

#[test]
fn a_pod_list_that_is_behind_harms_none_of_the_controllers_entries() {
    let world = world();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(sidecar_for(&world, &client));
    proxy.treat(|request| {
        if request.contains("/pods?") && request.contains("watch=") {
            Treatment::Mute
        } else {
            Treatment::Pass
        }
    });
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");

    world.pods.inject("alive", "web", json!({}));
    world.pods.set_status("alive", &world.ip(21), true);
    register_as_controller(&world, &agent, "alive", &world.ip(21), "passing");
    register_as_controller(&world, &agent, "dead", &world.ip(22), "passing");
    world.await_health(&check_id(&world, "dead"), "critical");
    sidecar.await_fresh_pass();
    assert_eq!(
        (world.health(&check_id(&world, "alive")), sidecar.count("set-health")),
        ("passing".into(), 1)
    );
}

#[test]
fn a_statefulsets_new_pod_takes_over_the_entries_of_the_old() {
    let world = world();
    let (agent, sidecar) = ready_pod(&world);
    for (host, ready) in [(21, true), (22, false)] {
        world.pods.inject("db-0", "web", json!({}));
        world.pods.set_status("db-0", &world.ip(host), ready);
        eventually("both entries at the pod's address", || {
            let entries = entries_of(&world, &agent, "db-0");
            ["db-0-web", "db-0-web-sidecar-proxy"].iter().all(|id| entries[id]["Address"] == world.ip(host))
        });
        let status = agent.get("agent/checks")[check_id(&world, "db-0")]["Status"].take();
        assert_eq!(status == "passing", ready);
        world.pods.delete("db-0");
    }
    assert_eq!(sidecar.count("deregister"), 0);
}

#[test]
fn namespace_services_and_proxy_defaults_decide_and_other_pods_are_left_alone() {
    let world = world();
    let label = json!({"metadata": {"labels": {"consul.hashicorp.com/transparent-proxy": "true"}}});
    world.pods.plane.must(Method::PATCH, world.pods.path("").trim_end_matches('/'), label);
    world.pods.expose("headless", json!({"clusterIP": "None"}));
    let pods = [
        ("exposed", "headless", json!({})),
        ("virtual", "web", json!({})),
        ("far", "headless", json!({"connect-service-upstreams": "db:1234:dc2"})),
        ("late", "late", json!({"transparent-proxy": "false"})),
        ("broken", "web", json!({"connect-service-upstreams": "db"})),
        ("dataplane", "web", json!({"consul-k8s-version": "v1.3.0"})),
        ("enterprise", "web", json!({"consul-namespace": "shop"})),
    ];
    for ((pod, app, annotations), host) in pods.into_iter().zip(21..) {
        world.pods.inject(pod, app, annotations);
        world.pods.set_status(pod, &world.ip(host), true);
    }
    let client = world.client(10);
    let agent = client.start(&world);
    // While proxy-defaults cannot be read, `far` is let through, as the controller does.
    eventually("the agent to have a server", || agent.has_leader());
    let sidecar = sidecar_for(&world, &client).start(&world);
    sidecar.await_state("degraded");
    sidecar.await_condition("InvalidPod", "mesh gateway mode");
    let services = agent.definitions("");
    let mut expected = vec!["exposed-headless", "exposed-headless-sidecar-proxy", "virtual-web"];
    if consul_is_at_least(10) {
        expected.push("virtual-web-sidecar-proxy");
        assert_eq!(services["virtual-web-sidecar-proxy"]["Proxy"]["Mode"], "transparent");
    } else {
        sidecar.await_condition("ServiceRefused", "Mode");
    }
    assert_eq!(keys(&services), expected);
    let path = &services["exposed-headless-sidecar-proxy"]["Proxy"]["Expose"]["Paths"][0];
    assert_eq!(
        json!([path["ListenerPort"], path["LocalPathPort"], path["Path"]]),
        json!([20400, 8080, "/ok"])
    );
    let cluster_ip = world.pods.plane.must(Method::GET, &world.pods.path("services/web"), Value::Null)["spec"]["clusterIP"].take();
    assert_eq!(
        services["virtual-web"]["TaggedAddresses"]["virtual"],
        json!({"Address": cluster_ip, "Port": 80})
    );
    for cause in ["\"db\" has no port", "Consul Enterprise"] {
        sidecar.await_condition("InvalidPod", cause);
    }
    assert!(!(sidecar.log() + &sidecar.get("/status").1).contains("environment-secret"));

    world.pods.expose("late", json!({}));
    world
        .server()
        .put("config", json!({"Kind": "proxy-defaults", "Name": "global", "MeshGateway": {"Mode": "local"}}));
    for pod in ["late", "far"] {
        eventually("the pod's two entries", || keys(&entries_of(&world, &agent, pod)).len() == 2);
    }
}

#[test]
fn services_are_watched_only_where_needed_and_a_missing_verb_is_left_to_the_controller() {
    let world = world();
    grant(&world, &["pods"]);
    let elsewhere = world.pods.plane.namespace(&format!("{}-far", world.pods.name), "another-node");
    elsewhere.inject("p", "web", json!({}));
    world.pods.inject("p", "web", json!({}));
    world.pods.set_status("p", &world.ip(21), true);
    let client = world.client(10);
    let spec =
        sidecar_for(&world, &client).args(&["--ready-timeout=1s", "--journal-namespace", &world.pods.name]);
    let (proxy, spec) = world.proxy_api(spec);
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("degraded");
    for verb in ["list services", "list namespaces"] {
        sidecar.await_condition("Forbidden", verb);
    }
    assert!(agent.services().is_empty());

    grant(&world, &["pods", "services", "namespaces"]);
    world.await_catalog(&["p-web", "p-web-sidecar-proxy"]);
    let of_services = || proxy.requests("GET").into_iter().filter(|request| request.contains("/services"));
    assert!(of_services().all(|request| request.contains(&world.pods.path("services"))));

    world.pods.delete("p");
    world.await_health(&check_id(&world, "p"), "critical");
    // The pod is critical as soon as it terminates, which is one event before it is gone.
    sidecar.await_fresh_pass();
    let before = of_services().count();
    proxy.cut();
    throughout(secs(3), "its Services are no longer watched", || of_services().count() == before);
}

#[test]
fn a_missing_verb_holds_ready_if_no_controller_would_bring_the_services_back() {
    for is_mesh_pod in [false, true] {
        let world = world();
        match is_mesh_pod {
            true => world.pods.inject("p", "web", json!({})),
            false => drop(world.pods.serve("p", "web", &world.ip(21))),
        }
        world.pods.set_status("p", &world.ip(21), true);
        let start = || {
            let client = world.client(10);
            let flags = ["--ready-timeout=0", "--journal-namespace", &world.pods.name];
            world.start_pod(&client, &sidecar_for(&world, &client).args(&flags))
        };
        let (agent, sidecar) = start();
        eventually("the journal to name it", || crate::journal::journal(&world).contains("/web\""));
        drop((sidecar, agent));

        grant(&world, &["services", "namespaces"]);
        let (_agent, sidecar) = start();
        sidecar.await_condition("Starting", "a missing permission");
        assert!(!sidecar.is_ready());
        grant(&world, &["pods", "services", "namespaces"]);
        eventually("Ready", || sidecar.is_ready());
        assert!(!world.catalog().is_empty());
    }
}

/// The controller neither restores nor cleans up on a node whose client pod is not Ready.
#[test]
fn our_own_broken_token_or_trust_holds_ready_only_until_the_timeout() {
    let world = World::secured(1, json!({}));
    grant(&world, &["pods", "services", "namespaces"]);
    let client = world.client(10);
    let _agent = client.start(&world);
    let spec = || {
        sidecar_for(&world, &client).args(&["--ready-timeout=1s", "--journal-namespace", &world.pods.name])
    };
    for (spec, reason) in [
        (spec().without("CONSUL_HTTP_TOKEN_FILE"), "Forbidden"),
        (spec().without("CONSUL_CACERT"), "TlsError"),
        (
            spec().args(&["--login-auth-method=none", "--login-token-file", &world.file("jwt", "x")]),
            "LoginFailed",
        ),
    ] {
        let sidecar = spec.start(&world);
        sidecar.await_state("degraded");
        assert!(sidecar.is_ready() && !sidecar.condition(reason).is_empty(), "{reason}");
    }
}
