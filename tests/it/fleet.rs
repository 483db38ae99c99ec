//! `fleet` against a real API server. That refuses to proxy to loopback, so a relay in front of it carries
//! those requests to real sidecars. `tests/cluster` goes through the real pod proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

fn fleet(kubeconfig: &str, world: &World) -> Command {
    let mut command = binary();
    command.env("KUBECONFIG", kubeconfig).args(["fleet", "-n", &world.pods.name]);
    command
}

/// Returns the relay and a kubeconfig for it.
fn relay(world: &World) -> (Proxy, String) {
    let proxy = Proxy::start(&world.ip(200), &world.pods.plane.url());
    let kubeconfig = world.kubeconfig(&format!("http://{}", proxy.address));
    (proxy, kubeconfig)
}

/// Lets `fleet` get the Secret that the client pods mount, and no other.
fn allow_reading_the_secret(world: &World) {
    let (plane, name) = (&world.pods.plane, &world.pods.name);
    let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{name}");
    let rule =
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["health"], "verbs": ["get"]});
    let metadata = json!({"name": "health"});
    plane.must(Method::POST, &format!("{rbac}/roles"), json!({"metadata": metadata, "rules": [rule]}));
    let binding = json!({"metadata": metadata, "roleRef": {"kind": "Role", "name": "health"},
        "subjects": [{"kind": "ServiceAccount", "name": "tender", "namespace": name}]});
    plane.must(Method::POST, &format!("{rbac}/rolebindings"), binding);
    let secret = plane.url() + &world.pods.path("secrets/health");
    eventually("the role", || {
        http().build().unwrap().get(&secret).bearer_auth(&world.token).send().unwrap().status() != 403
    });
}

pub fn put_in_the_secret(world: &World, token: &str) {
    world.pods.plane.call(Method::DELETE, &world.pods.path("secrets/health"), &Value::Null);
    let secret = json!({"metadata": {"name": "health"}, "stringData": {"token": token}});
    world.pods.plane.must(Method::POST, &world.pods.path("secrets"), secret);
}

fn share_health_token(world: &World) {
    put_in_the_secret(world, &format!("{HEALTH_TOKEN}\n"));
    allow_reading_the_secret(world);
}

#[test]
fn with_acls_it_reads_the_health_token_or_says_what_is_missing() {
    let world = World::secured(1, json!({}));
    let id = world.pods.serve("sought-0", "sought", "192.0.2.71");
    world.pods.serve("typo", "no name", "192.0.2.72");
    let client = world.client(10);
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client));
    sidecar.await_state("degraded");
    world.pods.client_pod("a");
    let (proxy, kubeconfig) = relay(&world);
    route_by_name(&proxy, &[("a", &sidecar)]);
    let run = |args: &[&str]| Ran::of(fleet(&kubeconfig, &world).args(args));
    let lacks_names = |cause: &str| {
        let ran = run(&[]).shows(1, &["1 degraded", "InvalidPod  warning  1  a", "Next: Correct", cause]);
        assert!(!ran.out.contains("typo") && !ran.out.contains("have failed"), "{}", ran.out);
        assert_eq!(run(&["--json"]).json()["orphans"], Value::Null);
        assert_eq!(run(&["sought"]).shows(3, &["cannot tell where sought is", cause]).out, "");
    };

    lacks_names(&format!("you need `get` on the Secret {}/health", world.pods.name));
    allow_reading_the_secret(&world);
    lacks_names("does not exist");
    put_in_the_secret(&world, "\n");
    lacks_names("has no token");
    put_in_the_secret(&world, "another");
    lacks_names("does not accept the token");

    put_in_the_secret(&world, HEALTH_TOKEN);
    let shown = [run(&["--json"]).shows(1, &["/typo"]), run(&["sought"]).shows(0, &[&id])];
    assert!(shown.iter().all(|ran| !ran.out.contains(SECRET) && !ran.out.contains("No names")));

    // A pod that does not mount the Secret is not sent the token.
    let containers = json!([{"name": "consul-tender", "image": "a"}]);
    let labels = json!({"component": "client"});
    let bare = json!({"metadata": {"labels": labels}, "spec": {"nodeName": "b", "containers": containers}});
    world.pods.run("client-b", "127.0.0.1", bare);
    route_by_name(&proxy, &[("a", &sidecar), ("b", &sidecar)]);
    run(&["sought"]).shows(0, &[&id, "No names were shown on b: the client pod has no Secret volume"]);
    run(&["nobody"]).shows(3, &["cannot tell where nobody is"]);
}

