//! Whatever the API server does, nothing is deregistered, the cause is named, and the sidecar recovers.

use serde_json::{Value, json};

use crate::support::*;

fn failure(code: u16) -> Treatment {
    Treatment::Reply(
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": "injected"}).to_string(),
    )
}

/// Meets the fault mid-run, then at start. Each time a pod dies, which only a sound list may act on.
fn outlasts(fault: fn() -> Treatment, reason: &str, saying: &str) {
    let world = World::new(1);
    let mut ids: Vec<_> = ["a", "b", "c"]
        .iter()
        .zip(1..)
        .map(|(p, n)| world.pods.serve(p, "web", &format!("192.0.2.{n}")))
        .collect();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client));
    let (_agent, mut sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");

    for (pod, at_start) in [("c", false), ("b", true)] {
        let before = world.snapshot();
        proxy.treat(move |_| fault());
        proxy.cut();
        if at_start {
            sidecar.stop(Signal::SIGKILL);
            sidecar = spec.start(&world);
        }
        sidecar.await_condition(reason, saying);
        world.pods.delete(pod);
        sidecar.await_fresh_pass();
        assert!(sidecar.condition(reason).contains("pods"));
        assert_eq!((sidecar.status()["state"].as_str(), sidecar.is_ready()), (Some("degraded"), true));
        assert_eq!(world.snapshot(), before);

        proxy.heal();
        ids.pop();
        eventually("the dead pod's service to go", || world.catalog() == ids);
        sidecar.await_state("ready");
    }
    assert!(proxy.requests("GET").len() < 60, "retries do not back off");
}

#[test]
fn server_errors() {
    outlasts(|| failure(500), "KubernetesUnreachable", "HTTP 500");
}

#[test]
fn overload_is_reported_and_not_retried_in_silence() {
    outlasts(|| failure(503), "KubernetesUnreachable", "HTTP 503");
}

#[test]
fn refusals() {
    outlasts(|| failure(403), "Forbidden", "does not let us");
}

#[test]
fn expired_versions() {
    outlasts(|| failure(410), "KubernetesUnreachable", "HTTP 410");
}

#[test]
fn stalls() {
    outlasts(|| Treatment::Hang, "KubernetesUnreachable", "no answer in 10s");
}

#[test]
fn an_api_server_that_is_down() {
    let plane = ControlPlane::start();
    let world = World::on(&plane, 1);
    let web = world.pods.serve("a", "web", "192.0.2.1");
    let (mut agent, mut sidecar) = world.ready_pod(&world.client(10));

    plane.kill_api_server();
    sidecar.await_condition("KubernetesUnreachable", "cannot watch pods");
    // The last list still serves to fill an empty agent.
    let empty = world.client(10).with(json!({"node_id": agent.node_id()}));
    agent.stop(Signal::SIGKILL);
    agent = empty.start(&world);
    eventually("the service on the agent", || agent.services() == [&*web]);

    // It cannot tell whether its pod is being deleted, so it calls no leave.
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert!(sidecar.log().contains("cannot tell"));
    sidecar = sidecar.spec.start(&world);
    sidecar.await_condition("KubernetesUnreachable", "cannot list pods");
    sidecar.await_fresh_pass();
    assert!(sidecar.is_ready());
    assert_eq!(world.catalog(), [&*web]);

    plane.restart_api_server();
    let db = world.pods.serve("b", "db", "192.0.2.2");
    world.await_catalog(&[&web, &db]);
    sidecar.await_state("ready");
}

#[test]
fn a_missing_verb_is_named_and_holds_first_ready_until_it_is_granted() {
    let world = World::new(1);
    let web = world.pods.serve("a", "web", "192.0.2.1");
    world.pods.grant_on_pods(&["get"]);
    let client = world.client(10);
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client).args(&["--ready-timeout=0"]));
    sidecar.await_condition("Forbidden", "list pods");
    sidecar.await_condition("Starting", "a missing permission");

    world.pods.grant_on_pods(&["list"]);
    sidecar.await_condition("Forbidden", "watch pods");
    world.await_catalog(&[&web]);
    assert!(!sidecar.is_ready());

    world.pods.grant_on_pods(&["list", "watch"]);
    sidecar.await_state("ready");
    assert!(sidecar.log().contains("over: Kubernetes does not let us watch pods"));
}

