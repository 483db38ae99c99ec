//! From pods and Services as the API server sends them. `tests/sync` compares the rules with the real catalog sync.

use std::sync::Arc;

use clap::{Args, FromArgMatches};
use serde_json::{Value, json};

use super::settings::ServiceSettings;
use crate::model::consul::{Health, Registration, Registrations};
use crate::model::kubernetes::{Access, Change, KubeError, Pods, Watched};
use crate::model::{Action, Allow, Features, Label, Rules, Step};
use crate::plan::services::Sources;
use crate::plan::services::converge::Plan;
use crate::plan::services::inputs::Observed;
use crate::plan::services::journaled::view::JournalView;
use crate::plan::{Hide, Policy};
use crate::util::clock::Moment;

/// The start of `printf web-shop-192.0.2.1 | sha1sum`.
const ID: &str = "web-shop-0e597a67059e";

struct Case {
    pods: Vec<Value>,
    services: Vec<Value>,
    /// What has become of the watch of Services.
    failure: Option<u16>,
    on_agent: Registrations,
    policy: Policy,
    sources: Sources,
}

fn pod(name: &str, ip: &str) -> Value {
    let ports = json!([{"name": "http", "containerPort": 8080, "hostPort": 18080}, {"name": "admin", "containerPort": 9090}]);
    json!({
        "metadata": {"name": name, "namespace": "shop", "uid": name, "labels": {"app": "web", "example.com/version": "2"}},
        "spec": {"containers": [{"ports": ports}]},
        "status": {"podIP": ip, "hostIP": "198.51.100.1", "conditions": [{"type": "Ready", "status": "True"}]}})
}

fn service(name: &str) -> Value {
    let ports = json!([
        {"name": "web", "port": 80, "targetPort": "http", "nodePort": 30080},
        {"name": "ops", "port": 90, "targetPort": "admin", "nodePort": 30090}]);
    json!({
        "metadata": {"name": name, "annotations": {"consul.hashicorp.com/service-sync": "true"}},
        "spec": {"selector": {"app": "web"}, "clusterIP": "198.18.0.1", "ports": ports}})
}

fn settings(flags: &str) -> ServiceSettings {
    let command =
        Features::augment_args(ServiceSettings::augment_args(clap::Command::new("").no_binary_name(true)));
    let matches = command.get_matches_from(flags.split_whitespace());
    ServiceSettings::from_arg_matches(&matches).unwrap().with(&Features::from_arg_matches(&matches).unwrap())
}

impl Case {
    fn new(flags: &str) -> Self {
        let addresses = json!([{"type": "InternalIP", "address": "198.51.100.1"}]);
        let labels = json!({"topology.kubernetes.io/zone": "a"});
        let node = serde_json::from_value(
            json!({"metadata": {"labels": labels}, "status": {"addresses": addresses}}),
        );
        Self {
            pods: vec![pod("p", "192.0.2.1")],
            services: vec![service("web")],
            failure: None,
            on_agent: Registrations::default(),
            policy: Policy { node_name: "node-1".into(), ..Policy::default() },
            sources: Sources {
                observed: Observed {
                    endpoints: Some(settings(flags)),
                    node: Some(Arc::new(node.unwrap())),
                    ..Observed::default()
                },
                mesh: None,
            },
        }
    }

    /// Of the first Service. A key without a `/` is catalog sync's.
    fn annotate(mut self, key: &str, value: impl Into<Value>) -> Self {
        let key = if key.contains('/') { key.into() } else { format!("consul.hashicorp.com/service-{key}") };
        let annotations = self.services[0]["metadata"]["annotations"].as_object_mut().unwrap();
        annotations.insert(key, value.into());
        annotations.retain(|_, value| !value.is_null());
        self
    }

    fn set_ready(&mut self, ready: bool) {
        self.pods[0]["status"]["conditions"][0]["status"] = if ready { "True" } else { "False" }.into();
    }

    fn plan(&mut self) -> Plan {
        let mut watched = Watched::default();
        watched.apply(Change::Listed(serde_json::from_value(json!(self.services)).unwrap()));
        let failed = |code| {
            Change::Failed(KubeError::answered(Access { verb: "watch", resource: "services" }, code, ""))
        };
        watched.apply(self.failure.map_or(Change::Watching, failed));
        self.sources.observed.services = [("shop".into(), watched)].into();
        self.plan_as_seen()
    }

    fn plan_as_seen(&mut self) -> Plan {
        let pods = Pods::listing(self.pods.iter().map(|pod| serde_json::from_value(pod.clone()).unwrap()));
        self.sources.plan(&pods, &self.on_agent, &self.policy, Moment::ZERO)
    }

