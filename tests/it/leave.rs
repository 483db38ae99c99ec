//! Exactly one leave happens, and it sticks.

use serde_json::{Value, json};

use crate::support::*;

const LEAVE: &str = "PUT /v1/agent/leave";

/// A Ready client pod with one service, whose sidecar's calls are counted.
fn client_pod(world: &World, settings: impl Fn(SidecarSpec) -> SidecarSpec) -> (Agent, Sidecar, Proxy) {
    world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10).with(json!({"node_meta": {"pod-name": OWN_POD}}));
    let (proxy, spec) = world.proxy_agent(settings(world.sidecar(&client)));
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    (agent, sidecar, proxy)
}

/// Time enough for a loaded machine; the default's sufficiency is measured by the benchmark.
fn patient(spec: SidecarSpec) -> SidecarSpec {
    spec.args(&["--leave-timeout=30"])
}

/// For a sidecar that gets its signal first, and must not give up on the agent's own leave.
fn waiting_for_the_agent(spec: SidecarSpec) -> SidecarSpec {
    patient(spec).args(&["--leave-after=20s"])
}

#[track_caller]
fn assert_left(world: &World, mut agent: Agent, mut sidecar: Sidecar) {
    assert!(sidecar.wait().success());
    agent.wait();
    assert!(sidecar.log().contains("leave confirmed"));
    assert_eq!(world.entry(), json!(null));
}

#[test]
fn the_agents_own_leave_is_watched_and_not_repeated() {
    let world = World::new(1);
    let (agent, sidecar, proxy) = client_pod(&world, waiting_for_the_agent);
    world.pods.begin_deleting(OWN_POD);
    sidecar.signal(Signal::SIGTERM);
    sidecar.await_condition("Leaving", "told to stop");
    assert!(!sidecar.is_ready());
    agent.signal(Signal::SIGTERM);
    assert_left(&world, agent, sidecar);
    assert_eq!(proxy.requests(LEAVE).len(), 0);
}

/// The word makes the agent's container end, so it must not come before the agent has left and saved its state.
#[test]
fn the_port_is_called_closed_only_once_the_agent_has_shut_down() {
    let world = World::new(1);
    let client = world.client(10);
    let (mut agent, mut sidecar) = world.start_pod(&client, &waiting_for_the_agent(world.sidecar(&client)));
    sidecar.await_state("ready");
    world.pods.begin_deleting(OWN_POD);
    sidecar.signal(Signal::SIGTERM);
    agent.signal(Signal::SIGTERM);
    let closed = sidecar.spec.state_dir.join("closed");
    eventually("the word", || closed.exists());
    assert!(agent.log().contains("shutdown complete"));
    assert!(sidecar.wait().success() && agent.wait().success());
    // After a node's shutdown, the pod starts again with the same directory.
    let _pod = world.start_pod(&client, &sidecar.spec);
    eventually("the word to go", || !closed.exists());
}

/// The reply to a closed connection raises SIGPIPE, on which a leaving agent exits at once.
#[test]
fn a_slow_agent_is_never_hung_up_on() {
    let world = World::new(1);
    let (agent, sidecar, proxy) = client_pod(&world, waiting_for_the_agent);
    let (slow, asked) = ("GET /v1/agent/self", proxy.requests("GET /v1/agent/self").len());
    proxy.treat(move |request| if request == slow { Treatment::Delay(secs(1)) } else { Treatment::Pass });
    world.pods.serve("late", "web", "192.0.2.2");
    eventually("a pass to begin", || proxy.requests(slow).len() > asked);
    sidecar.signal(Signal::SIGTERM);
    agent.signal(Signal::SIGTERM);
    assert_left(&world, agent, sidecar);
    assert_eq!(proxy.abandoned(), [""; 0]);
}

