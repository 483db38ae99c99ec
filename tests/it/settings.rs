//! Settings as people type them, and settings that cannot work.

use std::net::TcpListener;

use crate::support::*;

#[test]
fn a_bad_setting_exits_2_and_is_named() {
    let world = World::new(0);
    let spec = world.sidecar(&world.client(10));
    let taken = TcpListener::bind((world.ip(11), 0)).unwrap();
    let (taken, file) =
        (taken.local_addr().unwrap().to_string(), world.file("file", "token: \"hunter2\nnot: [yaml"));
    for (variable, value, named) in [
        ("TENDER_NODE_NAME", " ", "--node-name"),
        ("TENDER_NODE_NAME", "$(NODE)", "TENDER_NODE_NAME"),
        ("TENDER_POD_NAMESPACE", "", "--pod-namespace"),
        ("TENDER_HOST_IP", "", "--host-ip"),
        ("TENDER_HOST_IP", "node-1", "TENDER_HOST_IP"),
        ("TENDER_NODE_ID", "keep", "reuse, clear, off"),
        ("TENDER_LEAVE_TIMEOUT", "soon", "--leave-timeout"),
        ("TENDER_ALLOW", "shop", "NAMESPACE=SERVICE"),
        ("TENDER_OBSERVE", "perhaps", "--observe"),
        ("TENDER_NO_REPAIR", "all", "takeover, restart-agent"),
        ("TENDER_CONSUL_SERVERS", "localhost:8301", "--consul-servers-gossip-port"),
        ("TENDER_LISTEN", &taken, "--listen"),
        ("TENDER_DATA_DIR", &file, "--data-dir"),
        ("CONSUL_HTTP_ADDR", "ftp://localhost", "CONSUL_HTTP_ADDR"),
        ("CONSUL_HTTP_TOKEN", "hunter2\nX-Other: 1", "CONSUL_HTTP_TOKEN"),
        ("CONSUL_HTTP_TOKEN_FILE", "/nonexistent", "CONSUL_HTTP_TOKEN_FILE"),
        ("KUBECONFIG", "/nonexistent", "KUBECONFIG"),
        ("KUBECONFIG", &file, "KUBECONFIG"),
        ("KUBECONFIG", "", "KUBECONFIG"),
    ] {
        let mut sidecar =
            Process::start(&mut spec.clone().env(variable, value).command(), &world.new_path("log"));
        assert_eq!(sidecar.wait().code(), Some(2), "{variable}={value}");
        assert!(sidecar.log().contains(named) && !sidecar.log().contains("hunter2"), "{}", sidecar.log());
    }
}

#[test]
fn a_bridge_that_could_never_be_written_is_refused() {
    let world = World::new(0);
    let spec = world.sidecar(&world.client(10)).args(&["--bridge"]);
    for (variable, value, named) in [
        ("TENDER_POD_NAME", "", "--pod-name"),
        ("TENDER_DATA_DIR", "", "--data-dir"),
        ("TENDER_LEAVE", "never", "--leave never"),
    ] {
        Ran::of(&mut spec.clone().env(variable, value).command()).shows(2, &["--bridge", named]);
    }
}

#[test]
fn settings_as_people_type_them_work() {
    let world = World::new(1);
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client = world.client(10);
    let spec = world.sidecar(&client);
    let typed = [
        ("TENDER_LISTEN", format!("http://{}/", spec.listen)),
        ("TENDER_NODE_NAME", format!(" {}\n", world.node)),
        ("TENDER_HOST_IP", "192.0.2.10 ".into()),
        ("TENDER_NODE_ID", "Reuse".into()),
        ("TENDER_OBSERVE", "False".into()),
        ("TENDER_READY_TIMEOUT", "60".into()),
        ("TENDER_LEAVE_TIMEOUT", String::new()),
        ("TENDER_ALLOW", " ns-* = web,\n".into()),
        ("CONSUL_HTTP_ADDR", format!(" http://{}:8500/\n", client.ip)),
        ("CONSUL_HTTP_TOKEN_FILE", world.file("token", format!("\u{feff}{SIDECAR_TOKEN}\r\n"))),
        // The agent is local, so a proxy for the rest of the world must not get its traffic.
        ("HTTP_PROXY", format!("http://{}:1", world.ip(99))),
        ("HTTPS_PROXY", format!("http://{}:1", world.ip(99))),
    ];
    let spec = typed.into_iter().fold(spec, |spec, (name, value)| spec.env(name, value));
    let (_agent, sidecar) = world.start_pod(&client, &spec);
    sidecar.await_state("ready");
    assert_eq!(world.catalog(), [web]);
}

#[test]
fn the_agent_is_reached_through_a_unix_socket() {
    let world = World::new(1);
    let socket = format!("unix://{}", world.path("http.sock").display());
    let client = world.client(10).with(serde_json::json!({"addresses": {"http": socket}}));
    let _agent = client.spawn(&world);
    world
        .sidecar(&client)
        .without("TENDER_DATA_DIR")
        .env("CONSUL_HTTP_ADDR", socket)
        .start(&world)
        .await_state("ready");
}
