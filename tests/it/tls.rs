//! The agent is verified, through files that rotate or through the Connect CA.

use serde_json::json;

use crate::support::*;

const EXPIRY: &str = "certificate_expiry_timestamp_seconds";

fn new_year(year: i16) -> f64 {
    jiff::civil::date(year, 1, 1).to_zoned(jiff::tz::TimeZone::UTC).unwrap().timestamp().as_second() as f64
}

#[test]
fn consuls_own_variables_decide_what_is_verified() {
    let world = World::secured(1, json!({}));
    let client = world.client(10).with(json!({"verify_incoming_https": true}));
    let _agent = client.start(&world);
    let no_certificate = world.sidecar(&client);
    let spec = no_certificate.clone().env("CONSUL_CLIENT_CERT", world.path("cert.pem").display());
    let spec = spec.env("CONSUL_CLIENT_KEY", world.path("key.pem").display());
    let untrusting = spec.clone().without("CONSUL_CACERT");
    std::fs::create_dir(world.path("cas")).unwrap();
    world.file(
        "cas/saved on windows.crt",
        format!("\u{feff}{}", std::fs::read_to_string(world.path("ca.pem")).unwrap().replace('\n', "\r\n")),
    );

    for (spec, tls) in [
        (spec.clone(), "verified"),
        (untrusting.clone().env("CONSUL_CAPATH", world.path("cas").display()), "verified"),
        (spec.clone().env("CONSUL_TLS_SERVER_NAME", "server.dc1.consul"), "verified"),
        (untrusting.clone().env("CONSUL_HTTP_SSL_VERIFY", "False"), "unverified"),
    ] {
        let sidecar = spec.start(&world);
        eventually("the agent's ID", || sidecar.status()["node"]["id"].is_string());
        assert_eq!(sidecar.status()["tls"], tls);
    }
    for (spec, cause) in [
        (untrusting, "UnknownIssuer"),
        (spec.clone().env("CONSUL_TLS_SERVER_NAME", "other.example"), "not valid for name"),
    ] {
        spec.start(&world).await_condition("TlsError", cause);
    }
    // The agent's alert and its hanging up race each other.
    let sidecar = no_certificate.start(&world);
    eventually("the refusal", || {
        !(sidecar.condition("TlsError") + &sidecar.condition("AgentDown")).is_empty()
    });
    drop(sidecar);
    let mut bad = Process::start(
        &mut spec.env("CONSUL_CACERT", world.path("key.pem").display()).command(),
        &world.path("log"),
    );
    assert_eq!(bad.wait().code(), Some(2));
    assert!(bad.log().contains("CONSUL_CACERT: holds no PEM certificate"));
}

#[test]
fn rotated_files_are_picked_up_and_the_earliest_expiry_is_exported() {
    let world = World::secured(1, json!({}));
    let (mut agent, sidecar) = world.ready_pod(&world.client(10));
    assert_eq!(sidecar.metric(EXPIRY, ""), new_year(2100));

    // Every node gets a new CA at once, before its agent has a new certificate.
    issue_certificates(&world, 2101);
    sidecar.await_condition("TlsError", "invalid peer certificate");
    assert!(sidecar.is_ready());
    world.server().put("agent/reload", json!(null));
    agent.stop(Signal::SIGKILL);
    let _agent = agent.spec.start(&world);
    eventually("the new chain", || sidecar.metric(EXPIRY, "") == new_year(2101));
    let web = world.pods.serve("p", "web", "192.0.2.1");
    world.await_catalog(&[&web]);
}

#[test]
fn with_auto_encrypt_the_roots_come_from_a_server() {
    let mut world =
        World::secured(1, json!({"connect": {"enabled": true}, "auto_encrypt": {"allow_tls": true}}));
    let web = world.pods.serve("p", "web", "192.0.2.1");
    let client =
        world.client(10).with(json!({"cert_file": "", "key_file": "", "auto_encrypt": {"tls": true}}));
    // With auto-encrypt, a Consul 1.7 client that has ACLs always crashes at start. The servers still enforce them.
    let client = client.with(json!({"acl": {"enabled": consul_is_at_least(8)}}));
    let mut agent = client.start(&world);
    let alone = world.sidecar(&client).env("CONSUL_TLS_SERVER_NAME", "localhost");
    alone.start(&world).await_condition("TlsError", "UnknownIssuer");

    // External servers: found by cloud auto-join; with their API on other hosts; with a public CA.
    let external = || {
        world
            .sidecar(&client)
            .env("CONSUL_TLS_SERVER_NAME", "localhost")
            .env("TENDER_CONSUL_SERVERS_TLS_NAME", "server.dc1.consul")
    };
    let other_ca = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    for spec in [
        external(),
        external().env("TENDER_CONSUL_SERVERS", world.ip(99)).env("TENDER_CONSUL_SERVERS_API", world.ip(1)),
        (external().env("CONSUL_CACERT", world.file("other.pem", other_ca)))
            .env("SSL_CERT_FILE", world.path("ca.pem").display())
            .env("TENDER_CONSUL_SERVERS_SYSTEM_ROOTS", true),
    ] {
        let sidecar = spec.start(&world);
        sidecar.await_state("ready");
        assert_eq!(sidecar.status()["tls"], "verified");
    }

    // A server that cannot be verified names no roots.
    let spec = alone.env("TENDER_CONSUL_SERVERS", &world.server().spec.ip);
    spec.start(&world).await_condition("ConsulError", "cannot fetch the Connect CA's roots");
    let spec = spec.env("TENDER_CONSUL_SERVERS_TLS_NAME", "server.dc1.consul");
    assert!(spec.exec(&["doctor"]).out.contains("verified; the chain"), "doctor finds them by itself");
    let sidecar = spec.start(&world);
    sidecar.await_state("ready");
    assert_eq!((world.catalog(), sidecar.status()["tls"].take()), (vec![web.clone()], json!("verified")));
    let hours_left = (sidecar.metric(EXPIRY, "") - jiff::Timestamp::now().as_second() as f64) / 3600.0;
    assert!((71.0..=72.0).contains(&hours_left), "{hours_left}");

    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    world
        .server()
        .put("connect/ca/configuration", json!({"Provider": "consul", "Config": {"PrivateKey": key}}));
    agent.stop(Signal::SIGKILL);
    let _agent = client.start(&world);
    let db = world.pods.serve("q", "db", "192.0.2.2");
    world.await_catalog(&[&web, &db]);

    // The roots outlive the sidecar's container, so it does not need the servers to find its agent.
    drop(sidecar);
    world.servers.clear();
    let sidecar = spec.start(&world);
    eventually("the agent's ID", || sidecar.status()["node"]["id"].is_string());
}
