//! The chart through real `helm install`, `upgrade`, `rollback` and `uninstall`, on an API server with no nodes.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};

use super::{ACLS, ALLOW};
use crate::support::*;

/// A namespace for releases.
struct Place {
    helm: &'static str,
    name: String,
    plane: Arc<ControlPlane>,
    site: Site,
}

impl Place {
    fn new(helm: &'static str) -> Self {
        let (plane, name) = (ControlPlane::shared(), format!("helm-{:x}", fastrand::u32(..)));
        plane.namespace(&name, "");
        Self { helm, name, plane, site: Site::new() }
    }

    fn helm(&self, arguments: &[&str], values: &[&str]) -> Ran {
        let kubeconfig = self.plane.kubeconfig(&self.site, &self.plane.url(), ADMIN_TOKEN);
        let mut command = helm(self.helm);
        with_values(
            command.env("KUBECONFIG", kubeconfig).args(arguments).args(["-n", &self.name, "--no-hooks"]),
            values,
        )
    }

    fn upgrade(&self, release: &str, chart: &str, values: &[&str]) -> Ran {
        // HashiCorp's chart has cluster-wide objects, and the tests share the API server.
        let name = format!("--set=global.name={}", self.name);
        self.helm(&["upgrade", "--install", release, chart, &name], values)
    }

    /// `None` if it is gone, or going: no controller here finishes the deletion of a namespace.
    fn get(&self, path: &str) -> Option<Value> {
        let (status, object) = self.plane.call(Method::GET, path, &Value::Null);
        (status == 200 && object["metadata"]["deletionTimestamp"].is_null()).then_some(object)
    }

    fn journals(&self) -> String {
        format!("/api/v1/namespaces/{}-tender", self.name)
    }

    fn client_pod(&self) -> Value {
        let path = format!("/apis/apps/v1/namespaces/{0}/daemonsets/{0}-client", self.name);
        self.get(&path).unwrap()["spec"]["template"].take()
    }

    /// Replaces the one client pod with one that runs as the DaemonSet now says.
    fn run_client(&self) {
        let (pods, mut pod) = (
            Namespace { plane: self.plane.clone(), name: self.name.clone(), node: "a".into() },
            self.client_pod(),
        );
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": format!("{}-client", self.name), "uid": "1"});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        self.plane.call(Method::DELETE, &pods.path("pods/client?gracePeriodSeconds=0"), &Value::Null);
        pods.run("client", "192.0.2.1", pod);
    }

    /// The generation of the servers' StatefulSet, which any change to its spec raises.
    fn servers(&self) -> Value {
        let path = format!("/apis/apps/v1/namespaces/{0}/statefulsets/{0}-server", self.name);
        self.get(&path).unwrap()["metadata"]["generation"].take()
    }
}

#[test]
fn it_takes_over_a_release_and_gives_it_back() {
    let charts = Charts::shared();
    for helm in HELMS {
        let place = Place::new(helm);
        let theirs = [
            CLIENTS,
            "{server: {replicas: 5, resources: null}, client: {securityContext: {runAsGroup: null}}}",
        ];
        let upgrade = |more: &[&str]| place.upgrade("prod", &charts.ours, &[&theirs, more].concat());
        place.upgrade("prod", &charts.official, &theirs).shows(0, &[]);
        let (stock, servers) = (place.client_pod(), place.servers());

        for (change, what) in [
            ("fullnameOverride: other", "the name of the"),
            ("global: {image: 'consul:0'}", "the image tag of the"),
            ("server: {replicas: 3}", "the replicas of the StatefulSet"),
        ] {
            upgrade(&[ON, change]).shows(1, &[what, "--reuse-values"]);
        }
        place
            .helm(&["upgrade", "prod", &charts.ours, "--reuse-values", "--set=tender.enabled=true"], &[])
            .shows(0, &[&charts.version, "with the consul-tender"]);
        let tended = place.client_pod();
        assert_eq!(tended["spec"]["containers"][1]["image"], "tender:1");
        place.helm(&["rollback", "prod"], &[]).shows(0, &[]);
        assert_eq!(place.client_pod(), stock);

        upgrade(&[ON]).shows(0, &[]);
        assert_eq!(place.client_pod(), tended, "a values file gives another pod than --reuse-values");
        upgrade(&[]).shows(0, &["sidecar is off"]);
        assert_eq!(place.client_pod(), stock);
        for (revision, pod) in [("4", &tended), ("1", &stock)] {
            place.helm(&["rollback", "prod", revision], &[]).shows(0, &[]);
            assert_eq!(place.client_pod(), *pod);
            assert!(place.get(&place.journals()).is_some());
        }
        assert_eq!(place.servers(), servers);
    }
}

