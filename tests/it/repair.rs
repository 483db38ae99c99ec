//! States in which an agent looks healthy and is not. Each is shown without the sidecar first.

use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::json;

use crate::support::*;

/// Leaves the node with a passing entry of an agent that is gone, and a new agent that the catalog refuses.
/// The entry has one service whose pod lives, which is returned, and the ghost of one that does not.
fn stuck_after(world: &mut World, replace: impl FnOnce(&mut World, Agent) -> Agent) -> (Agent, String) {
    let (live, ghost) =
        (world.pods.serve("live", "web", "192.0.2.1"), world.pods.serve("dead", "web", "192.0.2.2"));
    let (old, _) = world.ready_pod(&world.client(10));
    let old_id = old.node_id();
    world.pods.delete("dead");

    let agent = replace(world, old);
    eventually("the catalog to refuse the new agent", || agent.log().contains("is reserved by node"));
    eventually("the agent to look healthy", || agent.has_leader());
    assert_eq!(world.entry()["Node"]["ID"], old_id);
    assert_eq!([world.health("serfHealth"), world.health(&ghost)], ["passing"; 2]);
    (agent, live)
}

fn crash(world: &mut World, mut old: Agent) -> Agent {
    world.at_once(|| {
        old.stop(Signal::SIGKILL);
        world.client(10).start(world)
    })
}

/// The leave is only gossip, and the successor joins before any leader has acted on it.
fn leave_unseen(world: &mut World, mut old: Agent, host: u8) -> Agent {
    world.lose_quorum();
    old.stop(Signal::SIGTERM);
    // A member that is only leaving (2) still holds its address, and the successor would lose the vote on its name.
    eventually("the leave to spread", || !matches!(world.server().member_status(&world.node), Some(1 | 2)));
    let agent = world.client(host).start(world);
    eventually("the successor to join", || world.server().member_status(&world.node) == Some(1));
    world.regain_quorum();
    agent
}

#[track_caller]
fn assert_healed(world: &World, agent: &Agent, sidecar: &Sidecar, live: &str) {
    sidecar.await_state("ready");
    world.await_catalog(&[live]);
    let node = &world.entry()["Node"];
    assert_eq!(json!([node["ID"], node["Address"]]), json!([agent.node_id(), agent.spec.ip]));
    assert_eq!([world.health("serfHealth"), world.health(live)], ["passing"; 2]);
}

#[test]
fn a_name_reserved_after_a_crash_is_taken_over() {
    let mut world = World::new(1);
    let (agent, live) = stuck_after(&mut world, crash);
    let created = world.entry()["Services"][&live]["CreateIndex"].clone();
    let sidecar = world.sidecar(&agent.spec).without("TENDER_DATA_DIR").start(&world);
    assert_healed(&world, &agent, &sidecar, &live);
    // A later agent must delete it before it takes it. `an_agent_that_hangs_up...` has what happens then.
    let was_kept = world.entry()["Services"][&live]["CreateIndex"] == created;
    assert_eq!(
        (was_kept, sidecar.count("sync-agent")),
        if consul_is_at_least(9) { (false, 1) } else { (true, 0) }
    );

    let status = sidecar.status();
    let takeover =
        status["actions"].as_array().unwrap().iter().find(|action| action["action"] == "takeover").unwrap();
    assert!(takeover["evidence"].as_str().unwrap().contains(&agent.node_id()));
    assert_eq!(
        sidecar.metric("actions_total", r#"action="takeover",reason="NameReserved",result="ok""#),
        1.0
    );
}

/// The proxy plays Consul 1.9.1 and later, which drop a registration of any ID in the stale entry until a
/// sync has worked. Then it holds registrations up, to show what callers see meanwhile.
#[test]
fn an_agent_that_hangs_up_is_made_to_sync_and_its_live_services_are_written_back() {
    let mut world = World::new(1);
    let (agent, live) = stuck_after(&mut world, crash);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&agent.spec));
    let stage = AtomicU8::new(0);
    proxy.treat(move |request| match (stage.load(Ordering::Relaxed), request.split('?').next().unwrap()) {
        (0 | 1, "PUT /v1/agent/service/register") => Treatment::Close,
        (_, "PUT /v1/agent/service/register") => Treatment::Reply(429, "wait".into()),
        (0, "PUT /v1/txn") | (1, "PUT /v1/agent/maintenance") => {
            (stage.fetch_add(1, Ordering::Relaxed), Treatment::Pass).1
        }
        _ => Treatment::Pass,
    });
    let sidecar = spec.start(&world);
    eventually("the sync", || sidecar.count("sync-agent") == 1);
    // With ACLs, Consul 1.7 cannot delete what only the catalog has, so the dead entry is left to the sidecar.
    if secured_run() && !consul_is_at_least(10) {
        assert!(agent.log().contains("Service deregistration blocked") && world.catalog().contains(&live));
    } else {
        assert!(agent.log().contains("Deregistered service") && world.catalog() == [live.clone()]);
    }
    assert!(agent.services().is_empty() && !sidecar.is_ready());
    proxy.heal();
    assert_healed(&world, &agent, &sidecar, &live);
}

