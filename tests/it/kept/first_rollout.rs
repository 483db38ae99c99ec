//! `attach`, with the test as the kubelet that starts the ephemeral containers. `tests/cluster` has real ones.

use super::*;

/// A node whose client pod is a stock one, and its agent.
fn stock(world: World, config: Value) -> (Node, Agent) {
    let mut node = Node::of(world);
    let with_sidecar = std::mem::replace(&mut node.template, json!({"terminationGracePeriodSeconds": 32}));
    node.next_own_pod();
    node.template = with_sidecar;
    let agent = node.client(10).with(config).start(&node);
    (node, agent)
}

/// What the operator is about to apply.
fn manifests(node: &Node, agent: &Agent, rules: &str) -> String {
    let spec = node.spec(&agent.spec).env("TENDER_ALLOW_FILE", "/rules/file").env("TENDER_READY_TIMEOUT", 1);
    let env = spec.clone().env("TENDER_LISTEN", &spec.listen).env.into_iter();
    let mut pod = node.template.clone();
    pod["volumes"].as_array_mut().unwrap().push(json!({"name": "rules", "configMap": {"name": "rules"}}));
    json_merge(
        &mut pod["containers"][1],
        json!({
        "args": ["run"], "ports": [{"containerPort": 8590}], "resources": {"limits": {"cpu": 1}},
        "env": Value::from_iter(env.map(|(name, value)| json!({"name": name, "value": value}))),
        "volumeMounts": [{"name": "disk", "mountPath": "/disk"}, {"name": "rules", "mountPath": "/rules"}]}),
    );
    let spec = json!({"selector": {"matchLabels": {"component": "client"}}, "template": {"spec": pod}});
    let set = json!({"kind": "DaemonSet", "metadata": {"name": "client", "namespace": node.pods.name}, "spec": spec});
    let map = json!({"kind": "ConfigMap", "metadata": {"name": "rules"}, "data": {"file": rules}});
    node.file("manifests", format!("\u{feff}---\r\n# Ours\r\n{set}\r\n---\r\n{map}\r\n"))
}

fn command(node: &Node, manifests: &str) -> std::process::Command {
    let mut command = binary();
    command.env("KUBECONFIG", node.pods.plane.kubeconfig(node, &node.pods.plane.url(), ADMIN_TOKEN));
    command.args(["attach", "--filename", manifests]);
    command
}

/// Runs `attach`, and the two containers that it adds. Returns its outcome, and the sidecar.
fn attach(node: &Node, manifests: &str, args: &[&str]) -> (Ran, Sidecar) {
    let added = || {
        let pod = node.pods.plane.must(Method::GET, &node.pods.path(&format!("pods/{OWN_POD}")), Value::Null);
        pod["spec"]["ephemeralContainers"].as_array().cloned().unwrap_or_default()
    };
    let earlier = added();
    std::thread::scope(|scope| {
        let ran = scope.spawn(|| Ran::of(command(node, manifests).arg("--timeout=90s").args(args)));
        eventually("two more containers", || added().len() == earlier.len() + 2);
        let [sidecar, check] = ["run", "attach-check"].map(|command| {
            let container =
                added().into_iter().find(|it| it["args"][0] == command && !earlier.contains(it)).unwrap();
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let mut spec = node.sidecar(&node.client(10));
            spec.env = container["env"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| (text(&it["name"]), text(&it["value"])))
                .collect();
            let state_dir = spec.env["TENDER_STATE_DIR"].strip_prefix("/dev/").map(|it| node.path(it));
            spec = spec.env("TENDER_STATE_DIR", state_dir.unwrap().display());
            spec.args = container["args"].as_array().unwrap().iter().skip(1).map(text).collect();
            (container["name"].clone(), spec)
        });
        let running = sidecar.1.start(node);
        let verdict = check
            .1
            .exec(&Vec::from_iter(["attach-check"].into_iter().chain(check.1.args.iter().map(|it| &**it))));
        let ended = json!({"terminated": {"exitCode": verdict.code, "message": verdict.out}});
        let states =
            json!([{"name": sidecar.0, "state": {"running": {}}}, {"name": check.0, "state": ended}]);
        node.pods.patch_status(OWN_POD, json!({"ephemeralContainerStatuses": states}));
        (ran.join().unwrap(), running)
    })
}

#[test]
fn the_first_rollout_is_bridged_and_loses_nothing_that_comes_meanwhile() {
    let (node, agent) = stock(World::new(1), json!({}));
    let (_server, check) = http_check(&node.ip(21), "20h");
    node.application(&agent, "early", 21, check);
    node.application(&agent, "leaves", 23, ttl_check());
    let annotated = node.pods.serve("p", "web", "192.0.2.1");
    node.await_catalog(&["early", "leaves"]);
    let id = agent.node_id();

    let (ran, sidecar) = attach(&node, &manifests(&node, &agent, "ns-*=*"), &[]);
    ran.shows(0, &["1 of 1 stock node saved."]);
    node.application(&agent, "late", 22, ttl_check());
    agent.put("agent/service/deregister/leaves", Value::Null);
    node.await_catalog(&["early", "late"]);
    sidecar.await_fresh_pass();
    assert_eq!(sidecar.metric("actions_total", "result=\"ok\""), 0.0, "the stock agent is left as it is");
    assert_eq!(fs::read_to_string(agent.spec.data_dir.join("node-id")).unwrap(), id);

    node.await_calm_leader();
    let log = node.end((agent, sidecar));
    assert!(log.contains("the catalog has only the bridge"), "{log}");
    let (pod, seen) = node.passing_during(["early", "late", "leaves"], || {
        let pod = node.start(11);
        pod.1.await_state("ready");
        await_real_checks(&pod.0);
        pod
    });
    assert_eq!((seen, node.catalog()), (counts([1, 1, 0]), vec!["early".into(), "late".into(), annotated]));
    assert_eq!(pod.1.status()["restart"]["ended"], "bridged");
}