#[test]
fn it_tells_one_broken_node_from_a_shared_outage() {
    let world = World::new(1);
    let (_agent, sound) = world.ready_pod(&world.client(10));
    let broken = world.sidecar(&world.client(11)).start(&world);
    broken.await_condition("AgentDown", "");
    ["a", "b", "c", "d"].iter().for_each(|node| world.pods.client_pod(node));
    share_health_token(&world);
    let (proxy, kubeconfig) = relay(&world);
    let route = |sidecars: [Option<&Sidecar>; 4]| {
        let routes = ["a", "b", "c", "d"].into_iter().zip(sidecars);
        route_by_name(&proxy, &Vec::from_iter(routes.filter_map(|(node, sidecar)| Some((node, sidecar?)))));
    };

    route([Some(&sound); 4]);
    let ran = Ran::of(&mut fleet(&kubeconfig, &world)).shows(0, &[]);
    assert_eq!((&*ran.out, &*ran.error), ("4 nodes: 4 ready.\n", ""));

    route([Some(&sound), Some(&broken), Some(&sound), None]);
    Ran::of(&mut fleet(&kubeconfig, &world)).shows(3, &["does not let us get pods/proxy"]);
    world.pods.grant(
        json!([{"apiGroups": [""], "resources": ["pods", "pods/proxy"], "verbs": ["list", "watch", "get"]}]),
    );
    eventually("the role to change", || Ran::of(&mut fleet(&kubeconfig, &world)).code == 1);
    let headline = "4 nodes: 2 ready, 1 unready, 1 unreachable. Not a shared outage.\nCritical: ";
    Ran::of(&mut fleet(&kubeconfig, &world)).shows(
        1,
        &[
            headline,
            "AgentDown    critical  1  b   oldest ",
            "Unreachable  warning   1  d\n",
            "Next: Read the agent",
        ],
    );

    route([Some(&broken), Some(&broken), Some(&broken), Some(&sound)]);
    let census = Ran::of(fleet(&kubeconfig, &world).arg("--json")).shows(1, &[]).json();
    assert_eq!(json!([census["shared_outage"], census["states"]["unready"]]), json!([true, 3]));
    assert_eq!(census["reasons"][0]["nodes"], json!(["a", "b", "c"]));
}

/// Carries the requests for each named node to its sidecar.
pub fn route_by_name(proxy: &Proxy, sidecars: &[(&str, &Sidecar)]) {
    let routes = Vec::from_iter(
        sidecars
            .iter()
            .map(|(node, sidecar)| (format!("-{node}:8590/proxy/status"), sidecar.spec.listen.clone())),
    );
    proxy.treat(move |request| match routes.iter().find(|(path, _)| request.ends_with(path)) {
        Some((_, address)) => Treatment::PassToPod(format!("http://{address}/status")),
        None => Treatment::Pass,
    });
}

#[test]
fn it_finds_a_service_a_pod_or_an_address_on_whichever_node_has_it() {
    let (world, other) = (World::new(1), World::new(1));
    let id = other.pods.serve("sought-0", "sought", "192.0.2.71");
    other.pods.run("unannotated-0", "192.0.2.72", json!({}));
    let pods = [&world, &other].map(|world| world.ready_pod(&world.client(10)));
    [&*world.node, &other.node].into_iter().for_each(|node| world.pods.client_pod(node));
    share_health_token(&world);
    let (proxy, kubeconfig) = relay(&world);
    route_by_name(&proxy, &[(&world.node, &pods[0].1), (&other.node, &pods[1].1)]);
    let find = |args: &[&str]| Ran::of(fleet(&kubeconfig, &world).args(args));

    for query in ["sought", "pod/sought-0", "192.0.2.71"] {
        let ran = find(&[query]).shows(0, &["is registered on 1 node.", &other.node, &id]);
        assert!(!ran.out.contains(&world.node));
    }
    assert_eq!(find(&["sought", "--json"]).json()["nodes"][0]["node"], other.node);
    for query in [&format!("{}/unannotated-0", other.pods.name), "192.0.2.72"] {
        find(&[query]).shows(1, &[&other.node, "has no annotation"]);
    }
    find(&["nobody"]).shows(1, &["No sidecar that answered has"]);

    assert!(find(&["sought"]).out.starts_with("Passing: 1 of 1 instance."));
    other.pods.set_status("sought-0", "192.0.2.71", false);
    eventually("its health to come first", || find(&["sought"]).out.starts_with("Passing: 0 of 1 instance."));
}

