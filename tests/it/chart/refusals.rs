//! What makes an install fail, and with what words.

use super::{ACLS, ALLOW};
use crate::support::*;

const SERVICES: &str = "tender: {services: true}";

#[test]
fn a_wrong_value_is_named_with_the_reason() {
    let charts = Charts::shared();
    let deny = r#"client: {extraConfig: '{"acl": {"enabled": true, "default_policy": "deny"}}'}"#;
    let cases: &[(&[&str], &[&str])] = &[
        (&["tender: {brigde: true}"], &["brigde", "not allowed"]),
        (&["tender: {bridge: maybe}"], &["bridge", "must be one of"]),
        (&["tender: {hide: always}"], &["tender.hide", "one of critical, deregister"]),
        (&["tender: {resources: {limits: {memory: 32MB}}}"], &["memory", "32MB"]),
        (&["tender: {extraEnv: [{name: A, value: 1}]}"], &["extraEnv", "string"]),
        (&["tender: {image: a b}"], &["tender.image must name"]),
        (&["tender: {allow: [shop]}"], &["tender.allow", "NAMESPACE=SERVICE"]),
        (&["tender: {noRepair: [all]}"], &["tender.noRepair", "takeover"]),
        (&["tender: {servers: ['a:8301']}"], &["tender.servers", "without a port"]),
        (&["tender: {readyTimeout: soon}"], &["tender.readyTimeout", "duration"]),
        (&["tender: {readyTimeout: 2h}"], &["tender.readyTimeout", "an hour"]),
        (&["tender: {leaveTimeout: 2h}"], &["tender.leaveTimeout", "an hour"]),
        (&["tender: {leaveAfter: 8}"], &["tender.leaveAfter", "shorter"]),
        (&["tender: {bridge: true, leave: never}"], &["tender.bridge", "tender.leave"]),
        (&["tender: {journal: false, journalNamespace: j}"], &["tender.journalNamespace", "is false"]),
        (&["tender: {journalNamespace: ns}"], &["tender.journalNamespace", "Consul's own"]),
        (&["tender: {hostPath: var/lib}"], &["tender.hostPath", "not an absolute path"]),
        (&["tender: {hostPath: /var/../etc}"], &["tender.hostPath", "does not allow"]),
        (&["tender: {hostPath: false}"], &["hostPath", "string"]),
        (&["tender: {extraArgs: [--registrations-dir=/a]}"], &["set tender.hostPath"]),
        (&["tender: {extraArgs: [--bridge]}"], &["set tender.bridge"]),
        (&["tender: {extraArgs: ['--listen=:1']}"], &["--listen cannot be changed"]),
        (&["tender: {extraVolumeMounts: [{name: certs, mountPath: /a}]}"], &["volume certs", "consul-data"]),
        (&["tender: {tokenSecret: {name: a}, authMethod: m}", ALLOW], &["only one of"]),
        (&["tender: {policyJob: {enabled: true}}"], &["tender.policyJob", "manageSystemACLs"]),
        (&["tender: {policyJob: {enabled: true}, authMethod: m}", ALLOW], &["policyJob.tokenSecret.name"]),
        (&["tender: {hostPort: true}", "global: {enablePodSecurityPolicies: true}"], &["tender.hostPort"]),
        (&["tender: {podLabels: [app.kubernetes.io/managed-by]}"], &["tender.podLabels", "reserved"]),
        (&["tender: {services: true, servicesNodePort: both}"], &["servicesNodePort", "InternalOnly"]),
        (&["tender: {servicesDefault: true}"], &["unless tender.services"]),
        (&[ACLS], &["tender.allow", "any service name"]),
        (&[deny], &["needs a token", "tender.tokenSecret.name"]),
        (&[&deny.replace("client", "server"), &deny.replace("deny", "allow")], &["needs a token"]),
        (&["client: {enabled: false}"], &["client.enabled"]),
        (&["global: {adminPartitions: {enabled: true, name: a}}"], &["default partition"]),
        (&["tender: {mesh: true}", "connectInject: {k8sDenyNamespaces: [a-*]}"], &["a-*", "neither"]),
        (&["server: null"], &["`server:` has no values"]),
        (&["tender: {leave: with-node}"], &["client.exposeGossipPorts", "client.hostNetwork"]),
        (&["tender: {leave: with-node}", "client: {hostNetwork: 'false'}"], &["client.hostNetwork"]),
        (&["tender: {leave: with-node, nodeId: clear}"], &["set tender.nodeId to reuse"]),
        (&["tender: {leave: with-node, nodeId: off}"], &["set tender.nodeId to reuse"]),
        (
            &[ACLS, ALLOW, include_str!("../../fixtures/values/vault.yaml")],
            &[
                "Vault",
                "tender.authMethod=prod-consul-tender-dc1",
                "policy --grant=prod-",
                "--own-auth-method",
            ],
        ),
        (&[SERVICES, "syncCatalog: {ingress: {enabled: true}}"], &["syncCatalog.ingress.enabled"]),
        (
            &[SERVICES, "syncCatalog: {enabled: true, toConsul: false}"],
            &["toConsul", "tender.servicesDefault"],
        ),
        (
            &[
                SERVICES,
                "{global: {enableConsulNamespaces: true}, syncCatalog: {consulNamespaces: {mirroringK8S: true}}}",
            ],
            &["default namespace", "global.enableConsulNamespaces"],
        ),
    ];
    for ((values, texts), helm) in cases.iter().zip(HELMS.iter().cycle()) {
        render(helm, &charts.ours, &[&[CLIENTS, ON], *values].concat()).shows(1, texts);
    }
}