    /// Applies plans until one is empty, and returns their actions.
    fn settle(&mut self) -> Vec<&'static str> {
        let mut taken = Vec::new();
        while let steps @ [_, ..] = &self.plan().steps[..] {
            steps.iter().for_each(|step| self.on_agent.simulate(&step.action));
            taken.extend(steps.iter().map(|step| step.action.name()));
            assert!(taken.len() < 50, "{taken:?}");
        }
        taken
    }

    fn registration(&mut self) -> Registration {
        let plan = self.plan();
        let Some(Action::Register(registration)) = plan.steps.first().map(|step| &step.action) else {
            panic!("{plan:?}")
        };
        Registration::clone(registration)
    }

    fn health(&self) -> Health {
        self.on_agent.checks[&format!("service:{ID}")].status
    }
}

#[test]
fn an_instance_is_syncs_with_our_marks_and_ports() {
    let mut case = Case::new("").annotate("tags", r"a, b\,c").annotate("meta-managed-by", "helm");
    let Registration { id, name, address, port, tags, meta, .. } = case.registration();
    assert_eq!(
        json!([id, name, address, port, tags]),
        json!([ID, "web-shop", "192.0.2.1", 8080, ["k8s", "a", "b,c"]])
    );
    let expected = json!({
        "external-source": "kubernetes", "external-k8s-ns": "shop", "port-web": "80", "port-ops": "90",
        "tender-port-web": "8080", "tender-port-ops": "9090",
        "external-k8s-ref-kind": "Pod", "external-k8s-ref-name": "p", "external-k8s-node-name": "node-1",
        "managed-by": "helm", "tender-service": "web", "tender-pod": "shop/p/p"});
    assert_eq!(json!(meta), expected);
    assert_eq!(case.settle(), ["register"]);
}

#[test]
fn the_port_is_the_pods_or_else_the_nodes() {
    for (annotation, of_pod, of_node) in
        [("", 8080, 30080), (" OPS\n", 9090, 30090), ("0x50", 80, 80), ("0", 8080, 30080)]
    {
        let mut case = Case::new("").annotate("port", annotation);
        assert_eq!(case.registration().port, of_pod);
        case.services[0]["spec"]["type"] = "NodePort".into();
        let Registration { id, address, port, .. } = case.registration();
        assert_eq!((&*id, &*address, port), (ID, "198.51.100.1", of_node));
    }
}

#[test]
fn a_service_that_is_not_ours_is_left_out_with_the_reason() {
    let with_spec = |flags, key: &str, value: Value| {
        let mut case = Case::new(flags);
        case.services[0]["spec"][key] = value;
        case
    };
    let mut in_mesh = Case::new("");
    in_mesh.pods[0]["metadata"]["annotations"] =
        json!({"consul.hashicorp.com/connect-inject-status": "injected"});
    let mut not_allowed = Case::new("--services-default").annotate("sync", Value::Null);
    not_allowed.policy.allow = Allow::new(&[Rules::parse("shop=db").unwrap()]);
    for (mut case, why) in [
        (Case::new("").annotate("sync", Value::Null), "lacks the annotation"),
        (Case::new("--services-default").annotate("sync", " No\n"), "set to false"),
        (Case::new("--services-cluster-ip=false"), "--services-cluster-ip"),
        (with_spec("", "type", json!("LoadBalancer")), "--services-load-balancer"),
        (with_spec("", "externalIPs", json!(["203.0.113.1"])), "external IPs"),
        (with_spec("", "ipFamilies", json!(["IPv6"])), "no IP address"),
        (with_spec("--services-node-port=ExternalOnly", "type", json!("NodePort")), "lacks the address"),
        (in_mesh, "mesh"),
        (not_allowed, "--allow"),
    ] {
        let plan = case.plan();
        assert!(plan.steps.is_empty() && plan.findings.conditions.is_empty() && plan.is_complete, "{plan:?}");
        assert!(plan.findings.left_out[0].why.contains(why), "{plan:?}");
    }
}

#[test]
fn an_unusable_annotation_is_named_and_changes_nothing_but_health() {
    for (key, value, cause) in [
        ("port", "grpc", "no port named \"grpc\" (it has [web, ops])"),
        ("port", "70000", "not from 1 to 65535"),
        ("name", " ", "letters, digits"),
        ("name", "consul", "belongs to the Consul servers"),
        ("sync", "maybe", "neither true nor false"),
        ("consul-tender/all-ports", "http", "neither true nor false"),
        ("meta-a.b", "v", "only letters"),
        ("meta-tender-pod", "v", "set by consul-tender"),
        ("meta-k8s-namespace", "bank", "a pod's proxy"),
        ("consul-tender/tags", "a", "is not one of"),
        ("consul-tender/check", "http://example.com/", "with no host"),
        ("consul-tender/check", "tcp:grpc", "the pod has no port named"),
    ] {
        let mut case = Case::new("");
        case.settle();
        let mut case = case.annotate(key, value);
        case.services.push(service("other"));
        assert_eq!(case.settle(), ["register"], "{key}");
        let message = case.plan().findings.conditions.remove(0).message;
        assert!(
            message.starts_with("Service shop/web: ") && message.contains(key) && message.contains(cause),
            "{message}"
        );
        case.services.pop();
        case.set_ready(false);
        case.settle();
        assert_eq!((case.on_agent.services.len(), case.health()), (1, Health::Critical));
    }
}