#[test]
fn it_names_failed_consul_nodes_of_this_daemonset_whose_node_is_gone() {
    let world = World::new(1);
    let start = |host, name: &str, pod: Value| {
        world.client(host).with(json!({"node_name": name, "node_meta": pod})).start(&world)
    };
    let names = ["removed", "rebooting", "machine"].map(|kind| format!("{}-{kind}", world.node));
    let of_daemon_set = |suffix| json!({"pod-name": format!("consul-client-{suffix}")});
    let others = [
        start(11, &names[0], of_daemon_set("a")),
        start(12, &names[1], of_daemon_set("b")),
        start(13, &names[2], json!({})),
    ];
    world.pods.plane.must(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": names[1]}}));
    for name in &names {
        // From Consul 1.16 the leader writes meta of its own first.
        eventually("its meta", || {
            let meta = world.server().get(&format!("catalog/node/{name}"))["Node"]["Meta"].take();
            meta["pod-name"].is_string() || *name == names[2] && meta.is_object()
        });
    }
    let client = world.client(10).with(json!({"node_meta": of_daemon_set("c")}));
    let agent = client.start(&world);
    eventually("the agent to know them", || agent.member_status(&names[2]) == Some(1));
    drop(others);
    eventually("them to fail", || names.iter().all(|name| agent.member_status(name) == Some(4)));
    let sidecar = world.sidecar(&client).start(&world);
    eventually("both of the DaemonSet", || sidecar.status()["failed_clients"] == json!([names[1], names[0]]));
    sidecar.await_state("ready");

    world.pods.client_pod("a");
    share_health_token(&world);
    let (proxy, kubeconfig) = relay(&world);
    route_by_name(&proxy, &[("a", &sidecar)]);
    Ran::of(&mut fleet(&kubeconfig, &world)).shows(0, &["you need `get` on nodes"]);
    world.pods.grant(
        json!([{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list", "watch", "get"]}]),
    );
    eventually("the orphan", || {
        Ran::of(fleet(&kubeconfig, &world).arg("--json")).json()["orphans"] == json!([names[0]])
    });
    Ran::of(&mut fleet(&kubeconfig, &world)).shows(0, &[&format!("is gone: {}\n", names[0]), "force-leave"]);
}

#[test]
fn dead_nodes_wait_side_by_side_and_no_more_than_64_at_once() {
    let world = World::new(0);
    (0..70).for_each(|n| world.pods.client_pod(&format!("n{n}")));
    let (proxy, kubeconfig) = relay(&world);
    proxy.treat(|request| if request.contains("/proxy/") { Treatment::Hang } else { Treatment::Pass });
    let asked = || proxy.requests("GET").iter().filter(|request| request.contains("/proxy/")).count();

    let waiting = Process::start(fleet(&kubeconfig, &world).arg("--timeout=1h"), &world.path("fleet.log"));
    eventually("64 open requests", || asked() >= 64);
    throughout(secs(1), "the rest wait their turn", || asked() == 64);
    drop(waiting);
    Ran::of(fleet(&kubeconfig, &world).arg("--timeout=500ms"))
        .shows(1, &["70 nodes: 70 unreachable. A shared outage: Unreachable.", "no answer in 500ms"]);
}

/// An HTTP proxy for one connection. Returns its URL.
fn tunnel(ip: &str, to: String) -> String {
    let listener = TcpListener::bind((ip, 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(to).unwrap());
        BufReader::new(&near).lines().find(|line| line.as_ref().unwrap().is_empty());
        (&near).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &near, &mut &far));
            std::io::copy(&mut &far, &mut &near)
        })
    });
    url
}

#[test]
fn it_reads_a_kubeconfig_as_kubectl_does() {
    let world = World::new(0);
    world.pods.client_pod("a");
    let plane = &world.pods.plane;
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": world.token}});
    let plugin = |name, script: &str| {
        let env = json!([{"name": "CREDENTIAL", "value": credential.to_string()}]);
        let exec = json!({"apiVersion": version, "command": "/bin/sh", "args": ["-c", script], "env": env});
        json!({"name": name, "user": {"exec": exec}})
    };
    let context = |name, cluster, user| json!({"name": name, "context": {"cluster": cluster, "user": user}});
    let proxy_url = tunnel(&world.ip(201), plane.url().replace("https://", ""));
    let cluster = |name, server: String, proxy: Value| {
        json!({"name": name, "cluster": {"server": server, "certificate-authority": plane.ca_file(),
            "proxy-url": proxy, "tls-server-name": "kubernetes"}})
    };
    let nowhere = || format!("https://{}:6443", world.ip(202));
    let config = json!({
        "current-context": "dead",
        "contexts": [context("dead", "dead", "good"), context("live", "live", "good"),
            context("expired", "live", "expired"), context("bastion", "bastion", "good")],
        "clusters": [cluster("dead", nowhere(), Value::Null), cluster("live", plane.url(), Value::Null),
            cluster("bastion", nowhere(), proxy_url.into())],
        "users": [plugin("good", r#"echo "$CREDENTIAL""#), plugin("expired", r#"echo "$CREDENTIAL"; exit 7"#)]});
    let kubeconfig =
        format!("{}:{}", world.path("absent").display(), world.file("config", config.to_string()));
    let run = |args: &[&str]| Ran::of(fleet(&kubeconfig, &world).args(args));

    run(&[]).shows(3, &["cannot list pods", "refused"]);
    run(&["--context", "live"]).shows(3, &[&format!("system:serviceaccount:{}:tender", world.pods.name)]);
    run(&["--context=bastion", "-l", "component=none"]).shows(3, &["no sidecar found", "--selector"]);
    run(&["--context=live", "-l", "a b"]).shows(2, &["--selector"]);
    run(&["--context=lve"]).shows(2, &["no context is named \"lve\"; there are: dead, live"]);
    let failed = run(&["--context=expired"]).shows(2, &["the credential plugin failed with exit status: 7"]);
    assert!(!failed.error.contains(&world.token));
}
