//! Whatever the node holds, the sidecar stays inside its container, and goes on following the pods.

use k8s_openapi::ByteString;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// The container's 32 MiB, less the binary's own pages. The kernel refuses to map more, which ends the process.
pub const CAP_MIB: usize = 26;

struct Node {
    sidecar: Sidecar,
    agent: Agent,
    world: World,
}

pub fn capped(world: &World, client: &AgentSpec, mib: usize) -> SidecarSpec {
    world.allow_every_feature();
    let spec = world.sidecar_with_every_feature(client).args(&["--services"]);
    // On busy cores, thousands of files keep its one thread for seconds.
    SidecarSpec { answers_within: PATIENCE, ..spec.after(world, &format!("ulimit -S -d {}", mib << 10)) }
}

impl Node {
    fn new(agent_config: Value) -> Self {
        Self::within(CAP_MIB, agent_config)
    }

    fn within(mib: usize, agent_config: Value) -> Self {
        let world = World::new(1);
        let configured = agent_config["services"].as_array().map_or(0, Vec::len);
        let client = world.client(10).with(agent_config);
        let (agent, sidecar) = world.start_gated_pod(&client, &capped(&world, &client, mib));
        // The agent answers little else until its sync is done.
        within(5 * PATIENCE, "the first sync", || {
            agent.log().matches("Synced service").count() >= configured
        });
        Self { sidecar, agent, world }
    }

    fn await_services(&self, view: &str, count: usize) {
        within(5 * PATIENCE, &format!("{count} services: {view}"), || {
            self.sidecar.metric("services{", view) >= count as f64
        });
    }

    /// A new pod is followed from its start to its end, before and after a restart of the sidecar.
    fn carries_on(&mut self) {
        for pod in ["before", "after"] {
            let id = self.world.pods.serve(pod, "probe", "192.0.2.99");
            let status =
                || self.agent.call(Method::GET, &format!("agent/health/service/id/{id}"), &Value::Null).0;
            let reaches = |code| {
                within(3 * PATIENCE, &format!("{code} for {pod}"), || {
                    self.sidecar.get("/status").0 == 200 && status() == code
                })
            };
            reaches(200);
            self.world.pods.set_status(pod, "192.0.2.99", false);
            reaches(503);
            self.world.pods.delete(pod);
            reaches(404);
            self.sidecar.stop(Signal::SIGKILL);
            self.sidecar = self.sidecar.spec.start(&self.world);
        }
    }