#[test]
fn an_agent_that_stays_in_a_deleted_pod_is_told_to_leave_once() {
    let world = World::new(1);
    let (agent, sidecar, proxy) = client_pod(&world, patient);
    // The deletion alone stops the writes, and calls no leave.
    world.pods.begin_deleting(OWN_POD);
    sidecar.await_state("leaving");
    let writes = proxy.requests("PUT");
    world.pods.serve("late", "web", "192.0.2.2");
    sidecar.await_fresh_pass();
    assert_eq!(proxy.requests("PUT"), writes);

    sidecar.signal(Signal::SIGTERM);
    assert_left(&world, agent, sidecar);
    assert_eq!(proxy.requests(LEAVE).len(), 1);
}

#[test]
fn an_agent_with_a_slow_hook_is_given_the_time_that_is_set() {
    let world = World::new(1);
    let (agent, sidecar, proxy) = client_pod(&world, waiting_for_the_agent);
    world.pods.begin_deleting(OWN_POD);
    sidecar.signal(Signal::SIGTERM);
    throughout(secs(5), "leave is not called", || proxy.requests(LEAVE).is_empty());
    agent.signal(Signal::SIGTERM);
    assert_left(&world, agent, sidecar);
    assert_eq!(proxy.requests(LEAVE).len(), 0);
}

#[test]
fn an_entry_that_the_leader_takes_for_failed_is_known_as_such() {
    let world = World::new(1);
    let (agent, sidecar, proxy) = client_pod(&world, patient);
    // The agent in truth stays, so that the test can play the leader.
    let leaving = |members: &mut Value| {
        members.as_array_mut().unwrap().iter_mut().for_each(|row| row["Status"] = json!(2))
    };
    world.await_calm_leader();
    world.pods.begin_deleting(OWN_POD);
    sidecar.await_state("leaving");
    proxy.treat(move |request| match request {
        LEAVE => Treatment::Hang,
        "GET /v1/agent/members" => Treatment::Rewrite(Box::new(leaving)),
        _ => Treatment::Pass,
    });
    let check = json!({"CheckID": "serfHealth", "Name": "Serf Health Status", "Status": "critical"});
    let failed =
        json!({"Node": world.node, "Address": agent.spec.ip, "SkipNodeUpdate": true, "Check": check});
    world.server().put("catalog/register", failed);
    sidecar.signal(Signal::SIGTERM);
    eventually("the removal", || sidecar.log().contains("removed our entry"));
    assert!(sidecar.log().contains("which the leader had taken for failed"), "{}", sidecar.log());
}

#[test]
fn a_pod_that_has_vanished_counts_as_deleted() {
    let world = World::new(1);
    let (agent, sidecar, _proxy) = client_pod(&world, patient);
    world.pods.delete(OWN_POD);
    sidecar.signal(Signal::SIGTERM);
    assert_left(&world, agent, sidecar);
}

#[test]
fn always_leaves_although_the_pod_stays() {
    let world = World::new(1);
    let (agent, sidecar, _proxy) = client_pod(&world, |spec| patient(spec).args(&["--leave=always"]));
    sidecar.signal(Signal::SIGINT);
    assert_left(&world, agent, sidecar);
}

#[test]
fn without_a_pod_name_auto_means_always_and_says_so() {
    let world = World::new(1);
    let (agent, sidecar, _proxy) = client_pod(&world, |spec| patient(spec).env("TENDER_POD_NAME", ""));
    assert!(sidecar.log().lines().next().unwrap().contains("auto means always"));
    sidecar.signal(Signal::SIGTERM);
    assert_left(&world, agent, sidecar);
}

#[test]
fn never_exits_and_lets_the_agent_be() {
    let world = World::new(1);
    let (mut agent, mut sidecar, proxy) = client_pod(&world, |spec| spec.args(&["--leave=never"]));
    world.pods.begin_deleting(OWN_POD);
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert!(agent.is_running() && proxy.requests(LEAVE).is_empty());
    assert_eq!(world.catalog().len(), 1);
}

