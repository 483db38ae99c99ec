//! The printed permissions are enough, and each one is needed.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_consul_rule_is_missed_by_name_and_nothing_is_lost() {
    let world = World::secured(1, json!({}));
    let policy = printed_policy(&["--node", &world.node, "--service-prefix", "web"]);
    world.server().set_rules("tender", &policy);
    let mut ids = vec!["foreign".to_owned(), world.pods.serve("a", "web", "192.0.2.1")];
    let client = world.client(10).with(json!({"acl": {"policy_ttl": "100ms"}}));
    let (mut agent, sidecar) = world.ready_pod(&client);
    agent.register("foreign");
    let (spec, node_id) = (sidecar.spec.clone(), agent.node_id());
    drop(sidecar);

    let rules: Vec<_> = policy.lines().filter(|line| line.contains("policy =")).collect();
    let needs = ["agent:read", "node:read", "node:write", "service:read", "service:write"];
    assert_eq!(rules.len(), needs.len(), "{policy}");
    let without = rules.iter().zip(needs).map(|(rule, needs)| (policy.replace(rule, ""), needs));
    let weakened = (policy.replace(rules[0], &rules[0].replace("write", "read")), "agent:write");
    for (round, (weaker, needs)) in without.chain([weakened]).enumerate() {
        world.server().set_rules("tender", &weaker);
        let added = world.pods.serve(&format!("p{round}"), "web", "192.0.2.2");
        let mut sidecar = spec.start(&world);
        eventually(&format!("Forbidden, naming {needs}"), || {
            // Gives it a reason to write to the node's entry.
            world.server().put("catalog/deregister", json!({"Node": world.node, "CheckID": "serfHealth"}));
            sidecar.condition("Forbidden").contains(needs)
        });
        assert!(sidecar.is_running() && sidecar.is_ready() && agent.is_running());
        assert!(ids.iter().all(|id| world.catalog().contains(id)) && world.entry()["Node"]["ID"] == node_id);
        assert_eq!(
            ["deregister", "remove-from-catalog", "takeover"].map(|action| sidecar.count(action)),
            [0; 3]
        );

        world.server().set_rules("tender", &policy);
        ids.push(added);
        eventually("the catalog to be whole", || {
            world.catalog() == ids && world.health("serfHealth") == "passing"
        });
        sidecar.await_state("ready");
    }
}

#[test]
fn the_charts_client_token_is_not_enough_and_stops_a_rollout() {
    let world = World::secured(1, json!({}));
    world.pods.serve("a", "web", "192.0.2.1");
    let client = world.client(10).with(json!({"acl": {"policy_ttl": "100ms"}}));
    world.server().set_rules("tender", &printed_policy(&["--service-prefix=db"]));
    let spec = world.sidecar(&client).args(&["--ready-timeout=0"]);
    let (_agent, sidecar) =
        world.start_pod(&client, &spec.clone().env("CONSUL_HTTP_TOKEN_FILE", world.file("t", AGENT_TOKEN)));
    sidecar.await_condition("Forbidden", "agent:read");
    assert!(!sidecar.is_ready());
    drop(sidecar);

    // A token that may register nothing here is the rollout's fault. One name among others is that pod's.
    let sidecar = spec.start(&world);
    sidecar.await_condition("Starting", "a missing permission");
    let db = world.pods.serve("b", "db", "192.0.2.2");
    sidecar.await_state("degraded");
    world.await_catalog(&[&db]);
    assert!(sidecar.condition("Forbidden").contains("service:write"));
}

#[test]
fn an_observer_needs_only_to_read() {
    let world = World::secured(1, json!({}));
    let policy = printed_policy(&["--observe"]);
    assert!(!policy.contains("write"), "{policy}");
    world.server().set_rules("tender", &policy);
    let client = world.client(10);
    world.pods.serve("p", "web", "192.0.2.1");
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client).args(&["--observe"]));
    sidecar.await_state("ready");
    let results = ["observed", "failed"].map(|result| sidecar.metric("actions_total", result));
    assert_eq!(results, [1.0, 0.0], "it has a registration to hold back");
}

