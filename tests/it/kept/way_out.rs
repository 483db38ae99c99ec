//! Back to stock: the next agent has no sidecar, and the node's kept files as its data directory.

use super::*;

#[test]
fn a_stock_agent_on_the_kept_files_has_every_service_whose_pod_serves() {
    let node = Node::new();
    let server = std::net::TcpListener::bind((node.ip(22), 8080)).unwrap();
    let (web, unready) =
        (node.pods.serve("p", "web", &node.ip(22)), node.pods.serve("q", "web", &node.ip(23)));
    node.pods.set_status("q", &node.ip(23), false);
    let pod = node.start_ready(10);
    node.application(&pod.0, "app", 21, ttl_check());
    pod.0.put("agent/check/pass/service:app", Value::Null);
    node.await_catalog(&["app", &web, &unready]);

    let volumes = json!([{"name": "data", "hostPath": {"path": node.home()}}]);
    node.roll_out(json!({"volumes": volumes, "containers": [{"name": "consul", "image": "consul:1"}]}));
    node.end(pod);
    let agent = AgentSpec { data_dir: node.home(), ..node.client(11) }.start(&node);
    assert_eq!(agent.services(), ["app", &web]);
    eventually("both to pass on the new agent", || {
        let is_synced =
            node.checks().iter().any(|check| check["ServiceID"] == *web && check["Type"] == "tcp");
        is_synced && node.is_listed("app") && node.is_listed(&web)
    });

    drop(server);
    eventually("the instance to fail with its pod", || !node.is_listed(&web));
}