#[test]
fn a_new_package_brings_its_image_and_keeps_the_health_token() {
    let (charts, place) = (Charts::shared(), Place::new("helm"));
    place.upgrade("prod", &charts.ours, &[CLIENTS, ON, ALLOW, "tender: {authMethod: m}"]).shows(0, &[]);
    let secret = format!("/api/v1/namespaces/{0}/secrets/{0}-client-tender-health", place.name);
    let token = place.get(&secret).unwrap()["data"]["token"].take();
    assert!(token.is_string());

    let mut script = chart_script();
    script.args(["--image=tender:2", &charts.official, "--output"]).arg(place.site.path("next"));
    let next = Ran::of(&mut script).shows(0, &[]).out;
    place.helm(&["upgrade", "prod", next.trim(), "--reuse-values"], &[]).shows(0, &[]);
    assert_eq!(place.client_pod()["spec"]["containers"][1]["image"], "tender:2");
    assert_eq!(place.get(&secret).unwrap()["data"]["token"], token);
}

#[test]
fn reused_values_keep_the_nodes_disk_on_or_off() {
    let charts = Charts::shared();
    for helm in HELMS {
        let place = Place::new(helm);
        place.upgrade("prod", &charts.official, &[CLIENTS]).shows(0, &[]);
        for (setting, has_disk) in
            [("enabled=true", true), ("hostPath=", false), ("logLevel=debug", false), ("hostPath=/srv", true)]
        {
            let setting = format!("--set=tender.{setting}");
            place.helm(&["upgrade", "prod", &charts.ours, "--reuse-values", &setting], &[]).shows(0, &[]);
            assert_eq!(place.client_pod().to_string().contains("hostPath"), has_disk, "{helm} {setting}");
        }
    }
}

#[test]
fn a_loss_is_accepted_for_one_rollout_only() {
    let (charts, place) = (Charts::shared(), Place::new("helm"));
    let set =
        |value: &str| place.helm(&["upgrade", "prod", &charts.ours, "--reuse-values", "--set", value], &[]);
    let report = |updated: u8| {
        let path = format!("/apis/apps/v1/namespaces/{0}/daemonsets/{0}-client", place.name);
        let generation = place.get(&path).unwrap()["metadata"]["generation"].take();
        let status = json!({"observedGeneration": generation, "desiredNumberScheduled": 3, "updatedNumberScheduled": updated});
        place.plane.must(Method::PATCH, &format!("{path}/status"), json!({"status": status}));
    };
    place.upgrade("prod", &charts.ours, &[CLIENTS, ON]).shows(0, &[]);
    report(3);
    set("tender.acceptLoss=true").shows(0, &[]);
    // A rollout that has stopped may be mended.
    report(1);
    set("tender.logFormat=json").shows(0, &[]);
    report(3);
    set("tender.logFormat=text").shows(1, &["tender.acceptLoss is still true"]);
    // This replaces no pod.
    set("tender.agentService=true").shows(0, &[]);
    set("tender.logFormat=text,tender.acceptLoss=false").shows(0, &[]);
}

