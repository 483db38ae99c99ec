//! Patroni with PostgreSQL. `db-0` starts as the primary on the sidecar's node, and `db-1` as a replica on another.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::installed;
use crate::node::*;
use crate::support::*;

const ID: &str = "db/db-0";
const PRIMARIES: &str = "db?tag=primary&passing";
const REPLICAS: &str = "db?tag=replica&passing";

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

struct Member {
    patroni: Process,
    ip: String,
    home: TempDir,
}

impl Member {
    /// With Patroni's default timers and check.
    fn start(world: &World, name: &str, ip: &str, agent: &Agent) -> Self {
        let (home, bin) =
            (TempDir::with_prefix("patroni-").unwrap(), installed("POSTGRES_PREFIX").join("bin"));
        let (api, sql) = (format!("{ip}:8008"), format!("{ip}:5432"));
        let config = json!({
            "scope": "db", "name": name, "log": {"traceback_level": "DEBUG"},
            "consul": {"host": agent.address(), "register_service": true},
            "restapi": {"listen": api, "connect_address": api},
            "bootstrap": {"dcs": {}, "initdb": ["no-sync"]},
            "postgresql": {
                "listen": sql, "connect_address": sql, "bin_dir": bin, "data_dir": home.path().join("data"),
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "replicator"}},
                "pg_hba": ["host all all 127.0.0.0/8 trust", "host replication all 127.0.0.0/8 trust"],
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": "", "fsync": "off"}}});
        let mut command = Command::new(bin.join("patroni"));
        command.env_clear().env("PATRONI_CONFIGURATION", config.to_string());
        // No attempts, so that the lookup of its own address reaches no name server.
        command.env("RES_OPTIONS", "attempts:0").env("HOME", home.path()).current_dir(home.path());
        if geteuid().is_root() {
            std::os::unix::fs::chown(home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        Self { patroni: Process::start(&mut command, &world.new_path(name)), ip: ip.into(), home }
    }

    #[track_caller]
    fn await_listed(&mut self, world: &World, query: &str) {
        within(START, &format!("{query} to give only {}", self.ip), || {
            assert!(self.patroni.is_running(), "Patroni exited");
            addresses(world.server(), query) == [&*self.ip]
        });
    }

    #[track_caller]
    fn await_status(&self, field: &str, value: &str) {
        let (client, url) = (http().build().unwrap(), format!("http://{}:8008/patroni", self.ip));
        within(START, &format!("Patroni's {field} to be {value}"), || {
            client.get(&url).send().unwrap().json::<Value>().unwrap()[field] == value
        });
    }

    /// As `patronictl` does.
    #[track_caller]
    fn order(&self, action: &str, body: Value) {
        let request = http().build().unwrap().post(format!("http://{}:8008/{action}", self.ip));
        let reply = request.json(&body).send().unwrap();
        assert!(reply.status().is_success(), "{action}: {:?}", reply.text());
    }
}

/// Ends both as the end of a container would. PostgreSQL is in a session of its own, and would outlive Patroni.
impl Drop for Member {
    fn drop(&mut self) {
        if self.patroni.is_running() {
            self.patroni.stop(Signal::SIGKILL);
        }
        let lock = self.home.path().join("data/postmaster.pid");
        let pid = std::fs::read_to_string(&lock).ok().and_then(|text| text.lines().next()?.parse().ok());
        // During initdb the number is negative.
        if let Some(pid @ 1..) = pid
            && nix::sys::signal::kill(Pid::from_raw(pid), Signal::SIGQUIT).is_ok()
            && !std::thread::panicking()
        {
            eventually("PostgreSQL to exit", || !lock.exists());
        }
    }
}

fn on_node(node: &Node, host: u8, query: &str) -> Member {
    let pod = node.schedule("db-0", host);
    let mut member = Member::start(&node.world, &pod.name, &pod.ip, &node.agent);
    member.await_listed(&node.world, query);
    node.mark_ready(&pod);
    node.await_saved(&pod);
    member
}

/// The primary, the replica, and the replica's agent.
fn cluster(node: &Node) -> (Member, Member, Agent) {
    let world = &node.world;
    let agent = world.client(11).with(json!({"node_name": "other"})).start(world);
    let primary = on_node(node, 21, PRIMARIES);
    let mut replica = Member::start(world, "db-1", &world.ip(31), &agent);
    replica.await_listed(world, REPLICAS);
    // It passes its check before that, but could not be promoted.
    replica.await_status("replication_state", "streaming");
    (primary, replica, agent)
}

/// Runs `story` while blocking queries follow the catalog, which must never have two passing primaries.
fn with_one_primary(node: &mut Node, story: impl FnOnce(&mut Node) + Send) {
    let url = format!("http://{}/v1/health/service/{PRIMARIES}&wait=200ms", node.world.server().address());
    let (client, mut index) = (http().build().unwrap(), "0".to_owned());
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        let story = scope.spawn(|| story(node));
        while !story.is_finished() {
            let reply =
                client.get(format!("{url}&index={index}")).send().unwrap().error_for_status().unwrap();
            index = reply.headers()["X-Consul-Index"].to_str().unwrap().into();
            seen.push((jiff::Timestamp::now(), reply.json::<Vec<Value>>().unwrap().len()));
        }
    });
    seen.dedup_by_key(|(_, count)| *count);
    assert_eq!(seen.iter().map(|(_, count)| *count).max(), Some(1), "passing primaries over time: {seen:?}");
}

#[test]
fn a_replaced_client_pod_brings_no_second_primary() {
    let mut node = Node::new(&[]);
    let (mut old, mut new, _agent) = cluster(&node);
    with_one_primary(&mut node, |node| {
        // The leave ends the primary's session. If the agent is back soon, it may take the lock again.
        node.stop_client();
        node.start_client();
        within(START, "a primary and a replica", || {
            [PRIMARIES, REPLICAS].map(|query| addresses(node.world.server(), query).len()) == [1, 1]
        });

        // This time the agent stays away until the primary has stepped down, and an operator has failed over.
        node.stop_client();
        old.await_status("role", "replica");
        if addresses(node.world.server(), PRIMARIES).is_empty() {
            new.order("failover", json!({"candidate": "db-1"}));
        }
        new.await_listed(&node.world, PRIMARIES);
        node.start_client();
        old.await_listed(&node.world, REPLICAS);
    });
}

/// A frozen Patroni cannot correct its entry, so the catalog shows what the sidecar has restored.
#[test]
fn a_deposed_primary_that_hangs_is_restored_as_critical() {
    let mut node = Node::new(&[]);
    let (mut old, mut new, _agent) = cluster(&node);
    with_one_primary(&mut node, |node| {
        node.stop_client();
        old.patroni.signal(Signal::SIGSTOP);
        new.await_listed(&node.world, PRIMARIES);
        node.start_client();
        assert_eq!(addresses(node.world.server(), "db?tag=primary"), [&*old.ip, &*new.ip]);
        assert_eq!(node.world.health(ID), "critical");
    });
    old.patroni.signal(Signal::SIGCONT);
    old.await_listed(&node.world, REPLICAS);
}

#[test]
fn a_terminating_primary_stays_listed_through_its_switchover() {
    let mut node = Node::new(&[]);
    let (mut old, mut new, _agent) = cluster(&node);
    with_one_primary(&mut node, |node| {
        let world = &node.world;
        world.pods.begin_deleting("db-0");
        node.await_spared(ID);
        assert_eq!(addresses(world.server(), PRIMARIES), [&*old.ip]);

        // As a preStop hook would. The old pod then registers again, as the only replica.
        old.order("switchover", json!({"leader": "db-0", "candidate": "db-1"}));
        new.await_listed(world, PRIMARIES);
        old.await_listed(world, REPLICAS);
        world.pods.set_status("db-0", &old.ip, false);
        eventually("the old pod to be hidden", || node.hidden() == [ID]);

        old.patroni.stop(Signal::SIGTERM);
        world.pods.delete("db-0");
        world.await_catalog(&[]);
        let _successor = on_node(node, 22, REPLICAS);
        node.assert_no_advice();
    });
}

#[test]
fn a_killed_primary_is_deregistered_and_its_successor_is_a_replica() {
    let mut node = Node::new(&[]);
    let (old, mut new, _agent) = cluster(&node);
    with_one_primary(&mut node, |node| {
        drop(old);
        node.world.pods.delete("db-0");
        // Patroni asks Consul to do this, but only after 150 s.
        node.world.await_catalog(&[]);
        new.await_listed(&node.world, PRIMARIES);
        let _successor = on_node(node, 22, REPLICAS);
        node.assert_no_advice();
    });
}
