//! Kubernetes Events, read back from a real API server.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

fn grant_events(world: &World) {
    world.pods.grant(json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]}]));
}

/// As `kubectl describe` finds them: by the pod's UID.
fn events(world: &World, pod: &str, reason: &str) -> Vec<Value> {
    let get = |path: &str| world.pods.plane.must(Method::GET, &world.pods.path(path), Value::Null);
    let uid = get(&format!("pods/{pod}"))["metadata"]["uid"].as_str().unwrap().to_owned();
    get(&format!("events?fieldSelector=involvedObject.uid={uid},reason={reason}"))["items"]
        .as_array()
        .unwrap()
        .clone()
}

#[track_caller]
pub fn await_event(world: &World, pod: &str, reason: &str, saying: &str) -> Value {
    let says = |event: &Value| event["message"].as_str().unwrap().contains(saying);
    within(2 * PATIENCE, &format!("{reason} on {pod}"), || events(world, pod, reason).iter().any(says));
    events(world, pod, reason).into_iter().find(says).unwrap()
}

fn add_bad_pod(world: &World, name: &str) {
    let annotations = json!({"consul-tender/service": "web", "consul-tender/port": "htp\u{1b}[2J"});
    world.pods.run(name, "192.0.2.9", json!({"metadata": {"annotations": annotations}}));
}

#[test]
fn conditions_and_repairs_are_told_once_on_the_pods_that_they_concern() {
    let world = World::new(1);
    grant_events(&world);
    let id = world.pods.serve("web-0", "web", "192.0.2.1");
    let _pod = world.ready_pod(&world.client(10));

    add_bad_pod(&world, "bad");
    let event = await_event(&world, "bad", "InvalidPod", "consul-tender/port");
    assert_eq!(
        json!([event["type"], event["source"]["host"], event["count"]]),
        json!(["Warning", world.node, 1])
    );
    assert!(!event["message"].as_str().unwrap().contains('\x1b'));
    await_event(&world, OWN_POD, "InvalidPod", "Next: Correct the pod's annotations.");

    world.server().put("catalog/deregister", json!({"Node": world.node, "ServiceID": id}));
    assert_eq!(await_event(&world, OWN_POD, "Repaired", &id)["type"], "Normal");

    // News of the same kind goes into the same Event, and one that has expired is made again.
    let path = world.pods.path(&format!("events/{}", event["metadata"]["name"].as_str().unwrap()));
    world.pods.plane.must(Method::DELETE, &path, Value::Null);
    world.pods.annotate("bad", json!({"consul-tender/port": "grpc"}));
    assert_eq!(await_event(&world, OWN_POD, "InvalidPod", "grpc")["count"], 2);
    assert_eq!(events(&world, OWN_POD, "InvalidPod").len(), 1);
    await_event(&world, "bad", "InvalidPod", "grpc");
}

#[test]
fn a_refused_or_hanging_event_harms_nothing() {
    let world = World::new(1);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(world.sidecar(&client));
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    add_bad_pod(&world, "first");
    let error = || sidecar.status()["events_error"].as_str().unwrap_or_default().to_owned();
    eventually("the permission to be named", || error().contains("does not let us create events"));
    world.pods.delete("first");
    sidecar.await_state("ready");
    spec.exec(&["status"]).shows(0, &["does not let us create events"]);

    grant_events(&world);
    proxy.treat(|request| if request.contains("/events") { Treatment::Hang } else { Treatment::Pass });
    let tried = proxy.requests("POST").len();
    add_bad_pod(&world, "second");
    eventually("a write to hang", || proxy.requests("POST").len() > tried);
    let id = world.pods.serve("web-0", "web", "192.0.2.1");
    world.await_catalog(&[&id]);
    assert!(sidecar.is_ready());

    proxy.heal();
    await_event(&world, "second", "InvalidPod", "consul-tender/port");
    eventually("the error to clear", || error().is_empty());
}
