//! Spring Cloud Consul. What callers see is asked of Spring's own discovery client.

use std::process::Command;

use serde_json::Value;

use crate::installed;
use crate::node::*;
use crate::support::*;

// Settings, under `spring.cloud.consul.discovery`.
const BY_IP: &str = "prefer-ip-address=true";
const OWN_ID: &str = "instance-id=${HOSTNAME}";
const HEARTBEAT: &str = "heartbeat.enabled=true";
const SHORT_TTL: &str = "heartbeat.ttl=10s";
const ONLY_PASSING: &str = "query-passing=true";
const ONLY_CALLS: &str = "register=false";

const NONE: [&str; 0] = [];

struct Application {
    process: Process,
    pod: Pod,
}

impl Application {
    /// A Ready pod of the service `orders`, with Spring's defaults but for `settings`.
    fn start(node: &Node, name: &str, host: u8, settings: &[&str]) -> Self {
        let (world, pod) = (&node.world, node.schedule(name, host));
        let mut java = Command::new("java");
        // With a hosts file of its own, the JVM asks no name server.
        java.arg(format!("-Djdk.net.hosts.file={}", world.file("hosts", "127.0.0.1 localhost\n")));
        java.arg(format!("-Djava.io.tmpdir={}", world.path("").display()));
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx128m", "-jar"])
            .arg(installed("SPRING_JAR"));
        java.env("HOSTNAME", name).args(["--spring.application.name=orders", "--server.port=8080"]);
        java.arg(format!("--server.address={}", pod.ip));
        java.arg(format!("--spring.cloud.consul.host={}", node.agent.spec.ip));
        // In a real pod, Spring finds these two by itself.
        let own = [&format!("hostname={name}") as &str, &format!("ip-address={}", pod.ip)];
        java.args(
            own.iter().chain(settings).map(|setting| format!("--spring.cloud.consul.discovery.{setting}")),
        );
        let mut process = Process::start(&mut java, &world.new_path(name));
        within(START, &format!("{name} to start"), || {
            assert!(process.is_running(), "{name} exited");
            process.log().contains("Started Application")
        });
        node.mark_ready(&pod);
        Self { process, pod }
    }

    /// The hosts that its discovery client gives for `orders`.
    fn sees(&self) -> Vec<String> {
        let url = format!("http://{}:8080/hosts/orders", self.pod.ip);
        http().build().unwrap().get(url).send().unwrap().error_for_status().unwrap().json().unwrap()
    }

    #[track_caller]
    fn await_seeing(&self, others: &[&Application]) {
        let hosts: Vec<_> = others.iter().map(|other| other.pod.ip.as_str()).collect();
        eventually(&format!("{} to see {hosts:?}", self.pod.name), || self.sees() == hosts);
    }
}

/// Two passing replicas: one with the default HTTP check, and one with heartbeats.
fn replicas(node: &Node) -> [Application; 2] {
    let checked = Application::start(node, "checked", 21, &[BY_IP, OWN_ID]);
    let beating = Application::start(node, "beating", 22, &[BY_IP, OWN_ID, HEARTBEAT, SHORT_TTL]);
    for replica in [&checked, &beating] {
        node.world.await_health(&replica.pod.name, "passing");
        node.await_saved(&replica.pod);
    }
    [checked, beating]
}

/// Only a heartbeat can undo the warning.
#[track_caller]
fn await_heartbeat(node: &Node) {
    node.agent.put("agent/check/warn/service:beating", Value::Null);
    eventually("a heartbeat", || node.agent.get("agent/checks")["service:beating"]["Status"] == "passing");
}

#[test]
fn both_kinds_of_check_outlive_the_client_pod() {
    let mut node = Node::new(&[]);
    let [checked, beating] = replicas(&node);
    let caller = Application::start(&node, "caller", 23, &[ONLY_CALLS, ONLY_PASSING]);

    node.stop_client();
    node.start_client();
    assert_eq!(checked.sees(), [&*checked.pod.ip, &*beating.pod.ip], "Ready came before the services");
    caller.await_seeing(&[&checked, &beating]);
    await_heartbeat(&node);
    node.assert_no_advice();

    // The restored checks are live ones.
    drop((checked, beating));
    caller.await_seeing(&[]);
}