#[test]
fn only_a_current_list_of_services_deletes() {
    let mut case = Case::new("");
    case.settle();
    case.services.clear();
    for code in [500, 403] {
        case.failure = Some(code);
        let plan = case.plan();
        assert!(
            plan.steps.is_empty()
                && !plan.is_complete
                && plan.findings.views.lacks_permission() == (code == 403)
        );
    }
    case.sources.observed.services.clear();
    assert_eq!(case.plan_as_seen().steps, []);
    case.set_ready(false);
    assert_eq!(case.settle(), ["set-health"]);
    case.failure = None;
    assert_eq!(case.settle(), ["deregister"]);
}

#[test]
fn an_unready_pod_keeps_syncs_tag_or_is_not_listed() {
    let mut case = Case::new("");
    case.settle();
    case.set_ready(false);
    assert_eq!(case.settle(), ["set-health"]);
    assert_eq!((case.health(), case.on_agent.services[ID].has_first_tag("k8s")), (Health::Critical, true));
    case.services[0]["spec"]["publishNotReadyAddresses"] = true.into();
    assert_eq!((case.settle(), case.health()), (vec!["register", "set-health"], Health::Passing));
    case.services[0]["spec"]["publishNotReadyAddresses"] = false.into();
    case.policy.following.hide = Hide::Deregister;
    assert_eq!(case.settle(), ["deregister"]);
}

#[test]
fn what_always_passes_does_so_while_its_service_cannot_be_read() {
    let mut case = Case::new("");
    case.services[0]["spec"]["publishNotReadyAddresses"] = true.into();
    case.policy.following.hide = Hide::Deregister;
    case.set_ready(false);
    case.settle();
    (case.services, case.failure) = (Vec::new(), Some(403));
    assert_eq!((case.settle(), case.health()), (vec![], Health::Passing));
}

#[test]
fn past_a_limit_one_service_is_refused() {
    let huge = || Case::new("--services-default").annotate("meta-a", "x".repeat(250_000));
    let mut many = Case::new("");
    many.services = (10..43).map(|n| service(&format!("web-{n}"))).collect();
    for (mut case, registered, cause) in [
        (huge(), 0, "more than 8192 bytes"),
        (Case::new("").annotate("meta-a", "$POD_NAME".repeat(56)), 0, "with the labels and $POD_NAME"),
        (many, 32, "has 32 Services already"),
    ] {
        case.pods[0]["metadata"]["name"] = "a-long-name".into();
        assert_eq!(case.settle().len(), registered);
        assert!(case.plan().findings.conditions[0].message.contains(cause), "{cause}");
        assert!(format!("{:?}", case.sources.observed.services).len() < 100_000);
    }
    assert_eq!(huge().annotate("sync", "false").plan().findings.conditions, []);
}