#[test]
fn journals_outlive_a_change_of_namespace_and_an_uninstall() {
    let charts = Charts::shared();
    for helm in HELMS {
        let place = Place::new(helm);
        place.upgrade("prod", &charts.ours, &[CLIENTS, ON]).shows(0, &[]);
        let moved = format!("tender: {{hostPath: '', journalNamespace: {}-moved}}", place.name);
        place
            .upgrade("prod", &charts.ours, &[CLIENTS, ON, &moved])
            .shows(0, &["WARNING: the journals are still in"]);
        place.helm(&["rollback", "prod"], &[]).shows(0, &[]);
        place.helm(&["uninstall", "prod"], &[]).shows(0, &[]);
        for namespace in [place.journals(), place.journals().replace("-tender", "-moved")] {
            assert!(place.get(&namespace).is_some(), "{helm} lost {namespace}");
        }
        for release in ["prod", "another"] {
            place.upgrade(release, &charts.ours, &[CLIENTS, ON]).shows(0, &[]);
            place.helm(&["uninstall", release], &[]).shows(0, &[]);
        }
    }
}

#[test]
fn the_journals_of_another_release_are_taken_only_if_it_would_keep_them() {
    let (charts, place) = (Charts::shared(), Place::new("helm"));
    // The overlay of version 0.1 had a release that made the namespace like this.
    let metadata = json!({
        "name": format!("{}-tender", place.name),
        "labels": {"app.kubernetes.io/name": "consul-tender"},
        "annotations": {"meta.helm.sh/release-name": "consul-tender", "meta.helm.sh/release-namespace": place.name}});
    place.plane.must(Method::POST, "/api/v1/namespaces", json!({"metadata": metadata}));
    place.upgrade("prod", &charts.ours, &[CLIENTS, ON]).shows(1, &["would delete the journals"]);

    let kept = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    place.plane.must(Method::PATCH, &place.journals(), kept);
    place.upgrade("prod", &charts.ours, &[CLIENTS, ON]).shows(0, &[]);
}

#[test]
fn a_namespace_that_holds_something_else_is_not_taken_for_the_journals() {
    let (charts, place, other) = (Charts::shared(), Place::new("helm"), Place::new("helm"));
    let upgrade =
        |place: &Place, more: &[&str]| place.upgrade("a", &charts.ours, &[&[CLIENTS, ON], more].concat());
    let theirs = format!("tender: {{journalNamespace: {}}}", other.name);
    upgrade(&place, &[&theirs]).shows(1, &["was not made for journals"]);
    upgrade(&place, &[&theirs, "tender: {createJournalNamespace: false}"]).shows(0, &[]);

    upgrade(&place, &[]).shows(0, &[]);
    let shared = format!("tender: {{journalNamespace: {}-tender}}", place.name);
    upgrade(&other, &[&shared]).shows(1, &["holds the journals of other clients"]);

    place.plane.must(Method::DELETE, &place.journals(), Value::Null);
    upgrade(&place, &[]).shows(1, &["is being deleted"]);
}

#[test]
fn the_notes_warn_of_what_may_surprise() {
    let (charts, place) = (Charts::shared(), Place::new("helm"));
    let notes = |more: &str| {
        let ran =
            place.helm(&["install", "--dry-run=client", "prod", &charts.ours], &[CLIENTS, ON, ALLOW, more]);
        ran.shows(0, &[]).out.rsplit("\nNOTES:").next().unwrap().to_owned()
    };
    assert!(!notes("client: {tolerations: '- {operator: Exists, effect: NoExecute}'}").contains("WARNING"));
    assert!(!notes(ACLS).contains("WARNING"));
    let unserved = notes("connectInject: {enabled: true, k8sAllowNamespaces: []}");
    assert_eq!(unserved.contains("leaves mesh pods"), charts.version.starts_with("0."));
    for (more, text) in [
        ("client: {tolerations: '- operator: Exists'}", "Karpenter"),
        ("client: {join: ['provider=aws']}", "tender.servers"),
        ("global: {tls: {enabled: 'false'}}", "global.tls.enabled is in quotes"),
        ("tender: {services: true}", "every Service that does not opt out"),
        ("{tender: {hostPath: /a}, client: {dataDirectoryHostPath: /b}}", "tender.hostPath is not used"),
        ("{tender: {hostPath: /a}, global: {openshift: {enabled: true}}}", "container_file_t"),
        ("tender: {authMethod: m}", "policy --grant=m "),
    ] {
        assert!(notes(more).contains(text), "{more}");
    }
}

