//! The sidecar's container: what it takes from our values, and what from HashiCorp's.

use std::fs;

use serde_json::{Value, json};

use super::{ACLS, ALLOW};
use crate::support::*;

/// The variables whose names begin with `prefix`, as `REST=VALUE` with spaces between.
fn variables(sidecar: &Value, prefix: &str) -> String {
    let setting = |entry: &Value| {
        Some(format!("{}={}", entry["name"].as_str()?.strip_prefix(prefix)?, entry["value"].as_str()?))
    };
    sidecar["env"].as_array().unwrap().iter().filter_map(setting).collect::<Vec<_>>().join(" ")
}

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{ROOT}/tests/fixtures/values/{name}.yaml")).unwrap()
}

#[test]
fn each_value_is_the_flag_of_its_name() {
    let charts = Charts::shared();
    for (values, flags) in [
        (
            "{observe: true, journalNamespace: j, hide: Deregister, acceptLoss: true, bridge: true}",
            "--observe --journal-namespace=j --hide=deregister --accept-loss --bridge",
        ),
        ("{bridge: 'false'}", "--bridge=false"),
        (
            "{nodeId: off, readiness: advisory, readyTimeout: 2m, noRepair: [takeover, rejoin]}",
            "--node-id=off --readiness=advisory --ready-timeout=2m --no-repair=takeover,rejoin",
        ),
        (
            "{leave: always, leaveAfter: 0, leaveTimeout: 9.5s, logFormat: json, logLevel: debug, followPods: false}",
            "--leave=always --leave-after=0 --leave-timeout=9.5s --log-format=json --log-level=debug --follow-pods=false",
        ),
        (
            "{allow: a=b, mesh: true, servers: [a, b], authMethod: m, extraArgs: [--mesh-metrics]}",
            "--mesh=true --consul-servers=a,b --login-auth-method=m --mesh-metrics",
        ),
        (
            "{podLabels: [a, b=c], nodeLabels: example.com/zone, services: true}",
            "--pod-labels=a,b=c --node-labels=example.com/zone --services",
        ),
    ] {
        let expected: Value = ["run"].into_iter().chain(flags.split(' ')).collect();
        assert_eq!(charts.sidecar(&[&format!("tender: {values}")])["args"], expected);
    }
    assert_eq!(variables(&charts.sidecar(&["tender: {journal: false}"]), "TENDER_JOURNAL"), "");
    assert_eq!(charts.sidecar(&["tender: {hostPort: true}"])["ports"][0]["hostPort"], 8590);
}

#[test]
fn a_change_of_the_rules_changes_only_their_config_map() {
    let charts = Charts::shared();
    let [all, some] = ["", "tender: {allow: [a=b, c=d-*]}"].map(|values| charts.rendered(&[values]));
    assert_eq!(one(&all, "DaemonSet", "-client"), one(&some, "DaemonSet", "-client"));
    assert_eq!(
        [all, some].map(|objects| one(&objects, "ConfigMap", "-allow")["data"]["rules"].take()),
        ["*=*", "a=b\nc=d-*"]
    );
}

#[test]
fn the_container_takes_an_image_resources_variables_and_mounts() {
    let values = "
client: {extraVolumes: [{type: secret, name: certs}]}
tender:
  image: example.com/tender@sha256:0
  imagePullPolicy: Always
  resources: {limits: {memory: 64Mi}}
  extraEnv: [{name: TENDER_CONSUL_SERVERS, value: mine}, {name: A, valueFrom: {secretKeyRef: {name: a, key: b}}}]
  extraVolumeMounts: [{name: userconfig-certs, mountPath: /certs}]";
    let sidecar = Charts::shared().sidecar(&[values]);
    assert_eq!(
        (&sidecar["image"], &sidecar["imagePullPolicy"]),
        (&json!("example.com/tender@sha256:0"), &json!("Always"))
    );
    assert_eq!(sidecar["resources"], json!({"limits": {"memory": "64Mi"}}));
    assert_eq!(sidecar["volumeMounts"][4], json!({"name": "userconfig-certs", "mountPath": "/certs"}));
    let named = |name: &str| -> Vec<_> {
        sidecar["env"].as_array().unwrap().iter().filter(|entry| entry["name"] == name).collect()
    };
    assert_eq!(named("TENDER_CONSUL_SERVERS"), [&json!({"name": "TENDER_CONSUL_SERVERS", "value": "mine"})]);
    assert_eq!(named("A")[0]["valueFrom"]["secretKeyRef"]["key"], "b");
}

#[test]
fn it_rejoins_and_asks_the_servers_that_the_agent_does() {
    let charts = Charts::shared();
    for (file, expected) in [
        ("plain", "=prod-consul-server.$(TENDER_POD_NAMESPACE).svc"),
        ("tls", "=mesh-server.$(TENDER_POD_NAMESPACE).svc _GOSSIP_PORT=9301"),
        ("join-ipv6", "=[2001:db8::1],[2001:db8::2],a.example"),
        ("ext-autojoin", "_HTTPS_PORT=8501 _TLS_NAME=server.dc1.consul"),
        ("ext-joinport", "=servers.example _GOSSIP_PORT=9301 _HTTPS_PORT=8501 _API=servers.example"),
        ("ext-split", "=192.0.2.1,192.0.2.2 _HTTPS_PORT=443 _API=consul-lb.example"),
        ("ext-systemroots", "=servers.example _HTTPS_PORT=443 _API=servers.example _SYSTEM_ROOTS=true"),
    ] {
        assert_eq!(variables(&charts.sidecar(&[&fixture(file)]), "TENDER_CONSUL_SERVERS"), expected);
    }
}