#[test]
fn of_two_pods_with_one_address_the_one_that_serves_has_the_id() {
    let mut case = Case::new("");
    case.settle();
    case.pods[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    case.pods.push(pod("q", "192.0.2.1"));
    assert_eq!(case.settle(), ["register"]);
    case.pods.remove(0);
    assert_eq!((case.settle(), case.on_agent.services[ID].mark("tender-pod")), (vec![], "shop/q/q"));
}

#[test]
fn a_second_claim_to_a_name_at_one_ip_is_refused_unless_it_is_the_same() {
    for (key, value, is_refused) in [("port", "ops", true), ("tags", "a", true), ("port", "web", false)] {
        let mut case = Case::new("");
        case.settle();
        // Its name sorts first, and it must not take the ID from the Service that has it.
        case.services.insert(0, service("a"));
        let mut case = case.annotate("name", "web-shop").annotate(key, value);
        assert_eq!(case.settle(), [""; 0], "{key}");
        let messages = Vec::from_iter(case.plan().findings.conditions.into_iter().map(|one| one.message));
        assert_eq!(messages.concat().starts_with("Service shop/a: "), is_refused, "{messages:?}");
    }
}

#[test]
fn each_port_can_have_a_name_of_its_own() {
    let listed = |mut case: Case| {
        let of = |step: &Step| match &step.action {
            Action::Register(of) => format!("{} {} {}", of.name, of.port, json!(of.checks[1])["TCP"]),
            other => panic!("{other:?}"),
        };
        let mut all = Vec::from_iter(case.plan().steps.iter().map(of));
        all.sort();
        all.join(", ").replace("192.0.2.1", "")
    };
    let case =
        || Case::new("").annotate("consul-tender/all-ports", " Yes").annotate("consul-tender/check", "tcp");
    assert_eq!(
        listed(case()),
        r#"web-shop 8080 ":8080", web-shop-ops 9090 ":8080", web-shop-web 8080 ":8080""#
    );
    let mut narrow = case();
    narrow.policy.allow = Allow::new(&[Rules::parse("shop=web-shop-ops").unwrap()]);
    assert_eq!(listed(narrow), r#"web-shop-ops 9090 ":8080""#);

    let with_ports = |mut case: Case, count| {
        let port = |n| json!({"name": format!("p{n}"), "port": n, "targetPort": n});
        case.services[0]["spec"]["ports"] = Value::from_iter((1..=count).map(port));
        case
    };
    assert_eq!(with_ports(case(), 31).settle().len(), 32);
    assert!(with_ports(case(), 32).plan().findings.conditions[0].message.contains("at most 31 ports"));
    // The meta of the ports is left out where it would not fit, and costs no instance.
    assert_eq!(with_ports(Case::new(""), 50).registration().meta.len(), 64);
}

#[test]
fn facts_about_the_pod_reach_both_kinds_of_entry() {
    let mut case = Case::new("").annotate("tags", "pod=$POD_NAME").annotate("consul-tender/address", "node");
    case.pods[0]["metadata"]["annotations"] = json!({"consul-tender/service": "own", "consul-tender/tags": "k8s,pod=$POD_NAME", "consul-tender/address": "Node"});
    case.policy.pod_labels =
        ["example.com/version", "absent"].map(|label| Label::parse(label).unwrap()).into();
    case.policy.node_labels = vec![Label::parse("az=topology.kubernetes.io/zone").unwrap()];
    let facts = |step: &Step| match &step.action {
        Action::Register(of) => json!([of.address, of.port, of.tags, of.meta["version"], of.meta["az"]]),
        other => panic!("{other:?}"),
    };
    let expected = json!(["198.51.100.1", 18080, ["k8s", "pod=p"], "2", "a"]);
    assert_eq!(Vec::from_iter(case.plan().steps.iter().map(facts)), [expected.clone(), expected]);
    case.settle();

    case.sources.observed.node = None;
    let plan = case.plan();
    assert!(plan.steps.is_empty() && !plan.is_complete, "an unread Node is not one without labels");
    let mut case = Case::new("").annotate("consul-tender/address", "node").annotate("port", "ops");
    assert!(case.plan().findings.conditions[0].message.contains("port 9090 has no hostPort"));
}

#[test]
fn a_check_is_of_the_pods_own_address_and_follows_its_annotation() {
    let mut case = Case::new("").annotate("consul-tender/check", "/ok");
    case.services[0]["spec"]["type"] = "NodePort".into();
    let check = json!(case.registration().checks[1]);
    assert_eq!(json!([check["HTTP"], check["Interval"]]), json!(["http://192.0.2.1:8080/ok", "5000ms"]));
    case.settle();
    let mut case = case.annotate("consul-tender/check", "tcp:admin");
    assert_eq!(json!(case.registration().checks[1])["TCP"], "192.0.2.1:9090");
    assert_eq!(case.settle(), ["register", "drop-check"]);
    assert_eq!(case.annotate("consul-tender/check", Value::Null).settle(), ["drop-check"]);
}

#[test]
fn the_brake_sees_what_our_settings_drop_and_not_what_a_tenant_does() {
    let mut before = Case::new("--services-default").annotate("sync", Value::Null);
    before.settle();
    let served = before.plan().findings.served_notes;
    let drops = |flags: Option<&str>, change: fn(Case) -> Case| {
        let mut case = change(Case::new("").annotate("sync", Value::Null));
        case.sources.observed.endpoints = flags.map(settings);
        case.sources.observed.journal =
            Some(JournalView { served: served.clone(), ..JournalView::default() }.into());
        case.plan().findings.dropped.iter().any(|dropped| dropped.name == "shop/web-shop")
    };
    let renamed = Some("--services-default --services-prefix=a");
    for flags in [None, Some(""), renamed, Some("--services-default --services-deny-namespaces=shop")] {
        assert!(drops(flags, |case| case), "{flags:?}");
        assert!(!drops(flags, |case| Case { pods: Vec::new(), ..case }), "{flags:?}");
    }
    assert!(!drops(Some(""), |case| case.annotate("sync", "true")));
    assert!(!drops(renamed, |case| Case { services: Vec::new(), ..case }));
    assert!(!drops(renamed, |case| case.annotate("sync", "false")));
    assert!(!drops(Some("--services-default"), |case| case.annotate("name", "other")));
}
