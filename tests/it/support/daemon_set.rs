//! A client DaemonSet and its pods. The test plays the controller and the kubelets.

use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Agent, Namespace, OWN_POD, Treatment, json_merge};

const NAME: &str = "consul-client";

impl Namespace {
    fn daemon_sets(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/daemonsets", self.name)
    }

    /// Its template has the sidecar.
    pub fn client_daemon_set(&self) {
        let (labels, containers) =
            (json!({"component": "client"}), json!([{"name": "consul-tender", "image": "a"}]));
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        self.plane.must(Method::POST, &self.daemon_sets(), json!({"metadata": {"name": NAME}, "spec": spec}));
    }

    /// Makes the DaemonSet `client`, whose pods keep their registrations on `disk`. Returns their spec.
    pub fn own_daemon_set(&self, disk: &Path) -> Value {
        let pod = json!({"volumes": [{"name": "disk", "hostPath": {"path": disk}}],
            "containers": [{"name": "consul", "image": "consul:1"}, {"name": "consul-tender", "image": "tender:1"}]});
        let labels = json!({"component": "client"});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        self.plane.must(
            Method::POST,
            &self.daemon_sets(),
            json!({"metadata": {"name": "client"}, "spec": spec}),
        );
        pod
    }

    /// Replaces the sidecar's own pod by one of that DaemonSet.
    pub fn next_own_pod(&self, spec: &Value) {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "client", "uid": "1"});
        let metadata = json!({"ownerReferences": [owner], "labels": {"component": "client"}});
        self.delete(OWN_POD);
        self.run(OWN_POD, "192.0.2.250", json!({"metadata": metadata, "spec": spec}));
    }

    pub fn set_rollout(&self, desired: usize, updated: usize, available: usize) {
        let status = json!({"observedGeneration": 1, "desiredNumberScheduled": desired,
            "updatedNumberScheduled": updated, "numberAvailable": available});
        self.plane.must(
            Method::PATCH,
            &format!("{}/{NAME}/status", self.daemon_sets()),
            json!({"status": status}),
        );
    }

    /// A Ready pod of that DaemonSet, named `client-NODE`, with no sidecar unless `more` gives it one.
    pub fn stock_client_pod(&self, node: &str, more: Value) {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": NAME, "uid": "1"});
        let metadata = json!({"labels": {"component": "client"}, "ownerReferences": [owner]});
        let mut manifest = json!({"metadata": metadata, "spec": {"nodeName": node}});
        json_merge(&mut manifest, more);
        self.run(&format!("client-{node}"), "127.0.0.1", manifest);
    }

    pub fn server_pod(&self) {
        self.run("server-0", "127.0.0.1", json!({"metadata": {"labels": {"component": "server"}}}));
    }
}

impl Agent {
    /// For a relay in front of the API server: this agent answers in the pod that `server_pod` has made.
    pub fn as_server_pod(&self) -> impl Fn(&str) -> Treatment + Send + Sync + use<> {
        let address = self.address();
        move |request| match request
            .split_once("/pods/server-0:")
            .and_then(|(_, rest)| rest.split_once("/proxy/"))
        {
            Some((_, path)) => Treatment::PassToPod(format!("http://{address}/{path}")),
            None => Treatment::Pass,
        }
    }
}