#[test]
fn the_hook_is_there_only_while_stock_clients_run_and_the_role_outlasts_the_way_out() {
    let charts = Charts::shared();
    for helm in HELMS {
        let place = Place::new(helm);
        let name = format!("--set=global.name={}", place.name);
        let hooks = |more: &str| {
            let arguments = ["upgrade", "prod", &charts.ours, &name, "--dry-run=server", "--output=json"];
            let release = place.helm(&arguments, &[CLIENTS, ACLS, ON, ALLOW, more]).shows(0, &[]).json();
            let hooks = release["hooks"].as_array().cloned().unwrap_or_default();
            let mut all =
                Vec::from_iter(hooks.iter().flat_map(|hook| objects(hook["manifest"].as_str().unwrap())));
            all.retain(super::is_ours);
            all
        };
        place.upgrade("prod", &charts.official, &[CLIENTS, ACLS]).shows(0, &[]);
        assert_eq!(hooks("").len(), 0);
        place.run_client();
        assert_eq!(hooks("tender: {observe: true}").len(), 0);

        let all = hooks("tender: {acceptLoss: true}");
        let lasts =
            |object: &&Value| !object["metadata"]["annotations"].to_string().contains("hook-succeeded");
        assert_eq!(Vec::from_iter(all.iter().filter(lasts).map(|object| &object["kind"])), ["Namespace"]);
        let pod = &one(&all, "Job", "-attach")["spec"]["template"]["spec"];
        assert!(pod["initContainers"][0]["args"].to_string().contains("--own-auth-method"));
        assert_eq!(pod["containers"][0]["args"][3], "--accept-loss");

        // The API server takes the containers that `attach` makes of the hook's manifests.
        let manifests = place
            .site
            .file("manifests", one(&all, "ConfigMap", "-attach")["data"]["manifests"].as_str().unwrap());
        let kubeconfig = place.plane.kubeconfig(&place.site, &place.plane.url(), ADMIN_TOKEN);
        Ran::of(binary().env("KUBECONFIG", kubeconfig).args([
            "attach",
            "-n",
            &place.name,
            "-f",
            &manifests,
            "--timeout=1s",
        ]))
        .shows(1, &["the kubelet has not started the sidecar"]);
        let attached = place.get(&format!("/api/v1/namespaces/{}/pods/client", place.name)).unwrap()["spec"]
            ["ephemeralContainers"]
            .to_string();
        assert!(attached.contains("--allow=shop=*") && !attached.contains("registrations"), "{attached}");

        // No Job ends here, so Helm runs no hook, and the test leaves what the hook would.
        place.plane.must(Method::POST, "/api/v1/namespaces", one(&all, "Namespace", "-tender").clone());
        place.upgrade("prod", &charts.ours, &[CLIENTS, ACLS, ON, ALLOW]).shows(0, &[]);
        place.run_client();
        assert_eq!(hooks("").len(), 0);

        let role =
            format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{0}-client-tender-{0}", place.name);
        let (rules, way_out) = (
            place.get(&role).unwrap()["rules"].take(),
            [CLIENTS, ACLS, "client: {dataDirectoryHostPath: /kept}"],
        );
        place.upgrade("prod", &charts.ours, &way_out).shows(0, &[]);
        assert_eq!(place.get(&role).unwrap()["rules"], rules);
        let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
        assert!(place.get(&format!("{policies}/{0}-client-tender-{0}", place.name)).is_some());
        place.run_client();
        place.upgrade("prod", &charts.official, &way_out).shows(0, &[]);
        assert_eq!(place.get(&role), None);
    }
}