#[test]
fn a_first_sync_without_a_leader_loses_no_service_and_no_maintenance_mode() {
    let mut world = World::new(3);
    let live = world.pods.serve("live", "web", "192.0.2.1");
    let (mut old, _) = world.ready_pod(&world.client(10));
    let client = world.client(10).with(json!({"node_id": old.node_id(), "node_meta": {"pod-name": "next"}}));
    world.lose_quorum();
    old.stop(Signal::SIGKILL);
    let agent = client.start(&world);
    eventually("the first sync to fail", || agent.log().contains("failed to sync remote state"));
    world.regain_quorum();
    let (proxy, spec) = world.proxy_agent(world.sidecar(&client));
    let has_synced = AtomicU8::new(0);
    proxy.treat(move |request| match request.split('?').next().unwrap() {
        "PUT /v1/agent/service/register" if has_synced.load(Ordering::Relaxed) == 0 => Treatment::Close,
        "PUT /v1/agent/maintenance" => (has_synced.store(1, Ordering::Relaxed), Treatment::Pass).1,
        _ => Treatment::Pass,
    });
    agent.put("agent/maintenance?enable=true&reason=drain", json!(null));
    let sidecar = spec.start(&world);
    eventually("Ready", || sidecar.is_ready());
    assert_eq!((agent.services(), world.catalog()), (vec![live.clone()], vec![live]));
    assert_eq!(agent.get("agent/checks")["_node_maintenance"]["Notes"], "drain");
}

#[test]
fn an_agent_that_cannot_dial_its_own_address_is_still_repaired() {
    let mut world = World::new(1);
    let (agent, live) = stuck_after(&mut world, crash);
    let (proxy, spec) = world.proxy_agent(world.sidecar(&agent.spec));
    let own = format!("PUT /v1/agent/join/{}:8301", agent.spec.ip);
    proxy.treat(move |request| match request == own {
        true => Treatment::Reply(500, "1 error occurred:\n\t* Failed to join: dial tcp: i/o timeout".into()),
        false => Treatment::Pass,
    });
    assert_healed(&world, &agent, &spec.start(&world), &live);
}

#[test]
fn a_name_reserved_after_an_unseen_leave_is_taken_over() {
    let mut world = World::new(3);
    let (agent, live) = stuck_after(&mut world, |world, old| leave_unseen(world, old, 10));
    assert_healed(&world, &agent, &world.sidecar(&agent.spec).start(&world), &live);
}

#[test]
fn a_name_reserved_at_another_address_is_taken_over() {
    let mut world = World::new(3);
    let (agent, live) = stuck_after(&mut world, |world, old| leave_unseen(world, old, 11));
    assert_healed(&world, &agent, &world.sidecar(&agent.spec).start(&world), &live);
}

#[test]
fn a_cleared_id_replaces_the_old_entry() {
    let world = World::new(1);
    let live = world.pods.serve("live", "web", "192.0.2.1");
    let (mut old, _) = world.ready_pod(&world.client(10));
    let (agent, sidecar) = world.at_once(|| {
        old.stop(Signal::SIGKILL);
        world.start_pod(&old.spec, &world.sidecar(&old.spec).args(&["--node-id=clear"]))
    });
    assert_healed(&world, &agent, &sidecar, &live);
    assert!(sidecar.count("takeover") > 0);
}

#[test]
fn a_reserved_name_is_only_reported_until_the_services_are_safe_and_the_repair_is_on() {
    let mut world = World::new(1);
    let (agent, live) = stuck_after(&mut world, crash);
    let before = world.snapshot();

    // The agent will not take the live one's service.
    let (proxy, spec) = world.proxy_agent(world.sidecar(&agent.spec));
    proxy.treat(|request| match request.contains("/service/register") {
        true => Treatment::Reply(500, "no space left on device".into()),
        false => Treatment::Pass,
    });
    let sidecar = spec.start(&world);
    sidecar.await_condition("ServiceRefused", "no space");
    sidecar.await_fresh_pass();
    assert_eq!(world.snapshot(), before);
    drop(sidecar);

    for (flag, why) in [("--no-repair=takeover", "--no-repair turns it off"), ("--observe", "")] {
        let sidecar = world.sidecar(&agent.spec).args(&[flag]).start(&world);
        sidecar.await_condition("NameReserved", why);
        eventually("the plan", || flag != "--observe" || sidecar.log().contains("would takeover"));
    }

    let (proxy, spec) = world.proxy_api(world.sidecar(&agent.spec).args(&["--ready-timeout=0"]));
    proxy.treat(|_| Treatment::Close);
    let sidecar = spec.start(&world);
    sidecar.await_condition("NameReserved", "services are not all known");
    throughout(secs(6), "the entry is untouched, past the gossip vote", || {
        world.snapshot() == before && !sidecar.is_ready()
    });
    proxy.heal();
    assert_healed(&world, &agent, &sidecar, &live);
}