#[test]
fn it_follows_tls_and_the_login() {
    let charts = Charts::shared();
    for (file, ca) in [
        ("tls", "/consul/tls/ca/tls.crt"),
        ("quoted-false-tls", "/consul/tls/ca/tls.crt"),
        ("vault", "/vault/secrets/serverca.crt"),
    ] {
        let expected = format!("HTTP_ADDR=https://127.0.0.1:8501 CACERT={ca}");
        assert_eq!(variables(&charts.sidecar(&[&fixture(file)]), "CONSUL_"), expected);
    }
    let login = charts.sidecar(&[ACLS, ALLOW]);
    assert_eq!(variables(&login, "TENDER_LOGIN_"), "AUTH_METHOD=prod-consul-tender-dc1");
    let by_hand = charts.sidecar(&[ACLS, ALLOW, "tender: {policyJob: {enabled: false}}"]);
    assert_eq!(variables(&by_hand, "TENDER_LOGIN_"), "AUTH_METHOD=prod-consul-k8s-component-auth-method");
    assert_eq!(variables(&login, "TENDER_AGENT_"), "TOKEN_FILE=/consul/login/acl-token");

    let fixed = charts.sidecar(&[ACLS, ALLOW, "tender: {tokenSecret: {name: s, key: k}}"]);
    assert_eq!(variables(&fixed, "TENDER_LOGIN_"), "");
    let token =
        json!({"name": "CONSUL_HTTP_TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    assert!(fixed["env"].as_array().unwrap().contains(&token));
}

#[test]
fn it_runs_as_the_agent() {
    let charts = Charts::shared();
    for (values, expected) in [
        ("", json!([100, 1000, true])),
        (
            "client: {containerSecurityContext: {client: {runAsUser: 1000660000}}}",
            json!([1000660000, 1000, true]),
        ),
        ("client: {securityContext: {runAsUser: 0, runAsNonRoot: false}}", json!([0, 1000, false])),
        ("client: {securityContext: null}", json!([0, null, false])),
        ("client: {securityContext: {runAsUser: null}}", json!([null, 1000, true])),
        ("global: {openshift: {enabled: true}}", json!([null, null, true])),
    ] {
        let context = &charts.sidecar(&[values])["securityContext"];
        assert_eq!(
            json!([context["runAsUser"], context["runAsGroup"], context["runAsNonRoot"]]),
            expected,
            "{values}"
        );
    }
}

/// The policy lists the host ports that a client pod may have, and on the host's network every declared port is one.
#[test]
fn under_a_pod_security_policy_on_the_hosts_network_it_declares_no_port() {
    let sidecar = Charts::shared().sidecar(&[&fixture("hostnetwork-psp")]);
    assert_eq!(sidecar.get("ports"), None);
    assert!(
        ["livenessProbe", "readinessProbe"].iter().all(|probe| sidecar[probe]["httpGet"]["port"] == 8590)
    );
}

#[test]
fn mesh_is_on_by_default_only_where_the_controller_uses_client_agents() {
    let mesh = |charts: &Charts, values: &[&str]| variables(&charts.sidecar(values), "TENDER_MESH");
    let injector = "connectInject: {enabled: true}";
    for (version, by_default) in [("0.49.8", "=true"), ("1.0.0-beta1", ""), ("1.0.0", ""), ("2.0.3", "")] {
        let charts = Charts::of(changed_skeleton(&format!("sed -i s/0.49.0/{version}/ Chart.yaml")).path());
        assert_eq!(mesh(&charts, &[injector]), by_default, "{version}");
        assert_eq!(mesh(&charts, &[]), "");
        assert_eq!(mesh(&charts, &[injector, "tender: {mesh: true}"]), "=true");
        assert_eq!(mesh(&charts, &[injector, "tender: {mesh: false}"]), "");
    }
    assert_eq!(
        mesh(&Charts::shared(), &[&fixture("secured-mesh"), ALLOW, "tender: {mesh: true}"]),
        "=true _TRANSPARENT_PROXY=false _OVERWRITE_PROBES=false _METRICS=true _METRICS_PORT=9102 \
         _ALLOW_NAMESPACES=shop,bank _DENY_NAMESPACES=test"
    );
}

#[test]
fn our_values_for_services_come_before_those_of_catalog_sync() {
    let charts = Charts::shared();
    let settings =
        |ours: &str| variables(&charts.sidecar(&[&fixture("catalog-sync"), ours]), "TENDER_SERVICES_");
    assert_eq!(
        settings("tender: {services: true}"),
        "PREFIX=k8s- NAMESPACE_SUFFIX=false TAG=kubernetes ALLOW_NAMESPACES=shop,bank DENY_NAMESPACES=, \
         CLUSTER_IP=false NODE_PORT=InternalOnly LOAD_BALANCER=true"
    );
    let ours = "syncCatalog: {toConsul: false}
tender: {services: true, servicesDefault: true, servicesClusterIP: 'true', servicesTag: k8s,
  servicesLoadBalancer: false, servicesNodePort: none, servicesAllowNamespaces: '*', servicesDenyNamespaces: [a]}";
    assert_eq!(
        settings(ours),
        "DEFAULT=true PREFIX=k8s- NAMESPACE_SUFFIX=false DENY_NAMESPACES=a NODE_PORT=none"
    );
}
