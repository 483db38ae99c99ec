//! A self-registered service follows its pod.

use super::*;
use crate::events::await_event;

#[test]
fn a_service_is_hidden_when_its_pod_terminates_and_goes_with_it() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &["--follow-pods"]);
    for (name, host) in [("ends", 21), ("moves", 22), ("stays", 23)] {
        application(&world, &agent, name, host);
    }
    await_saved(&world, &["ends", "moves", "stays"]);
    eventually("the service", || is_passing(&world, "ends"));

    world.set_sibling("ends", &[], "passing");
    world.pods.begin_deleting("ends");
    world.await_health("tender-hide:ends", "critical");
    agent.put("agent/check/pass/service:ends", Value::Null);
    sidecar.await_fresh_pass();
    assert!(!world.is_listed("ends") && agent.services().contains(&"ends".into()));
    assert!(!journal(&world).contains("tender-hide"));
    world.pods.delete("ends");
    world.pods.set_status("moves", &world.ip(32), true);
    world.await_catalog(&["stays"]);
    await_saved(&world, &["stays"]);
    assert!(is_passing(&world, "stays"));
    sidecar.await_state("ready");
}

#[test]
fn a_terminating_pods_instance_stays_while_no_other_with_its_tags_passes() {
    let world = world();
    let (agent, sidecar) = new_pod(&world, &["--follow-pods"]);
    world.pods.run("leader", &world.ip(21), json!({}));
    register(&agent, "vault", &world.ip(21), json!({"Tags": ["active"]}));
    world.set_sibling("vault", &["standby"], "passing");
    world.pods.begin_deleting("leader");
    world.await_health("tender-hide:vault", "passing");
    sidecar.await_fresh_pass();
    assert!(world.is_listed("vault") && sidecar.count("hide") == 0);

    for (sibling, own) in [("passing", "critical"), ("critical", "passing")] {
        world.set_sibling("vault", &["active"], sibling);
        world.await_health("tender-hide:vault", own);
    }
    world.pods.set_status("leader", &world.ip(21), false);
    world.await_health("tender-hide:vault", "critical");
}

/// More than the sidecar follows with blocking reads.
#[test]
fn a_drain_hides_each_of_many_services_and_shows_it_again() {
    let world = world();
    let (agent, _sidecar) = new_pod(&world, &["--follow-pods"]);
    let names = Vec::from_iter((0..40).map(|n| format!("app-{n}")));
    world.pods.run("app", &world.ip(21), json!({}));
    names.iter().for_each(|name| register(&agent, name, &world.ip(21), json!({})));
    world.pods.begin_deleting("app");
    for (sibling, own) in [("passing", "critical"), ("critical", "passing")] {
        names.iter().for_each(|name| world.set_sibling(name, &[], sibling));
        names.iter().for_each(|name| world.await_health(&format!("tender-hide:{name}"), own));
    }
}

#[test]
fn an_id_that_another_pod_takes_is_shown_again_and_both_mistakes_are_events() {
    let world = world();
    let (agent, _sidecar) = new_pod(&world, &["--follow-pods"]);
    application(&world, &agent, "web", 21);
    await_saved(&world, &["web"]);
    world.pods.begin_deleting("web");
    world.pods.set_status("web", &world.ip(21), false);
    world.await_health("tender-hide:web", "critical");

    world.pods.run("next", &world.ip(22), json!({}));
    register(&agent, "web", &world.ip(22), json!({}));
    eventually("the new pod's service", || is_passing(&world, "web"));
    world.pods.delete("web");
    world.pods.run("named", &world.ip(23), json!({}));
    register(&agent, "by-name", "named", json!({}));
    await_event(&world, "next", "InvalidRegistration", "instance-id");
    await_event(&world, "named", "InvalidRegistration", "prefer-ip-address");
    assert!(is_passing(&world, "web"));
}

#[test]
fn hide_deregister_lists_nothing_that_should_get_no_traffic() {
    let world = world();
    let annotated = world.pods.serve("p", "other", &world.ip(22));
    let (agent, _sidecar) = new_pod(&world, &["--follow-pods", "--hide", "deregister"]);
    application(&world, &agent, "web", 21);
    world.await_catalog(&[&annotated, "web"]);
    world.pods.set_status("p", &world.ip(22), false);
    world.pods.begin_deleting("web");
    world.await_health("tender-hide:web", "passing");
    world.set_sibling("web", &[], "passing");
    world.await_catalog(&[]);
    world.pods.set_status("p", &world.ip(22), true);
    world.await_catalog(&[&annotated]);
}

#[test]
fn a_stalled_watch_costs_no_live_service() {
    let world = world();
    let client = world.client(10);
    let (proxy, spec) = world.proxy_api(sidecar_for(&world, &client).args(&["--prune-ghosts"]));
    let (agent, sidecar) = world.start_pod(&client, &spec);
    application(&world, &agent, "web", 21);
    await_saved(&world, &["web"]);

    // It sees the pod go, cannot confirm that, and then hears nothing more.
    let is_watch = |request: &str| request.contains("/pods?") && request.contains("watch=");
    proxy.treat(move |request| {
        if request.contains("/pods?") && !is_watch(request) { Treatment::Close } else { Treatment::Pass }
    });
    world.pods.delete("web");
    sidecar.await_condition("Ghost", "web is registered");
    proxy.treat(move |request| match request {
        _ if is_watch(request) => Treatment::Mute,
        _ if request.contains("/pods?") => Treatment::Close,
        _ => Treatment::Pass,
    });
    let watches = || proxy.requests("GET").iter().filter(|request| is_watch(request)).count();
    let before = watches();
    proxy.cut();
    eventually("the next watch", || watches() > before);
    world.pods.run("returns", &world.ip(21), json!({}));
    register(&agent, "web", &world.ip(21), json!({}));
    proxy.treat(move |request| if is_watch(request) { Treatment::Mute } else { Treatment::Pass });
    sidecar.await_condition("ConsulError", "a pod that runs may have registered it");
    assert!(is_passing(&world, "web"));

    proxy.heal();
    proxy.cut();
    sidecar.await_state("ready");
    assert!(is_passing(&world, "web"));
}
