//! What the chart adds where Consul has ACLs: the policy's Job and the health token.

use serde_json::{Value, json};

use super::{ACLS, ALLOW};
use crate::support::*;

#[test]
fn the_policy_is_made_by_default_for_the_charts_own_login() {
    let charts = Charts::shared();
    let has_job = |more: &[&str]| {
        charts
            .rendered(more)
            .iter()
            .any(|object| object["metadata"]["name"].to_string().contains("-tender-policy-"))
    };
    assert!(has_job(&[ACLS, ALLOW]));
    assert!(!has_job(&[ALLOW]));
    assert!(!has_job(&[ACLS, ALLOW, "tender: {policyJob: {enabled: 'false'}}"]));
    assert!(!has_job(&[ACLS, ALLOW, "tender: {tokenSecret: {name: mine}}"]));
}

#[test]
fn the_policy_job_finds_a_server_and_a_token_as_the_charts_own_job_does() {
    let charts = Charts::shared();
    let job = |more: &str| one(&charts.rendered(&[ACLS, ALLOW, more]), "Job", "-tender-policy-");
    let settings = |job: &Value| {
        let pod = &job["spec"]["template"]["spec"];
        let text =
            |entry: &Value| entry.get("value").unwrap_or(&entry["valueFrom"]["secretKeyRef"]["name"]).clone();
        let variables = pod["containers"][0]["env"].as_array().unwrap().iter().map(text);
        Value::from_iter(variables.chain([pod["volumes"][0]["secret"]["secretName"].clone()]))
    };
    let plain = job("");
    assert_eq!(
        settings(&plain),
        json!(["http://prod-consul-server.ns.svc:8500", "prod-consul-bootstrap-acl-token", null])
    );

    let external = job("
  global:
    tls: {enabled: true, enableAutoEncrypt: true, caCert: {secretName: ca, secretKey: tls.crt}}
    acls: {bootstrapToken: {secretName: root, secretKey: k}}
  server: {enabled: false}
  client: {join: [192.0.2.1]}
  externalServers: {enabled: true, hosts: [lb.example], httpsPort: 443, tlsServerName: server.dc1.consul}");
    let ca = "/consul/tls/ca/tls.crt";
    assert_eq!(settings(&external), json!(["https://lb.example:443", "root", "server.dc1.consul", ca, "ca"]));
    assert_ne!(plain["metadata"]["name"], external["metadata"]["name"], "a Job's pod cannot be changed");
    assert_eq!(plain, job("tender: {observe: true}"));
}

#[test]
fn with_any_kind_of_token_the_sidecar_and_prometheus_share_a_health_token() {
    let charts = Charts::shared();
    let made = "prod-consul-client-tender-health";
    for (values, name) in [
        (ACLS, made),
        ("tender: {authMethod: m}", made),
        ("tender: {tokenSecret: {name: s}}", made),
        ("tender: {extraEnv: [{name: CONSUL_HTTP_TOKEN_FILE, value: /a}]}", made),
        (r#"client: {extraConfig: '{"acl": {"enabled": true, "tokens": {"default": "a"}}}'}"#, made),
        ("tender: {authMethod: m, healthTokenSecret: mine}", "mine"),
    ] {
        let all = charts.rendered(&[values, ALLOW, "tender: {monitoring: {podMonitor: true}}"]);
        let pod = &one(&all, "DaemonSet", "-client")["spec"]["template"]["spec"];
        let has = |list: &Value, item: Value| list.as_array().unwrap().contains(&item);
        let (volume, folder) = ("consul-tender-health-token", "/consul/tender-health");
        assert!(has(
            &pod["volumes"],
            json!({"name": volume, "secret": {"secretName": name, "optional": true}})
        ));
        let sidecar = &pod["containers"][1];
        assert!(has(
            &sidecar["volumeMounts"],
            json!({"name": volume, "mountPath": folder, "readOnly": true})
        ));
        assert!(has(
            &sidecar["env"],
            json!({"name": "TENDER_HEALTH_TOKEN_FILE", "value": format!("{folder}/token")})
        ));
        assert!(!pod["containers"][0].to_string().contains(volume));
        assert_eq!(
            one(&all, "PodMonitor", "")["spec"]["podMetricsEndpoints"][0]["authorization"],
            json!({"credentials": {"name": name, "key": "token"}})
        );
        assert_eq!(all.iter().any(|object| object["metadata"]["name"] == made), name == made, "{values}");
    }
    let plain = json!(charts.rendered(&["tender: {monitoring: {podMonitor: true}}"])).to_string();
    assert!(!plain.contains("tender-health-token") && !plain.contains("client-tender-health"));
}

#[test]
fn the_health_token_is_random_and_no_part_of_the_pod() {
    let charts = Charts::shared();
    let [first, second] = [(); 2].map(|()| charts.rendered(&[ACLS, ALLOW]));
    assert_ne!(one(&first, "Secret", "-tender-health"), one(&second, "Secret", "-tender-health"));
    assert_eq!(one(&first, "DaemonSet", "-client"), one(&second, "DaemonSet", "-client"));
}