#[test]
fn a_rolling_deploy_hides_old_pods_from_callers_that_ask_for_passing_ones() {
    let node = Node::new(&[]);
    let [mut checked, mut beating] = replicas(&node);
    let new = Application::start(&node, "new", 23, &[BY_IP, OWN_ID, ONLY_PASSING]);
    new.await_seeing(&[&checked, &beating, &new]);

    // They go on serving, as during a preStop hook.
    node.world.pods.begin_deleting("checked");
    node.world.pods.begin_deleting("beating");
    new.await_seeing(&[&new]);
    await_heartbeat(&node);
    assert_eq!(node.hidden(), ["beating", "checked"]);
    assert_eq!(checked.sees().len(), 3, "by default Spring asks for critical instances too");

    for old in [&mut checked, &mut beating] {
        old.process.stop(Signal::SIGTERM);
        node.world.pods.delete(&old.pod.name);
    }
    node.world.await_catalog(&["new"]);
    node.sidecar.await_state("ready");
    assert_eq!(node.hidden(), NONE);
}

#[test]
fn hide_deregister_hides_old_pods_from_a_default_caller() {
    let mut node = Node::new(&["--hide=deregister"]);
    let [mut checked, mut beating] = replicas(&node);
    let new = Application::start(&node, "new", 23, &[BY_IP, OWN_ID]);
    new.await_seeing(&[&checked, &beating, &new]);

    node.world.pods.begin_deleting("checked");
    node.world.pods.begin_deleting("beating");
    new.await_seeing(&[&new]);
    eventually("a heartbeat to be refused", || beating.process.log().contains("OperationException"));
    assert_eq!(new.sees(), [&*new.pod.ip]);

    node.stop_client();
    node.start_client();
    assert_eq!(new.sees(), [&*new.pod.ip]);

    // Spring's own deregistration finds nothing, and does not hold up its exit.
    checked.process.stop(Signal::SIGTERM);
    beating.process.stop(Signal::SIGTERM);
    assert_eq!(new.sees(), [&*new.pod.ip]);
}

#[test]
fn a_killed_pod_is_gone_for_a_default_caller() {
    let mut node = Node::new(&[]);
    let [mut checked, mut beating] = replicas(&node);
    let caller = Application::start(&node, "caller", 23, &[ONLY_CALLS]);
    caller.await_seeing(&[&checked, &beating]);

    checked.process.stop(Signal::SIGKILL);
    node.world.pods.delete("checked");
    caller.await_seeing(&[&beating]);

    node.stop_client();
    beating.process.stop(Signal::SIGKILL);
    node.world.pods.delete("beating");
    node.start_client();
    node.sidecar.await_fresh_pass();
    assert_eq!(node.agent.services(), NONE);
    assert_eq!(caller.sees(), NONE);
}

#[test]
fn the_default_address_is_reported_and_still_follows_its_pod() {
    let mut node = Node::new(&[]);
    // The default check would have the agent ask a name server for the pod's name.
    let check = format!("health-check-url=http://{}:8080/actuator/health", node.world.ip(21));
    let mut app = Application::start(&node, "orders-0", 21, &[&check]);
    eventually("Spring to see its host name", || app.sees() == ["orders-0"]);
    node.await_advice(&[&app.pod], "prefer-ip-address");

    node.stop_client();
    node.start_client();
    assert_eq!(app.sees(), ["orders-0"]);

    app.process.stop(Signal::SIGKILL);
    node.world.pods.delete("orders-0");
    node.world.await_catalog(&[]);
}

#[test]
fn the_default_id_is_reported_when_two_live_pods_share_it() {
    let node = Node::new(&[]);
    let mut old = Application::start(&node, "old", 21, &[BY_IP]);
    node.await_saved(&old.pod);
    let new = Application::start(&node, "new", 22, &[BY_IP, ONLY_PASSING]);
    new.await_seeing(&[&new]);
    assert_eq!(node.world.catalog(), ["orders-8080"]);
    node.await_advice(&[&old.pod, &new.pod], "instance-id");

    // The entry is the new pod's now, so the old pod's end does not hide it.
    node.world.pods.begin_deleting("old");
    throughout(secs(3), "the new pod is seen", || new.sees() == [&*new.pod.ip]);
    // This is the harm that the Event warns of: the old pod deregisters the new one.
    old.process.stop(Signal::SIGTERM);
    new.await_seeing(&[]);
}

#[test]
fn the_default_id_passes_from_a_terminating_pod_to_its_successor() {
    let node = Node::new(&[]);
    let mut old = Application::start(&node, "old", 21, &[BY_IP]);
    node.await_saved(&old.pod);
    node.world.await_health("orders-8080", "passing");
    node.world.pods.begin_deleting("old");
    node.await_spared("orders-8080");
    node.world.pods.set_status("old", &old.pod.ip, false);
    eventually("the old pod to be hidden", || node.hidden() == ["orders-8080"]);

    let new = Application::start(&node, "new", 22, &[BY_IP, ONLY_PASSING]);
    new.await_seeing(&[&new]);
    old.process.stop(Signal::SIGKILL);
    node.world.pods.delete("old");
    throughout(secs(8), "the new pod is seen", || new.sees() == [&*new.pod.ip]);
}