#[test]
fn a_list_that_breaks_off_or_lacks_our_pod_deletes_nothing() {
    let world = World::new(1);
    let ids: Vec<_> =
        (0..60).map(|n| world.pods.serve(&format!("p{n:02}"), "web", &format!("192.0.2.{n}"))).collect();
    let client = world.client(10);
    let (_agent, sidecar) = world.ready_pod(&client);
    assert_eq!(world.catalog(), ids);
    drop(sidecar);

    let (proxy, spec) = world.proxy_api(world.sidecar(&client).args(&["--ready-timeout=1"]));
    proxy.treat(|request| match request {
        _ if request.contains("continue=") => failure(500),
        _ if request.contains("resourceVersion=0") => Treatment::Reply(200, " ".repeat(5 << 20)),
        _ => Treatment::Pass,
    });
    let sidecar = spec.start(&world);
    sidecar.await_condition("KubernetesUnreachable", "cannot list pods");
    sidecar.await_condition("Starting", "the list of this node's pods");
    eventually("the wait to be critical", || sidecar.status()["severity"] == "critical");
    assert!(!sidecar.is_ready());
    assert_eq!(world.catalog(), ids);
    drop(sidecar);

    let sidecar = world.sidecar(&client).args(&["--node-name=misspelt", "--ready-timeout=1"]).start(&world);
    sidecar.await_condition("WrongNode", OWN_POD);
    sidecar.await_condition("Starting", "the list of this node's pods");
    assert_eq!(world.catalog(), ids);
}

#[test]
fn pods_are_listed_from_the_cache_and_one_that_it_lacks_is_asked_for_by_name() {
    let world = World::new(1);
    let [late, _] = ["late", "dead"].map(|pod| world.pods.serve(pod, "web", "192.0.2.1"));
    let (_agent, sidecar) = world.ready_pod(&world.client(10));
    let (proxy, spec) = world.proxy_api(sidecar.spec.clone());
    drop(sidecar);
    world.pods.delete("dead");
    let lag = |list: &mut Value| {
        list["items"].as_array_mut().unwrap().retain(|pod| pod["metadata"]["name"] == OWN_POD)
    };
    proxy.treat(move |request| match request {
        _ if request.contains("watch=") => Treatment::Mute,
        _ if request.contains("resourceVersion=0") => Treatment::Rewrite(Box::new(lag)),
        _ => Treatment::Pass,
    });
    let sidecar = spec.start(&world);
    sidecar.await_condition("ConsulError", "our list of pods is behind");
    assert_eq!(world.catalog(), [late]);
    assert!(proxy.requests("GET /api/v1/pods").iter().all(|request| !request.contains("limit=")));
}

#[test]
fn a_pods_environment_is_never_logged() {
    let world = World::new(0);
    let container = json!({"name": "app", "image": "app", "env": [{"name": "PASSWORD", "value": "hunter2"}]});
    world.pods.run("a", "192.0.2.1", json!({"spec": {"containers": [container]}}));
    let (proxy, spec) = world.proxy_api(world.sidecar(&world.client(10)).args(&["--log-level=debug"]));
    proxy.treat(|_| Treatment::Rewrite(Box::new(|list| list["items"][0]["status"] = json!("hunter2"))));
    let sidecar = spec.start(&world);
    sidecar.await_condition("KubernetesUnreachable", "unexpected JSON");
    let output = sidecar.log() + &sidecar.get("/status").1;
    assert!(!output.contains("hunter2") && !output.contains(&world.token), "{output}");
}

#[test]
fn an_oversized_reply_is_refused() {
    let world = World::new(0);
    let (proxy, spec) = world.proxy_api(world.sidecar(&world.client(10)));
    let pod = json!({"metadata": {"name": "x".repeat(17 << 20)}});
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [pod]}).to_string();
    proxy.treat(move |_| Treatment::Reply(200, list.clone()));
    let sidecar = spec.start(&world);
    sidecar.await_condition("KubernetesUnreachable", "an object is too large");
    proxy.heal();
    eventually("a list", || sidecar.condition("KubernetesUnreachable").is_empty());
}
