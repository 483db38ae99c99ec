//! A check that the agent runs keeps its status through a start, and is soon its real self again.

use super::*;

/// Kills the agent's container, and starts it again as the kubelet would. `at_gate` runs once the gate has opened.
fn restart_agent(node: &Node, (mut agent, sidecar): ClientPod, at_gate: impl FnOnce(&Sidecar)) -> ClientPod {
    eventually("the gate to shut", || !sidecar.spec.state_dir.join("go").exists());
    let agent = node.at_once(|| {
        agent.stop(Signal::SIGKILL);
        let gate = |word| fs::write(agent.spec.data_dir.join("tender-gate"), word).unwrap();
        gate("held\n");
        sidecar.await_gate();
        at_gate(&sidecar);
        gate("passed\n");
        agent.spec.start(node)
    });
    (agent, sidecar)
}

/// With so long an interval, stock Consul would leave the check critical.
fn with_slow_check(node: &Node) -> (ClientPod, Proxy) {
    let (pod, (server, check)) = (node.start_ready(10), http_check(&node.ip(21), "20h"));
    node.application(&pod.0, "app", 21, check);
    node.await_noted("service:app", "passing");
    (pod, server)
}

#[test]
fn a_killed_agent_causes_no_dip_then_or_when_the_guard_would_have_run_out() {
    let node = Node::new();
    let (mut pod, _server) = with_slow_check(&node);
    let (_pod, seen) = node.passing_during(["app"], || {
        for _ in 0..2 {
            pod = restart_agent(&node, pod, |sidecar| sidecar.signal(Signal::SIGSTOP));
            eventually("the first sync", || !node.health("tender-gate:app").is_empty());
            pod.1.signal(Signal::SIGCONT);
            await_real_checks(&pod.0);
        }
        // Only the clock can show that no timer of the agent's is left to fail the check.
        throughout(secs(35), "the check passes", || node.health("service:app") == "passing");
        pod
    });
    assert_eq!(seen, counts([1]));
}

#[test]
fn a_placeholder_whose_sidecar_stays_dead_fails_its_service_and_the_next_sidecar_replaces_it() {
    let node = Node::new();
    let (pod, _server) = with_slow_check(&node);
    let (agent, mut sidecar) = restart_agent(&node, pod, |sidecar| sidecar.signal(Signal::SIGKILL));
    sidecar.wait();
    within(secs(30) + PATIENCE, "the guard to run out", || node.health("tender-gate:app") == "critical");
    let _sidecar = sidecar.spec.start(&node);
    await_real_checks(&agent);
    eventually("the service", || node.is_listed("app"));
}

/// With slow servers, a pass after every write would outlast the guards.
/// Their placeholders take 16 writes to replace.
fn with_eight_slow_checks(node: &Node) -> (ClientPod, Proxy) {
    let client = node.client(10);
    let (proxy, spec) = node.proxy_agent(node.spec(&client));
    let (pod, (_server, check)) = (node.start_gated_pod(&client, &spec), http_check(&node.ip(21), "20h"));
    for n in 0..8 {
        node.application(&pod.0, &format!("app-{n}"), 21 + n, check.clone());
    }
    (0..8).for_each(|n| node.await_noted(&format!("service:app-{n}"), "passing"));
    (pod, proxy)
}

fn is_write(request: &str) -> bool {
    request.starts_with("PUT /v1/agent/check/")
}

#[test]
fn slow_writes_of_real_checks_do_not_each_wait_for_a_pass() {
    let node = Node::new();
    let (pod, proxy) = with_eight_slow_checks(&node);
    proxy.treat(|request| if is_write(request) { Treatment::Delay(secs(1) / 3) } else { Treatment::Pass });
    let before = proxy.requests("").len();
    let (agent, _sidecar) = restart_agent(&node, pod, |_| ());
    await_real_checks(&agent);
    let mut kinds = proxy.requests("").split_off(before);
    kinds.retain(|request| is_write(request) || request.starts_with("GET /v1/agent/services"));
    let turns = kinds.chunk_by(|a, b| is_write(a) == is_write(b)).filter(|run| is_write(&run[0])).count();
    assert!((1..8).contains(&turns), "16 writes took {turns} turns");
}

#[test]
fn a_long_turn_ends_when_the_client_pod_is_deleted() {
    let node = Node::new();
    let (pod, proxy) = with_eight_slow_checks(&node);
    proxy.treat(|request| if is_write(request) { Treatment::Close } else { Treatment::Pass });
    let (agent, sidecar) = restart_agent(&node, pod, |_| ());
    // By now a turn is long enough for every write.
    sidecar.await_condition("ServiceRefused", "cannot start the check");
    proxy.treat(|request| if is_write(request) { Treatment::Delay(secs(1) / 2) } else { Treatment::Pass });
    let writes_left = || saved(&agent, "checks").into_iter().filter(is_to_be_replaced).count();
    eventually("the first write", || writes_left() < 16);
    node.pods.begin_deleting(OWN_POD);
    sidecar.await_fresh_pass();
    assert!(writes_left() > 0, "the sidecar wrote on to an agent that is about to leave");
}

