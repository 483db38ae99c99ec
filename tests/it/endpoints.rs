//! The health port and the log.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn status_and_metrics_describe_the_node() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let (agent, sidecar) = world.start_pod(&client, &world.sidecar(&client).env("TENDER_LOG_FORMAT", "JSON"));
    sidecar.await_state("ready");

    let (status, id) = (sidecar.status(), agent.node_id());
    assert_eq!(json!([status["ready"], status["conditions"]]), json!([true, []]));
    assert_eq!(
        status["node"],
        json!({"kubernetes_name": world.node, "name": world.node, "id": id, "address": client.ip,
               "catalog_id": id, "catalog_address": client.ip, "serf_health": "passing"})
    );
    assert_eq!(
        status["services"],
        json!([{"id": web, "name": "web", "address": "192.0.2.1", "port": 8080, "source": "annotation",
                "pod": format!("{}/p", world.pods.name), "kubernetes_service": null, "health": "passing",
                "failing_check": null, "wanted": true, "on_agent": true, "in_catalog": true}])
    );
    assert_eq!(
        json!([status["actions"][0]["action"], status["actions"][0]["result"]]),
        json!(["register", "ok"])
    );

    let metrics = sidecar.get("/metrics").1;
    assert!(metrics.lines().all(|line| line.starts_with('#') || line.starts_with("consul_tender_")));
    assert!(!metrics.contains(&world.pods.name) && !metrics.contains(&world.node));
    assert_eq!(sidecar.metric("passing_instances", "consul_service=\"web\""), 1.0);
    assert_eq!((sidecar.metric("ready", ""), sidecar.metric("services", "catalog")), (1.0, 1.0));

    for line in sidecar.log().lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string(), "{line}");
    }
}

#[test]
fn the_port_serves_only_its_routes_and_outlasts_bad_clients() {
    let world = World::new(0);
    let sidecar = world.sidecar(&world.client(10)).start(&world);
    let ask = |request: &str| {
        let mut stream = TcpStream::connect(&sidecar.spec.listen).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reply = Vec::new();
        // The server may hang up before it has read everything.
        let _ = stream.write_all(request.as_bytes());
        let _ = stream.read_to_end(&mut reply);
        String::from_utf8_lossy(&reply).split(' ').nth(1).unwrap_or_default().to_owned()
    };
    assert_eq!(ask("GET /livez?verbose HTTP/1.0\r\n\r\n"), "200");
    assert_eq!(ask("GET /nothing HTTP/1.1\r\n\r\n"), "404");
    assert_eq!(ask("POST /status HTTP/1.1\r\n\r\n"), "405");
    assert_eq!(ask("\x16\x03\x01 not HTTP\r\n\r\n"), "400");
    assert_eq!(ask(&format!("GET /livez HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(20_000))), "431");

    let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(&sidecar.spec.listen).unwrap()).collect();
    assert_eq!(sidecar.get("/livez").0, 200);
    assert!(std::fs::read_dir(format!("/proc/{}/fd", sidecar.id())).unwrap().count() < 60);
}