#[test]
fn each_kubernetes_verb_is_missed_by_name_and_nothing_is_lost() {
    let world = World::new(1);
    let (plane, namespace) = (&world.pods.plane, &*world.pods.name);
    let features = ["--journal-namespace", namespace, "--mesh"];
    let printed = printed_policy(
        &[&["--kubernetes", "-n", namespace, "--service-account=tender"], &features[..]].concat(),
    );
    let objects: Vec<Value> = serde_saphyr::from_multiple(&printed).unwrap();
    let collection = |object: &Value| {
        let scope = object["metadata"]["namespace"]
            .as_str()
            .map(|name| format!("namespaces/{name}/"))
            .unwrap_or_default();
        format!(
            "/apis/rbac.authorization.k8s.io/v1/{scope}{}s",
            object["kind"].as_str().unwrap().to_lowercase()
        )
    };
    let set_rules = |role: &Value, rules: &Value| {
        let path = format!("{}/{}", collection(role), role["metadata"]["name"].as_str().unwrap());
        plane.must(Method::PATCH, &path, json!({"rules": rules}));
    };
    world.pods.grant(json!([]));
    objects.iter().for_each(|object| drop(plane.must(Method::POST, &collection(object), object.clone())));
    plane.must(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": world.node}}));

    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "client", "uid": "1"});
    let own_pod = world.pods.path(&format!("pods/{OWN_POD}"));
    plane.must(Method::PATCH, &own_pod, json!({"metadata": {"ownerReferences": [owner]}}));

    let web = world.pods.serve("a", "web", "192.0.2.1");
    world.pods.expose("mesh", json!({}));
    world.pods.inject("m", "mesh", json!({}));
    world.pods.set_status("m", &world.ip(21), true);
    let client = world.client(10);
    let spec = world.sidecar(&client).args(&features).args(&["--mesh-transparent-proxy=false"]);
    let (agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    drop(sidecar);

    for role in objects.iter().filter(|object| object["rules"].is_array()) {
        let rules = role["rules"].as_array().unwrap().iter().enumerate();
        // Doing without Events is no condition: see `events`.
        for (position, rule) in rules.filter(|(_, rule)| rule["resources"][0] != "events") {
            for verb in rule["verbs"].as_array().unwrap() {
                let mut rules = role["rules"].clone();
                let other = |each: &Value| if each == verb { json!("none") } else { each.clone() };
                rules[position]["verbs"] = rule["verbs"].as_array().unwrap().iter().map(other).collect();
                set_rules(role, &rules);
                // With no Secret yet and a service that keeps changing, every call has its turn.
                plane.call(
                    Method::DELETE,
                    &world.pods.path(&format!("secrets/{}", world.node)),
                    &Value::Null,
                );
                let mut sidecar = spec.start(&world);
                let missing =
                    format!("{} {}", verb.as_str().unwrap(), rule["resources"][0].as_str().unwrap());
                eventually(&format!("Forbidden, naming {missing}"), || {
                    agent.put(
                        "agent/service/register",
                        json!({"Name": "app", "Address": "db.example", "Port": fastrand::u16(1..), "Check": {"TTL": "1h"}}),
                    );
                    sidecar.condition("Forbidden").contains(&missing)
                });
                assert!(sidecar.is_running() && sidecar.is_ready());
                assert_eq!(world.catalog(), ["app", "m-mesh", "m-mesh-sidecar-proxy", &web]);
                assert_eq!(sidecar.count("deregister"), 0);
                set_rules(role, &role["rules"]);
                sidecar.await_state("ready");
            }
        }
    }
}

#[test]
fn the_manual_lists_what_is_printed() {
    let manual = include_str!("../../docs/security.md");
    let has_row = |what: &str, why: &str| {
        manual.lines().any(|row| row.starts_with(&format!("| {what} |")) && row.contains(why))
    };
    let consul = printed_policy(&["--node=n", "--service-prefix=s"]);
    let reasons: Vec<_> = consul.lines().filter_map(|line| line.strip_prefix("# ")).collect();
    let rules = ["agent", "node", "service"]
        .iter()
        .flat_map(|what| ["read", "write"].map(|how| format!("`{what}:{how}`")));
    assert_eq!(reasons.len(), rules.clone().count());
    for (rule, why) in rules.zip(reasons) {
        assert!(has_row(&rule, why), "docs/security.md lacks {rule}: {why}");
    }
    let roles: Vec<Value> =
        serde_saphyr::from_multiple(&printed_policy(&["--kubernetes", "--mesh", "--journal-namespace=j"]))
            .unwrap();
    for rule in roles.iter().filter_map(|role| role["rules"].as_array()).flatten() {
        let verbs: Vec<_> =
            rule["verbs"].as_array().unwrap().iter().map(|verb| verb.as_str().unwrap()).collect();
        let what = format!("`{}` | {}", rule["resources"][0].as_str().unwrap(), verbs.join(", "));
        assert!(has_row(&what, ""), "docs/security.md lacks the row | {what} |");
    }
}