#[test]
fn values_for_the_installs_of_0_2_are_refused_with_the_upgrade_step() {
    let charts = Charts::shared();
    for (values, step) in [
        ("consul: {server: {replicas: 5}}", "jq '.consul * del(.consul)"),
        // With --reuse-values, the wrapper's defaults stand in place of HashiCorp's.
        ("{consul: {server: {replicas: 5}}, tests: null, global: null}", "jq '.consul * del(.consul)"),
        ("tender: {serviceAccount: consul-client, nodeLabels: true}", "uninstall the release consul-tender"),
        ("client: {nodeMeta: {tender-gate: a}}", "uninstall the release consul-tender"),
        ("client: {extraContainers: [{name: consul-tender}]}", "uninstall the release consul-tender"),
    ] {
        for helm in HELMS {
            render(helm, &charts.ours, &[values]).shows(1, &[step]);
            render(helm, &charts.ours, &[values, ON]).shows(1, &[step]);
        }
    }
}

#[test]
fn a_chart_that_starts_its_agent_in_another_way_is_refused() {
    for (change, cause) in [
        ("s/0.49.0/0.41.1/", "0.42.0 or later of HashiCorp's chart, not 0.41.1"),
        ("s/- name: consul$/- name: agent/", "the first container is agent"),
        ("s/command:$/args:/", "not a script for /bin/sh"),
        (
            "s/leave_on_terminate = true/leave_on_terminate=true/",
            "does not have -hcl='leave_on_terminate = true'",
        ),
        ("s,-data-dir=/consul/data,&/new,", "does not have -data-dir=/consul/data"),
        ("s,mountPath: /consul/data,mountPath: /consul,", "does not mount the volume data"),
        ("s/preStop: {exec/preStop: {sleep/", "its preStop hook is not a command"),
    ] {
        let charts =
            Charts::of(changed_skeleton(&format!("sed -i '{change}' Chart.yaml templates/*.yaml")).path());
        render("helm", &charts.ours, &[ON, ACLS, ALLOW]).shows(1, &[cause]);
        render("helm", &charts.ours, &[]).shows(0, &[]);
    }
}