#[test]
fn what_an_application_does_before_its_real_check_is_back_stands() {
    let node = Node::new();
    let (pod, server) = with_slow_check(&node);
    node.application(
        &pod.0,
        "leaves",
        22,
        json!({"Check": {"TCP": server.address, "Interval": "20h", "Status": "passing"}}),
    );
    node.await_noted("service:leaves", "passing");
    let (agent, sidecar) = restart_agent(&node, pod, |sidecar| sidecar.signal(Signal::SIGSTOP));
    agent.put("agent/service/deregister/leaves", Value::Null);
    let check = json!({"TCP": server.address, "Interval": "10h"});
    agent.put("agent/service/register", json!({"Name": "app", "Address": node.ip(21), "Check": check}));
    sidecar.signal(Signal::SIGCONT);
    await_real_checks(&agent);
    sidecar.await_fresh_pass();
    assert_eq!(agent.services(), ["app"]);
    assert!(matches!(&saved(&agent, "checks")[..], [file] if file["ChkType"]["TCP"] == server.address));
}

/// Consul restarts a proxy's watches only if it has changed. The scenario `callers` shows what that does for Envoy.
#[test]
fn a_proxy_with_upstreams_is_changed_back_once_its_agent_has_a_server() {
    let node = Node::new();
    let client = node.client(10);
    let (proxy, spec) = node.proxy_agent(node.spec(&client));
    let pod = node.start_gated_pod(&client, &spec);
    let upstreams = json!([{"DestinationName": "db", "LocalBindPort": 1234}]);
    for (name, host, more) in [
        ("calls", 21, json!({"Upstreams": upstreams, "Config": {"protocol": "http", "zero": 0}})),
        ("serves", 22, json!({})),
    ] {
        let mut service =
            json!({"Kind": "connect-proxy", "Port": 21000, "Proxy": {"DestinationServiceName": "web"}});
        json_merge(&mut service, json!({"Proxy": more}));
        json_merge(&mut service, ttl_check());
        node.application(&pod.0, name, host, service);
        node.await_noted(&format!("service:{name}"), "passing");
    }
    eventually("the proxy", || node.is_listed("calls"));
    let state = |agent: &Agent| {
        let tokens = saved(agent, "services").into_iter().map(|file| file["Token"].to_string());
        (agent.definitions(""), BTreeSet::from_iter(tokens), keys(&agent.get("agent/checks")))
    };
    let (before, asked) = (state(&pod.0), proxy.requests("GET /v1/status/leader").len());
    let registrations = || proxy.requests("PUT /v1/agent/service/register").len();

    proxy.treat(|request| match request.starts_with("GET /v1/status/leader") {
        true => Treatment::Reply(500, "No known Consul servers".into()),
        false => Treatment::Pass,
    });
    let ((agent, _sidecar), seen) = node.passing_during(["calls"], || {
        let pod = restart_agent(&node, pod, |_| ());
        eventually("three rounds", || proxy.requests("GET /v1/status/leader").len() >= asked + 3);
        assert_eq!(pod.0.get("agent/service/calls")["Proxy"]["Config"]["tender_placeholder"], true);
        assert_eq!(registrations(), 0);
        proxy.treat(|_| Treatment::Pass);
        await_real_checks(&pod.0);
        pod
    });
    assert_eq!((state(&agent), registrations(), seen), (before, 1, counts([1])));
}

#[test]
fn a_gateway_that_waits_for_a_leader_keeps_no_past_failure_of_a_check_on_show() {
    let node = Node::new();
    let (pod, proxy) = with_eight_slow_checks(&node);
    node.application(&pod.0, "gateway", 30, json!({"Kind": "mesh-gateway", "Port": 8443}));
    node.await_owner("gateway");
    let leaderless = |request: &str| match request.starts_with("GET /v1/status/leader") {
        true => Treatment::Reply(200, "\"\"".into()),
        false => Treatment::Pass,
    };
    proxy.treat(move |request| if is_write(request) { Treatment::Close } else { leaderless(request) });
    let (agent, sidecar) = restart_agent(&node, pod, |_| ());
    sidecar.await_condition("ServiceRefused", "cannot start the check");
    proxy.treat(leaderless);
    eventually("the real checks", || !saved(&agent, "checks").iter().any(is_to_be_replaced));
    eventually("the failure to clear", || sidecar.condition("ServiceRefused").is_empty());
    assert!(saved(&agent, "services").iter().any(is_to_be_replaced));
}