#[test]
fn an_agent_that_shut_down_its_gossip_is_restarted_once() {
    let world = World::new(3);
    let live = world.pods.serve("live", "web", "192.0.2.1");
    let (mut old, _) = world.ready_pod(&world.client(10));
    let moved = world.client(11).with(json!({"node_id": old.node_id()}));
    // The old agent dies only after the vote, since there is none once gossip suspects it.
    let mut agent = moved.start(&world);
    eventually("the fault", || agent.log().contains("minority in name conflict resolution"));
    old.stop(Signal::SIGKILL);
    assert!(agent.has_leader() && agent.member_status(&world.node) == Some(1), "it no longer looks healthy");

    let doctor = || world.sidecar(&moved).exec(&["doctor"]).out;
    eventually("doctor to point to it", || doctor().contains("its gossip has shut down"));
    let sidecar = world.sidecar(&moved).start(&world);
    sidecar.await_condition("GossipDown", "");
    within(secs(120), "the agent to exit", || {
        assert!(!sidecar.is_ready());
        !agent.is_running()
    });
    let state = || std::fs::read_to_string(sidecar.spec.state_dir.join("tender.state")).unwrap();
    assert!(!state().contains(r#""restarts":[]"#), "the next run of the sidecar would not know of it");
    let mut agent = moved.start(&world);
    assert_healed(&world, &agent, &sidecar, &live);
    assert!(agent.is_running() && sidecar.count("restart-agent") == 1);
    eventually("a restart that worked to stop counting", || state().contains(r#""restarts":[]"#));
}

#[test]
fn an_agent_at_a_new_address_joins_until_gossip_accepts_it() {
    let world = World::new(1);
    let live = world.pods.serve("live", "web", "192.0.2.1");
    let (mut old, _) = world.ready_pod(&world.client(10));
    old.stop(Signal::SIGKILL);
    eventually("every server to see it fail", || {
        world.servers.iter().all(|s| s.member_status(&world.node) == Some(4))
    });

    let moved = world.client(11);
    let (agent, sidecar) = world.start_pod(&moved, &world.sidecar(&moved));
    sidecar.await_condition("AwaitingRejoin", "");
    assert!(!sidecar.is_ready());
    assert_healed(&world, &agent, &sidecar, &live);
    assert!(sidecar.count("join") > 0 && sidecar.count("restart-agent") == 0);
}

#[test]
fn the_agent_finds_servers_that_all_came_back_elsewhere() {
    let mut world = World::new(3);
    let live = world.pods.serve("live", "web", "192.0.2.1");
    let client = world.client(10);
    // The only name that resolves without root is localhost, so one server moves there.
    let free_port = || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let ports = json!({"serf_lan": free_port(), "server": free_port()});
    let spec = world.sidecar(&client).env("TENDER_CONSUL_SERVERS", "localhost");
    let spec = spec.env("TENDER_CONSUL_SERVERS_GOSSIP_PORT", &ports["serf_lan"]);
    let (agent, sidecar) = world.start_pod(&client, &spec.clone().args(&["--no-repair=rejoin"]));
    sidecar.await_state("ready");

    // With ACLs, this also has the agent learn our token while it can.
    assert_eq!(agent.member_status("server-0"), Some(1));
    let specs: Vec<_> = world.servers.drain(..).map(|server| server.spec.clone()).collect();
    eventually("the agent to give up on all three", || {
        (0..3).all(|n| agent.member_status(&format!("server-{n}")) == Some(4))
    });
    for (mut spec, host) in specs.into_iter().zip(21..) {
        // With its list of old members a server would find the agent by itself.
        std::fs::remove_dir_all(spec.data_dir.join("serf")).unwrap();
        spec.ip = world.ip(host);
        spec = spec.with(json!({"retry_join": [format!("127.0.0.1:{}", ports["serf_lan"])]}));
        if host == 21 {
            spec = spec.with(json!({"bind_addr": "127.0.0.1", "ports": ports}));
        }
        world.servers.push(spec.spawn(&world));
    }
    eventually("a leader", || world.server().has_leader());

    sidecar.await_condition("NoServers", "");
    assert!(sidecar.is_ready() && !agent.has_leader());

    drop(sidecar);
    let sidecar = spec.start(&world);
    within(secs(120), "the agent to rejoin", || agent.has_leader());
    assert_healed(&world, &agent, &sidecar, &live);
    assert!(sidecar.metric("actions_total", r#"action="join",reason="NoServers",result="ok""#) > 0.0);
}