    fn write_journal(&self, entries: &str) {
        let data = ByteString(format!(r#"{{"version":1,"entries":[{entries}]}}"#).into());
        let path = self.world.pods.path(&format!("secrets/{}", self.world.node));
        eventually("the journal", || {
            self.world.pods.plane.call(Method::PATCH, &path, &json!({"data": {"journal.json": data}})).0
                == 200
        });
    }
}

/// 30 KB, which is nearly all that Consul takes.
fn large_meta(prefix: &str, salt: usize) -> Value {
    Value::from_iter((0..58).map(|n| (format!("{prefix}key-{n}"), format!("{salt:0500}"))))
}

fn add_large_pod(world: &World, n: usize) {
    let mut annotations = large_meta("consul-tender/meta-", n);
    annotations["consul-tender/service"] = json!("web");
    let manifest = json!({"metadata": {"annotations": annotations}});
    world.pods.run(&format!("web-{n}"), &format!("2001:db8::{:x}", n + 1), manifest);
}

#[test]
fn five_hundred_services_whose_checks_print_4_kb_fit() {
    let mut node = Node::new(json!({}));
    for n in 0..500 {
        node.agent.register(&format!("own-{n}"));
        let report = json!({"Status": "passing", "Output": "x".repeat(4000)});
        node.agent.put(&format!("agent/check/update/service:own-{n}"), report);
    }
    node.await_services("wanted", 500);
    node.world.server().put("catalog/deregister", json!({"Node": node.world.node}));
    within(3 * PATIENCE, "the entry to be whole again", || node.world.catalog().len() == 500);
    node.carries_on();
    assert_eq!(node.sidecar.condition("LimitExceeded"), "");
}

#[test]
fn a_list_of_services_past_16_mib_stops_no_pod() {
    let mut node = Node::new(json!({}));
    node.world.pods.run("app", "192.0.2.1", json!({}));
    for n in 0..600 {
        let service = json!({"Name": format!("own-{n}"), "Address": "192.0.2.1", "Meta": large_meta("", n)});
        node.agent.put("agent/service/register", service);
    }
    node.await_services("agent", 600);
    node.sidecar.await_condition("JournalError", "not saved, being over the journal's limits");
    node.carries_on();
    node.world.set_sibling("own-599", &[], "passing");
    node.world.pods.begin_deleting("app");
    within(3 * PATIENCE, "even those that are not saved to be hidden", || {
        node.agent.call(Method::GET, "agent/health/service/id/own-599", &Value::Null).0 == 503
    });
}

#[test]
fn past_the_number_of_services_ours_come_first() {
    let service = |n| json!({"name": format!("a-{n}"), "tags": ["x".repeat(800)]});
    let mut node = Node::new(json!({"services": Value::from_iter((0..3000).map(service))}));
    node.sidecar
        .await_condition("LimitExceeded", "500 of the agent's services and checks are past the limits");
    node.carries_on();
    assert_eq!(node.sidecar.count("remove-from-catalog"), 0);
}

#[test]
fn pods_with_large_annotations_fit_up_to_the_limit_and_the_next_are_named() {
    let mut node = Node::new(json!({}));
    let add = |n| add_large_pod(&node.world, n);
    (0..250).for_each(add);
    node.await_services("catalog", 250);
    assert_eq!(node.sidecar.condition("LimitExceeded"), "");
    (250..400).for_each(add);
    node.sidecar
        .await_condition("LimitExceeded", "are not read: the pods and Services that this node follows");
    node.carries_on();
    assert!(node.agent.try_get(&format!("agent/service/{}", node.world.pods.id("web-0", "web"))).is_some());
}

#[test]
fn a_namespace_with_too_many_services_is_named_and_keeps_what_it_has() {
    let mut node = Node::new(json!({}));
    let crowded =
        node.world.pods.plane.namespace(&format!("{}-crowded", node.world.pods.name), &node.world.node);
    crowded.run("web-0", "192.0.2.1", json!({"metadata": {"labels": {"app": "web"}}}));
    crowded.expose("web", json!({}));
    crowded.annotate_service("web", json!({"consul.hashicorp.com/service-sync": "true"}));
    node.await_services("catalog", 1);
    let selector = Value::from_iter((0..2000).map(|n| (format!("label-{n}"), "x".repeat(60))));
    (0..150).for_each(|n| {
        crowded.expose(&format!("large-{n}"), json!({"selector": selector, "clusterIP": "None"}))
    });
    node.sidecar
        .await_condition("LimitExceeded", &format!("the Services of {} are not followed", crowded.name));
    node.carries_on();
    assert_eq!(node.agent.services().len(), 1);
}

#[test]
fn sixty_namespaces_with_a_full_page_of_services_fit() {
    let world = World::new(1);
    let (plane, note) = (&world.pods.plane, json!({"note": "x".repeat(100_000)}));
    for n in 0..60 {
        let namespace = plane.namespace(&format!("{}-{n}", world.pods.name), &world.node);
        namespace.run("web-0", &format!("192.0.2.{n}"), json!({"metadata": {"labels": {"app": "web"}}}));
        namespace.expose("web", json!({}));
        namespace.annotate_service("web", json!({"consul.hashicorp.com/service-sync": "true"}));
        // Ten of these are as long as five hundred usual ones.
        for n in 0..10 {
            let service = json!({"metadata": {"name": format!("other-{n}"), "annotations": note},
                "spec": {"clusterIP": "None"}});
            plane.must(Method::POST, &namespace.path("services"), service);
        }
    }
    let client = world.client(10);
    let (agent, sidecar) = world.start_gated_pod(&client, &capped(&world, &client, CAP_MIB));
    let node = Node { sidecar, agent, world };
    node.await_services("catalog", 60);
}

#[test]
fn a_journal_full_of_junk_is_named_and_left_as_it_is() {
    let mut node = Node::new(json!({}));
    node.sidecar.await_state("ready");
    let repeat = |count, entry: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(entry)).join(",");
    let checks = "0,".repeat(30_000) + "0";
    let tree = r#"{"":0},"#.repeat(9000) + "0";
    for (entries, reason, saying) in [
        (repeat(440_000, &|_| "0".into()), "JournalError", "has more than 5000 entries"),
        (
            repeat(15, &|n| format!(r#"{{"id":"{n}","service":{{}},"checks":[{checks}]}}"#)),
            "JournalError",
            "unreadable entries",
        ),
        (
            repeat(14, &|n| format!(r#"{{"id":"{n}","service":{{"Tags":[{tree}]}}}}"#)),
            "Withheld",
            "definition is unreadable",
        ),
        (
            repeat(5000, &|n| format!(r#"{{"id":"{n:0124}","imported":true,"service":{{"Name":"a"}}}}"#)),
            "Withheld",
            "no check of its own",
        ),
    ] {
        node.write_journal(&entries);
        node.sidecar.await_condition(reason, saying);
    }
    node.carries_on();
}

#[test]
fn the_most_services_that_a_journal_restores_fit() {
    let mut node = Node::new(json!({}));
    node.sidecar.await_state("ready");
    let entry = |n| {
        json!({"id": format!("{n:060}"), "service": {"Name": "a", "Tags": ["x".repeat(200)]}}).to_string()
    };
    node.write_journal(&Vec::from_iter((0..2100).map(entry)).join(","));
    node.await_services("agent", 2000);
    node.sidecar.await_condition("Withheld", "2000 self-registered services");
    node.carries_on();
}

#[test]
fn forty_six_thousand_members_fit() {
    let world = World::new(1);
    let client = world.client(10);
    let (proxy, spec) = world.proxy_agent(capped(&world, &client, CAP_MIB));
    proxy.treat(|request| match request {
        "GET /v1/agent/members" => Treatment::Rewrite(Box::new(|members| {
            let Some(all) = members.as_array_mut().filter(|all| !all.is_empty()) else { return };
            let tags = |n| json!({"id": format!("{n:036}"), "role": "node", "build": "1.16.4:2b5841d3", "dc": "x".repeat(250)});
            all.extend((0..46_000).map(|n| json!({"Name": format!("node-{n}"), "Addr": "192.0.2.1", "Port": 8301, "Status": 1, "Tags": tags(n)})));
        })),
        _ => Treatment::Pass,
    });
    let (_agent, sidecar) = world.start_gated_pod(&client, &spec);
    within(3 * PATIENCE, "Ready", || sidecar.status()["state"] == "ready");
}

#[test]
fn the_limits_hold_together() {
    let service = |n| json!({"name": format!("a-{n}")});
    // Here a container gives up the binary's idle pages. A debug build maps 28 MiB, where a release touches 24.
    let mut node = Node::within(32, json!({"services": Value::from_iter((0..1740).map(service))}));
    node.world.pods.run("app", "192.0.2.1", json!({}));
    // Or the agent would spend minutes on listing its services for the sidecar, after every few changes.
    node.sidecar.signal(Signal::SIGSTOP);
    for n in 0..500 {
        let checks = json!([{"TTL": "1h", "Notes": "x".repeat(300)}, {"TTL": "1h"}]);
        let service = json!({"Name": format!("own-{n}"), "Address": "192.0.2.1", "Tags": ["x".repeat(1000)], "Checks": checks});
        node.agent.put("agent/service/register", service);
    }
    (0..240).for_each(|n| add_large_pod(&node.world, n));
    node.sidecar.signal(Signal::SIGCONT);
    // The last pods come while it works on all the rest, which is when it needs the most.
    node.await_services("wanted", 740);
    (240..250).for_each(|n| add_large_pod(&node.world, n));
    node.await_services("catalog", 2490);
    node.carries_on();
}
