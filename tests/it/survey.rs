//! `survey`, on stock clients. `tests/cluster` runs it through the real pod proxy, with TLS.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn it_reports_services_risks_locks_and_rules_and_calls_nothing_unseen_sound() {
    let world = World::secured(1, json!({}));
    let agent = world.client(10).with(json!({"enable_script_checks": true})).start(&world);
    let (namespace, node) = (&world.pods.name, &world.node);
    world.pods.run("orders-0", &world.ip(21), json!({}));
    world.pods.serve("cart-0", "cart", &world.ip(22));
    let mesh = json!({"managed-by": "consul-k8s-endpoints-controller", "k8s-namespace": "bank", "pod-name": "api-0"});
    for service in [
        json!({"Name": "Orders", "Address": world.ip(21), "Check": {"TTL": "1h"}}),
        json!({"Name": "outside", "Address": "db.example.com"}),
        json!({"Name": "scripted", "Address": world.ip(21), "Check": {"Args": ["true"], "Interval": "1h"}}),
        json!({"Name": "api", "Meta": mesh}),
    ] {
        agent.put("agent/service/register", service);
    }
    world.await_catalog(&["Orders", "api", "outside", "scripted"]);
    world.await_health("serfHealth", "passing");
    world.await_health("scripted", "critical");
    agent.put("session/create", json!({"Name": "Vault Lock"}));
    world.pods.stock_client_pod(node, json!({}));
    world.pods.stock_client_pod("dead", json!({}));
    world.pods.server_pod();
    let (relay, kubeconfig) = world.operators_relay();
    relay.treat(world.server().as_server_pod());
    let survey = |token: &str, args: &[&str]| {
        let mut command = binary();
        let ran = Ran::of(
            command
                .envs([("KUBECONFIG", &*kubeconfig), ("CONSUL_HTTP_TOKEN", token)])
                .args(["survey", "-n", namespace])
                .args(args),
        );
        assert!(!ran.out.contains(SECRET) && !ran.error.contains(SECRET));
        ran
    };

    survey("", &[]).shows(3, &["a token is needed", "consul-bootstrap-acl-token"]);
    survey("revoked", &[]).shows(3, &["does not take the token"]);
    let secret =
        json!({"metadata": {"name": "consul-bootstrap-acl-token"}, "stringData": {"token": ROOT_TOKEN}});
    world.pods.plane.must(Method::POST, &world.pods.path("secrets"), secret);
    let before = world.snapshot();
    let rules = format!("*=outside,bank=api,{namespace}=cart,{namespace}=orders");
    survey("", &[]).shows(
        1,
        &[
            "2 nodes, 4 services. Replacing stock clients loses the 3 self-registered.",
            &format!("--set 'tender.allow={{{rules}}}'"),
            &format!("consul-tender/service\n{node}  cart\n"),
            &format!("{node}  Vault Lock"),
            "client.exposeGossipPorts=true",
            "scripted  it has a script check",
            "dead  the catalog has no node of this name",
        ],
    );
    assert_eq!((world.snapshot(), relay.writes()), (before, Vec::new()));

    agent.put("agent/service/deregister/scripted", Value::Null);
    world.await_catalog(&["Orders", "api", "outside"]);
    world.pods.delete("client-dead");
    survey("", &["--allow", &rules]).shows(0, &["can save every node"]);
    let narrow = survey("", &["--json", "--allow=bank=*,*=out*"]).shows(1, &[]).json();
    let at_risk =
        narrow["nodes"][0]["services"].as_array().unwrap().iter().filter(|it| !it["at_risk"].is_null());
    assert_eq!(Vec::from_iter(at_risk.map(|it| &it["pod"])), [&json!(format!("{namespace}/orders-0"))]);
    survey(SIDECAR_TOKEN, &[]).shows(1, &["ACLs may have hidden services and sessions"]);

    world.pods.delete(&format!("client-{node}"));
    world
        .pods
        .stock_client_pod(node, json!({"spec": {"containers": [{"name": "consul-tender", "image": "a"}]}}));
    let after = survey("", &[]).shows(0, &["3 services. Every client pod has the sidecar."]).out;
    assert!(!after.contains("first rollout") && !after.contains("will add"), "{after}");
}