#[test]
fn a_node_that_cannot_be_saved_is_named_with_the_cause_until_that_is_mended_or_accepted() {
    let config = json!({"enable_script_checks": true, "acl": {"policy_ttl": "100ms"}});
    let (node, agent) = stock(World::secured(1, json!({})), config);
    node.application(&agent, "shop", 21, ttl_check());
    node.application(&agent, "bank", 22, ttl_check());
    node.application(&agent, "scripted", 23, json!({"Check": {"Args": ["true"], "Interval": "1h"}}));
    node.server().set_rules("tender", &printed_policy(&["--service-prefix=shop,scripted"]));
    let second = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "client", "uid": "1"}]}});
    node.pods.stock_client_pod("other", second);
    node.pods.set_status("client-other", "127.0.0.1", false);

    let (ran, mut first) = attach(&node, &manifests(&node, &agent, "ns-*=bank\nns-*=scripted"), &[]);
    let causes = [
        "token may not register \"bank\"",
        "is a script",
        "register \"shop\"",
        "0 of 2 stock nodes saved",
        "acceptLoss",
    ];
    ran.shows(1, &causes);
    let other = node.pods.plane.must(Method::GET, &node.pods.path("pods/client-other"), Value::Null);
    assert_eq!(other["spec"]["ephemeralContainers"], Value::Null, "the first pod's failure stops the rest");
    let doctor = first.spec.exec(&["doctor", "--journal-namespace", &node.pods.name, "--observe"]);
    doctor.shows(1, &["2 of 3 services would not come back", "bank (bank"]);

    node.pods.delete("client-other");
    node.server().set_rules("tender", &printed_policy(&[]));
    let wider = manifests(&node, &agent, "ns-*=*");
    let (ran, mut second) = attach(&node, &wider, &["--accept-loss"]);
    assert!(!ran.shows(0, &["scripted", "The loss is accepted"]).out.contains("shop"));
    assert!(first.wait().success() && first.log().contains("another sidecar has been attached"));

    agent.put("agent/service/deregister/scripted", Value::Null);
    let (ran, _third) = attach(&node, &wider, &[]);
    ran.shows(0, &["1 of 1"]);
    assert!(second.wait().success());
}

#[test]
fn an_observer_saves_and_bridges_nothing_and_a_sidecar_whose_role_has_gone_exits() {
    let (node, agent) = stock(World::new(1), json!({}));
    node.application(&agent, "app", 21, ttl_check());
    node.pods.serve("p", "web", "192.0.2.1");
    let relay = Proxy::start(&node.ip(200), &node.pods.plane.url());
    let (ran, sidecar) = attach(&node, &manifests(&node, &agent, "*=*"), &["--observe"]);
    ran.shows(0, &["1 of 1 stock node observed", "kubectl exec POD -c consul-tender-attached-"]);
    sidecar.await_state("ready");
    sidecar.spec.exec(&["status"]).shows(0, &["observed  register"]);
    assert_eq!(
        node.pods.plane.call(Method::GET, &node.pods.path(&format!("secrets/{}", node.node)), &Value::Null).0,
        404
    );

    let spec = sidecar.spec.clone();
    drop(sidecar);
    let mut sidecar =
        spec.clone().env("KUBECONFIG", node.kubeconfig(&format!("http://{}", relay.address))).start(&node);
    sidecar.await_state("ready");
    node.pods.grant(json!([]));
    eventually("the role to be gone", || {
        node.pods.plane.call_as(&node.token, "", Method::GET, &node.pods.path("pods"), &Value::Null).0 == 403
    });
    relay.cut();
    assert!(sidecar.wait().success() && sidecar.log().contains("no longer lets us"));

    node.pods.grant_on_pods(&["list", "watch"]);
    let mut sidecar = spec.start(&node);
    sidecar.await_state("ready");
    node.pods.begin_deleting(OWN_POD);
    assert!(sidecar.stop(Signal::SIGTERM).success() && sidecar.log().contains("no leave is asked for"));
}

#[test]
fn bad_manifests_are_named_and_never_quoted_and_pods_with_the_sidecar_are_left_alone() {
    let (node, agent) = stock(World::new(1), json!({}));
    let good = fs::read_to_string(manifests(&node, &agent, "a=b")).unwrap();
    for (content, code, cause) in [
        (String::new(), 2, "no DaemonSet with a container named consul-tender"),
        (format!("a: b\nkey: [{SECRET}\n}}"), 2, "not YAML: see line"),
        (good.repeat(2).replace('\u{feff}', ""), 2, "several DaemonSets"),
        (good.replace("ConfigMap", "Secret"), 2, "no ConfigMap with that file"),
        (good.replace("a=b", "a"), 2, "is not NAMESPACE=SERVICE"),
        (" ".repeat(17 << 20), 2, "over 16 MiB"),
        (good.replace(r#""name":"client""#, r#""name":"other""#), 3, "no pod of the DaemonSet other"),
    ] {
        assert!(
            !Ran::of(&mut command(&node, &node.file("bad", content)))
                .shows(code, &[cause])
                .error
                .contains(SECRET)
        );
    }
    let good = node.file("good", good);
    Ran::of(command(&node, &good).env("KUBECONFIG", node.kubeconfig(&node.pods.plane.url())))
        .shows(3, &["does not let us patch pods/ephemeralcontainers"]);
    Ran::of(command(&node, &good).arg("--timeout=1s")).shows(1, &["check that the node runs"]);

    node.next_own_pod();
    Ran::of(&mut command(&node, &good)).shows(0, &["No running client pod lacks the sidecar."]);
}
