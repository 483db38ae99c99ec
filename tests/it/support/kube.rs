//! A real etcd and kube-apiserver with RBAC. There is no kubelet, so tests write pods' status themselves.

use std::process::Command;
use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::{Value, json};

use super::{PATIENCE, Process, Shared, Signal, Site, eventually, http, json_merge, secs, tool, within};

pub const ADMIN_TOKEN: &str = "admin-token";
pub const READINESS_GATE: &str = "consul-tender/registered";

/// One condition of a pod or a Node, or null.
pub fn condition_of(object: &Value, name: &str) -> Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|one| one["type"] == name).cloned().unwrap_or_default()
}

pub struct ControlPlane {
    api_server: Mutex<Process>,
    flags: &'static [&'static str],
    _etcd: Process,
    site: Site,
    client: reqwest::blocking::Client,
}

impl ControlPlane {
    /// Each test has namespaces and a node name of its own.
    pub fn shared() -> Arc<Self> {
        static SHARED: Shared<ControlPlane> = Shared::new();
        SHARED.get_or(Self::start)
    }

    pub fn start() -> Arc<Self> {
        Self::start_with(&[])
    }

    /// With more flags for the API server.
    pub fn start_with(flags: &'static [&str]) -> Arc<Self> {
        let site = Site::new();
        let (clients, peers) = (format!("http://{}:2379", site.ip(1)), format!("http://{}:2380", site.ip(1)));
        let mut etcd = Command::new(tool("etcd"));
        etcd.arg("--data-dir").arg(site.path("etcd"));
        etcd.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        let etcd = Process::start(&mut etcd, &site.path("etcd.log"));
        site.file("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let key = rcgen::KeyPair::generate().unwrap();
        site.file("accounts.key", key.serialize_pem() + &key.public_key_pem());
        let api_server = Mutex::new(Self::spawn_api_server(&site, flags));
        let client = http().timeout(PATIENCE).build().unwrap();
        let plane = Self { api_server, flags, _etcd: etcd, site, client };
        plane.await_ready();
        Arc::new(plane)
    }

    fn spawn_api_server(site: &Site, flags: &[&str]) -> Process {
        let mut command = Command::new(tool("kube-apiserver"));
        command.current_dir(site.path("")).args(flags).args([
            &format!("--etcd-servers=http://{}:2379", site.ip(1)),
            &format!("--bind-address={}", site.ip(1)),
            &format!("--advertise-address={}", site.ip(1)),
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=198.18.0.0/16",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        ]);
        Process::start(&mut command, &site.new_path("kube-apiserver"))
    }

    fn await_ready(&self) {
        within(secs(180), "the API server", || {
            assert!(self.api_server.lock().unwrap().is_running(), "the API server exited");
            self.call(Method::GET, "/readyz", &Value::Null).0 == 200
        });
    }

    pub fn kill_api_server(&self) {
        self.api_server.lock().unwrap().stop(Signal::SIGKILL);
    }

    pub fn restart_api_server(&self) {
        *self.api_server.lock().unwrap() = Self::spawn_api_server(&self.site, self.flags);
        self.await_ready();
    }

    pub fn url(&self) -> String {
        format!("https://{}:6443", self.site.ip(1))
    }

    /// The API server's self-made certificate, with its issuer.
    pub fn ca_file(&self) -> String {
        self.site.path("certs/apiserver.crt").display().to_string()
    }

    /// Writes a file in `site`, and returns its path. `server` may be a proxy's URL.
    pub fn kubeconfig(&self, site: &Site, server: &str, token: &str) -> String {
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": self.ca_file()}}],
            "users": [{"name": "test", "user": {"token": token}}]});
        site.file(&format!("kubeconfig-{:x}", fastrand::u32(..)), config.to_string())
    }

    pub fn call(&self, method: Method, path: &str, body: &Value) -> (u16, Value) {
        self.call_as(ADMIN_TOKEN, "merge-patch", method, path, body)
    }

    /// A patch is of this `kind`.
    pub fn call_as(&self, token: &str, kind: &str, method: Method, path: &str, body: &Value) -> (u16, Value) {
        let content_type = if method == Method::PATCH {
            format!("application/{kind}+json")
        } else {
            "application/json".into()
        };
        let request = self.client.request(method, self.url() + path).bearer_auth(token);
        let request =
            if body.is_null() { request } else { request.header("Content-Type", content_type).json(body) };
        request
            .send()
            .map_or((0, Value::Null), |reply| (reply.status().as_u16(), reply.json().unwrap_or_default()))
    }

    #[track_caller]
    pub fn must(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, reply) = self.call(method, path, &body);
        assert!((200..300).contains(&status), "{path}: {status} {reply}");
        reply
    }