#[test]
fn an_agent_that_begins_to_leave_stops_the_writes_before_any_signal() {
    let world = World::new(1);
    let (mut agent, mut sidecar, proxy) = client_pod(&world, patient);
    agent.signal(Signal::SIGTERM);
    sidecar.await_condition("Leaving", "the agent is leaving");
    let writes = proxy.requests("PUT /v1/agent/service");
    world.pods.serve("late", "web", "192.0.2.2");
    agent.wait();
    assert_eq!(proxy.requests("PUT /v1/agent/service"), writes);
    assert!(sidecar.is_running() && proxy.requests("PUT /v1/txn").is_empty());
}

#[test]
fn an_entry_that_comes_back_is_removed() {
    let world = World::new(1);
    let (agent, sidecar, proxy) = client_pod(&world, patient);
    agent.signal(Signal::SIGTERM);
    sidecar.signal(Signal::SIGTERM);
    eventually("the node to go", || world.entry().is_null());
    // The agent syncs this although it has left, and that writes the node back.
    agent.register("late");
    assert_left(&world, agent, sidecar);
    assert!(!proxy.requests("PUT /v1/txn").is_empty());
}

#[test]
fn a_successors_entry_is_never_removed() {
    let world = World::new(1);
    let (agent, mut sidecar, proxy) = client_pod(&world, patient);
    let successor = json!({"ID": agent.node_id(), "Node": world.node, "Address": agent.spec.ip, "NodeMeta": {"pod-name": "next"}});
    // Our own entry may linger or come back, and removing that is right. So every entry is shown as the next pod's.
    proxy.treat(|request| match request.starts_with("GET /v1/catalog/node/") {
        true => Treatment::Rewrite(Box::new(|entry| {
            entry.pointer_mut("/Node/Meta").into_iter().for_each(|meta| *meta = json!({"pod-name": "next"}));
        })),
        false => Treatment::Pass,
    });
    agent.signal(Signal::SIGTERM);
    sidecar.signal(Signal::SIGTERM);
    eventually("the leave to spread", || world.server().member_status(&world.node) != Some(1));
    world.server().put("catalog/register", successor);
    assert!(sidecar.wait().success());
    assert!(proxy.requests("PUT /v1/txn").is_empty());
}

#[test]
fn without_a_leader_it_exits_and_says_unconfirmed() {
    let mut world = World::new(3);
    let (mut agent, mut sidecar, proxy) = client_pod(&world, |spec| spec);
    world.lose_quorum();
    world.pods.begin_deleting(OWN_POD);
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert!(sidecar.log().contains("leave unconfirmed"));
    assert_eq!(proxy.requests(LEAVE).len(), 1);
    assert!(agent.wait().success());
}

#[test]
fn the_timeout_or_a_second_signal_ends_the_wait() {
    let world = World::new(1);
    let (_agent, mut sidecar, proxy) =
        client_pod(&world, |spec| spec.args(&["--leave=always", "--leave-timeout=1h"]));
    proxy.treat(|request| if request == LEAVE { Treatment::Hang } else { Treatment::Pass });
    sidecar.signal(Signal::SIGTERM);
    eventually("the call", || proxy.requests(LEAVE).len() == 1);
    assert!(sidecar.stop(Signal::SIGTERM).success());

    sidecar = sidecar.spec.clone().args(&["--leave-timeout=4"]).start(&world);
    sidecar.await_state("ready");
    proxy.treat(|request| if request == LEAVE { Treatment::Delay(secs(6)) } else { Treatment::Pass });
    assert!(sidecar.stop(Signal::SIGTERM).success());
    assert!(sidecar.log().contains("leave unconfirmed"));
    eventually("the exit to have come before the call was let through", || proxy.abandoned() == [LEAVE]);
    // The agent never left, so its entry was not ours to remove.
    assert_eq!(world.catalog().len(), 1);
}
