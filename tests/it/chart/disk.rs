//! The folder on the node's disk that keeps the registrations, and what lets the pod use it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::is_ours;
use crate::support::*;

const NAME: &str = "tender-registrations";
const OPENSHIFT: &str = "global: {openshift: {enabled: true}}";

/// Null if the list has no such item.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

#[test]
fn each_release_has_a_folder_unless_the_values_say_otherwise() {
    let charts = Charts::shared();
    let ours = |path: &str| json!([path, "/consul/registrations", true]);
    for (values, expected) in [
        (&[][..], ours("/var/lib/consul-tender/ns/prod")),
        (&["tender: {hostPath: null, journal: false}"], ours("/var/lib/consul-tender/ns/prod")),
        (&["tender: {hostPath: ' /mnt/a..b//c d/ '}"], ours("/mnt/a..b/c d/ns/prod")),
        (&["tender: {hostPath: ''}"], json!([null, null, false])),
        (&["tender: {observe: true}"], json!([null, null, false])),
        (&["client: {dataDirectoryHostPath: /opt/consul}"], json!([null, "/consul/data", false])),
        (
            &["client: {securityContext: null}"],
            json!(["/var/lib/consul-tender/ns/prod", "/consul/registrations", false]),
        ),
        (&[OPENSHIFT], json!([null, null, false])),
        (&[OPENSHIFT, "tender: {hostPath: /srv}"], json!(["/srv/ns/prod", "/consul/registrations", false])),
    ] {
        let pod = &charts.client_pod(values)["spec"];
        let path = &named(&pod["volumes"], NAME)["hostPath"]["path"];
        let variable = |name: &str| &named(&pod["containers"][1]["env"], name)["value"];
        let directory = variable("TENDER_REGISTRATIONS_DIR");
        let has_init = named(&pod["initContainers"], NAME).is_object();
        assert_eq!(json!([path, directory, has_init]), expected, "{values:?}");
        assert_eq!(variable("TENDER_FOLLOW_PODS"), "true");
        let mount = path.as_str().map_or(Value::Null, |_| json!({"name": NAME, "mountPath": directory}));
        assert!([0, 1].iter().all(|n| *named(&pod["containers"][n]["volumeMounts"], NAME) == mount));
    }
}

#[test]
fn the_init_step_has_the_agents_image_the_sidecars_group_and_no_privilege() {
    let charts = Charts::shared();
    for (values, group) in [
        ("client: {resources: null}", 1000),
        ("client: {containerSecurityContext: {client: {runAsGroup: 1000660000}}}", 1000660000),
        ("client: {securityContext: {runAsGroup: 0}}", 0),
        ("client: {securityContext: {runAsGroup: null, fsGroup: 2000000}}", 2000000),
        ("client: {securityContext: {runAsGroup: null, fsGroup: null}}", 1000),
    ] {
        let pod = &charts.client_pod(&[values])["spec"];
        let (init, agent) = (named(&pod["initContainers"], NAME), &pod["containers"][0]);
        assert_eq!((&init["image"], &init["resources"]), (&agent["image"], &agent["resources"]));
        assert_eq!(pod["containers"][1]["securityContext"]["runAsGroup"], group);
        assert!(init["command"][2].as_str().unwrap().starts_with(&format!("chgrp {group} ")));
        let expected = json!({
            "runAsUser": 0, "runAsGroup": group, "runAsNonRoot": false, "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
        assert_eq!(init["securityContext"], expected);
    }
}

#[test]
fn the_init_step_opens_the_folder_to_its_group_and_never_fails() {
    let folder = TempDir::new().unwrap();
    let group = folder.path().metadata().unwrap().gid();
    let pod =
        Charts::shared().client_pod(&[&format!("client: {{securityContext: {{runAsGroup: {group}}}}}")]);
    let script = named(&pod["spec"]["initContainers"], NAME)["command"][2].as_str().unwrap();
    let path = folder.path().join("registrations");
    let run = || Ran::of(Command::new("sh").args(["-c", script]).arg(&path));
    run().shows(0, &["chgrp"]);
    fs::create_dir(&path).unwrap();
    run().shows(0, &[]);
    assert_eq!(path.metadata().unwrap().mode() & 0o7777, 0o1771);
}

#[test]
fn a_copy_of_hashicorps_policy_or_constraints_allows_the_path() {
    let charts = Charts::shared();
    let path = json!([{"pathPrefix": "/srv/ns/prod", "readOnly": false}]);
    for (values, kind, resource, at, key, value) in [
        (
            "global: {enablePodSecurityPolicies: true}",
            "PodSecurityPolicy",
            "podsecuritypolicies",
            "/spec",
            "allowedHostPaths",
            path,
        ),
        (
            OPENSHIFT,
            "SecurityContextConstraints",
            "securitycontextconstraints",
            "",
            "allowHostDirVolumePlugin",
            json!(true),
        ),
    ] {
        let all = charts.rendered(&[values, "tender: {hostPath: /srv}"]);
        let (ours, theirs): (Vec<_>, Vec<_>) = all.into_iter().partition(is_ours);
        let (mut copy, mut expected) = (one(&ours, kind, ""), one(&theirs, kind, "-client"));
        let volumes = copy.pointer_mut(at).unwrap()["volumes"].as_array_mut().unwrap();
        volumes.remove(volumes.iter().position(|volume| volume == "hostPath").unwrap());
        expected.pointer_mut(at).unwrap()[key] = value;
        expected["metadata"] = copy["metadata"].clone();
        assert_eq!(copy, expected);

        let (role, binding) = (one(&ours, "Role", "-host-path"), one(&ours, "RoleBinding", "-host-path"));
        let group = copy["apiVersion"].as_str().unwrap().split('/').next();
        let names = [&copy["metadata"]["name"]];
        let rule =
            json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": ["use"]});
        assert_eq!(role["rules"], json!([rule]));
        assert_eq!(binding["roleRef"]["name"], role["metadata"]["name"]);
        assert_eq!(binding["subjects"][0]["name"], "prod-consul-client");

        let without = charts.rendered(&[values, "tender: {hostPath: ''}"]);
        assert!(!without.iter().any(|object| is_ours(object) && object["kind"] == kind));
    }
}