    /// Changes an object, if it is there, and waits until the cache that serves lists and watches has that change.
    pub fn touch(&self, path: &str) {
        let change = json!({"metadata": {"annotations": {"consul-tender.test/touched": fastrand::u64(..).to_string()}}});
        let (200, changed) = self.call(Method::PATCH, path, &change) else { return };
        let at_least =
            format!("{path}?resourceVersion={}", changed["metadata"]["resourceVersion"].as_str().unwrap());
        eventually("the API server's cache", || self.call(Method::GET, &at_least, &Value::Null).0 != 504);
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn metrics(&self) -> String {
        self.client.get(self.url() + "/metrics").bearer_auth(ADMIN_TOKEN).send().unwrap().text().unwrap()
    }

    pub fn namespace(self: &Arc<Self>, name: &str, node: &str) -> Namespace {
        self.must(Method::POST, "/api/v1/namespaces", json!({"metadata": {"name": name}}));
        Namespace { plane: self.clone(), name: name.into(), node: node.into() }
    }
}

/// A namespace whose pods are all on one node.
pub struct Namespace {
    pub plane: Arc<ControlPlane>,
    pub name: String,
    pub node: String,
}

impl Namespace {
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.name)
    }

    /// A Ready pod that asks for one service. Returns that service's ID.
    pub fn serve(&self, pod: &str, service: &str, ip: &str) -> String {
        self.run(pod, ip, json!({"metadata": {"annotations": {"consul-tender/service": service}}}));
        self.id(pod, service)
    }

    pub fn id(&self, pod: &str, service: &str) -> String {
        format!("{}_{pod}_{service}", self.name)
    }

    /// A Ready pod, with `more` merged into its manifest. Returns its UID.
    pub fn run(&self, pod: &str, ip: &str, more: Value) -> String {
        let uid = self.create(pod, more);
        self.set_status(pod, ip, true);
        uid
    }

    /// A pod that started long ago. That is written first, so that no watcher sees its address without it.
    pub fn run_old(&self, pod: &str, ip: &str) -> String {
        let uid = self.create(pod, json!({}));
        self.patch_status(pod, json!({"startTime": "2020-01-01T00:00:00Z"}));
        self.set_status(pod, ip, true);
        uid
    }

    pub fn create(&self, pod: &str, more: Value) -> String {
        let container =
            json!({"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": 8080}]});
        let mut manifest =
            json!({"metadata": {"name": pod}, "spec": {"nodeName": self.node, "containers": [container]}});
        json_merge(&mut manifest, more);
        self.plane.must(Method::POST, &self.path("pods"), manifest)["metadata"]["uid"]
            .as_str()
            .unwrap()
            .into()
    }

    /// A pod with the label `app`, as consul-k8s's webhook leaves it. `more` has annotations without their prefix.
    pub fn inject(&self, pod: &str, app: &str, more: Value) {
        self.create(pod, Self::injected(app, more));
    }

    pub fn injected(app: &str, more: Value) -> Value {
        let containers = |probe_port: Value| {
            json!([{"name": "app", "image": "app", "ports": [{"name": "http", "containerPort": 8080}],
                "env": [{"name": "KEY", "value": "environment-secret"}],
                "readinessProbe": {"httpGet": {"path": "/ok", "port": probe_port}}}])
        };
        let original = json!({"spec": {"containers": containers(json!("http"))}}).to_string();
        let mut annotations = json!({"connect-inject-status": "injected", "connect-service-port": "http", "original-pod": original});
        json_merge(&mut annotations, more);
        let prefixed = annotations
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (format!("consul.hashicorp.com/{key}"), value.clone()));
        let labels = json!({"app": app, "consul.hashicorp.com/connect-inject-managed-by": "consul-k8s-endpoints-controller"});
        let metadata = json!({"labels": labels, "annotations": Value::from_iter(prefixed)});
        json!({"metadata": metadata, "spec": {"containers": containers(json!(20400))}})
    }

    /// A Service for the pods whose label `app` is its name, with `more` merged into its spec.
    pub fn expose(&self, name: &str, more: Value) {
        let mut spec = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": "http"}]});
        json_merge(&mut spec, more);
        self.plane.must(
            Method::POST,
            &self.path("services"),
            json!({"metadata": {"name": name}, "spec": spec}),
        );
    }

    pub fn set_status(&self, pod: &str, ip: &str, ready: bool) {
        let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
        self.patch_status(
            pod,
            json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions}),
        );
    }

    pub fn patch_status(&self, pod: &str, status: Value) {
        self.plane.must(Method::PATCH, &self.path(&format!("pods/{pod}/status")), json!({"status": status}));
    }

    /// A pod that lists our readiness gate, with `more` merged into its manifest.
    pub fn create_gated(&self, pod: &str, mut more: Value) {
        json_merge(&mut more, json!({"spec": {"readinessGates": [{"conditionType": READINESS_GATE}]}}));
        self.create(pod, more);
    }

    /// As the kubelet reports a pod whose gate is shut. Like the kubelet, it keeps other writers' conditions.
    pub fn set_containers_ready(&self, pod: &str, ip: &str, ready: bool) {
        let conditions = json!([{"type": "Ready", "status": "False"},
            {"type": "ContainersReady", "status": if ready { "True" } else { "False" }}]);
        let status = json!({"status": {"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions}});
        let path = self.path(&format!("pods/{pod}/status"));
        assert_eq!(
            self.plane.call_as(ADMIN_TOKEN, "strategic-merge-patch", Method::PATCH, &path, &status).0,
            200
        );
    }

    /// The condition of the pod's readiness gate, or null.
    pub fn gate(&self, pod: &str) -> Value {
        condition_of(
            &self.plane.must(Method::GET, &self.path(&format!("pods/{pod}")), Value::Null),
            READINESS_GATE,
        )
    }

    pub fn annotate(&self, pod: &str, annotations: Value) {
        self.plane.must(
            Method::PATCH,
            &self.path(&format!("pods/{pod}")),
            json!({"metadata": {"annotations": annotations}}),
        );
    }

    pub fn annotate_service(&self, name: &str, annotations: Value) -> Value {
        self.plane.must(
            Method::PATCH,
            &self.path(&format!("services/{name}")),
            json!({"metadata": {"annotations": annotations}}),
        )
    }

    /// With no kubelet to finish the job, the pod stays terminating.
    pub fn begin_deleting(&self, pod: &str) {
        self.plane.must(Method::DELETE, &self.path(&format!("pods/{pod}")), Value::Null);
    }

    pub fn delete(&self, pod: &str) {
        self.plane.must(Method::DELETE, &self.path(&format!("pods/{pod}?gracePeriodSeconds=0")), Value::Null);
    }

    /// Makes the service account `tender`, bound to a role of this namespace's name. Returns its token.
    pub fn service_account(&self) -> String {
        let (post, rbac) = (
            |path: &str, body| self.plane.must(Method::POST, path, body),
            "/apis/rbac.authorization.k8s.io/v1",
        );
        post(&self.path("serviceaccounts"), json!({"metadata": {"name": "tender"}}));
        post(&format!("{rbac}/clusterroles"), json!({"metadata": {"name": self.name}}));
        post(
            &format!("{rbac}/clusterrolebindings"),
            json!({
                "metadata": {"name": self.name},
                "roleRef": {"kind": "ClusterRole", "name": self.name},
                "subjects": [{"kind": "ServiceAccount", "name": "tender", "namespace": self.name}]}),
        );
        // A soak outlasts the usual hour.
        let week = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let request = post(&self.path("serviceaccounts/tender/token"), week);
        request["status"]["token"].as_str().unwrap().into()
    }

    pub fn grant(&self, rules: Value) {
        let role = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}", self.name);
        self.plane.must(Method::PATCH, &role, json!({"rules": rules}));
    }

    /// Adds `patch` on these resources to what has been granted.
    pub fn grant_patch(&self, resources: &[&str]) {
        let role = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}", self.name);
        let mut rules = self.plane.must(Method::GET, &role, Value::Null)["rules"].take();
        rules
            .as_array_mut()
            .unwrap()
            .push(json!({"apiGroups": [""], "resources": resources, "verbs": ["patch"]}));
        self.grant(rules);
    }

    pub fn grant_on_pods(&self, verbs: &[&str]) {
        self.grant(json!([{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]));
    }
}
