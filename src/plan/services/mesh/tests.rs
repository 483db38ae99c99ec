//! The controller's contract, rule by rule, from pods and Services as the API server sends them.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::settings::MeshSettings;
use super::view::MeshView;
use super::{DEFER_FOR, HEAD_START, Mesh};
use crate::model::consul::{CONTROLLER, Check, Health, Registrations, STAND_IN, Service};
use crate::model::kubernetes::{Change, Keyed, MESH_PREFIX, Pod, Pods, Watched};
use crate::model::{Action, Allow, Rules, Step};
use crate::plan::Policy;
use crate::plan::services::Sources;
use crate::plan::services::converge::Plan;
use crate::util::clock::{Moment, secs};

const IP: &str = "192.0.2.1";
const CHECK: &str = "shop/p-web/kubernetes-health-check";

struct Case {
    pod: Value,
    services: Vec<Value>,
    namespace_label: Option<&'static str>,
    on_agent: Registrations,
    policy: Policy,
    sources: Sources,
    now: Moment,
}

fn mark_as_managed_by(service: &mut Service, writer: &str) {
    service.marks = [&[("managed-by", writer.into())], &service.marks[..]].concat().into();
}

fn probe(port: Value) -> Value {
    json!({"httpGet": {"path": "/ok", "port": port}})
}

fn service(name: &str) -> Value {
    let ports = json!([{"port": 443, "targetPort": 8443}, {"port": 80, "targetPort": "http"}]);
    json!({"metadata": {"name": name}, "spec": {"selector": {"app": "web"}, "clusterIP": "198.18.0.1", "ports": ports}})
}

fn watched<T: Keyed + Clone + PartialEq + serde::de::DeserializeOwned>(all: Value) -> Watched<T> {
    let mut watched = Watched::default();
    watched.apply(Change::Listed(serde_json::from_value(all).unwrap()));
    watched.apply(Change::Watching);
    watched
}

impl Case {
    fn new(flags: &str, annotations: &[(&str, &str)]) -> Self {
        let settings = MeshSettings::from_flags(flags);
        let container = |liveness, readiness| {
            let ports =
                json!([{"name": "http", "containerPort": 8080}, {"name": "admin", "containerPort": 9090}]);
            json!([{"name": "app", "ports": ports, "livenessProbe": probe(liveness), "readinessProbe": probe(readiness),
                "startupProbe": {"tcpSocket": {"port": 1}}, "env": [{"name": "KEY", "value": "hunter2"}]}])
        };
        let original = json!({"spec": {"containers": container(json!("admin"), json!(8080))}}).to_string();
        let standard = [
            ("connect-inject-status", "injected"),
            ("connect-service-port", "http"),
            ("original-pod", &original),
        ];
        let annotations: BTreeMap<_, _> = standard
            .iter()
            .chain(annotations)
            .map(|(key, value)| (format!("{MESH_PREFIX}{key}"), value))
            .collect();
        let labels = json!({"app": "web", format!("{MESH_PREFIX}connect-inject-managed-by"): CONTROLLER});
        Self {
            pod: json!({
                "metadata": {"name": "p", "namespace": "shop", "uid": "u", "labels": labels, "annotations": annotations},
                "spec": {"containers": container(json!(20300), json!(20400))},
                "status": {"podIP": IP}}),
            services: vec![service("web")],
            namespace_label: None,
            on_agent: Registrations::default(),
            policy: Policy::default(),
            sources: Sources { mesh: Some(Mesh::new(settings)), ..Sources::default() },
            now: secs(100),
        }
    }

    fn view(&mut self) -> &mut MeshView {
        &mut self.sources.mesh.as_mut().unwrap().view
    }

    fn plan(&mut self) -> Plan {
        let pod: Pod = serde_json::from_value(self.pod.clone()).unwrap();
        assert!(!format!("{pod:?}").contains("hunter2"));
        let labelled = |value| json!({"metadata": {"name": "shop", "labels": {format!("{MESH_PREFIX}transparent-proxy"): value}}});
        self.view().namespaces = watched(self.namespace_label.iter().map(labelled).collect());
        self.sources.observed.services = [(pod.name.namespace.clone(), watched(json!(self.services)))].into();
        self.sources.plan(&Pods::listing([pod]), &self.on_agent, &self.policy, self.now)
    }

    fn bodies(&mut self) -> Vec<Value> {
        let body = |step: Step| match step.action {
            Action::FillIn { definition, .. } => definition.body(),
            other => panic!("{other:?}"),
        };
        self.plan().steps.into_iter().map(body).collect()
    }

    fn proxy(&mut self) -> Value {
        self.bodies()[1]["Proxy"].clone()
    }

    fn actions(&mut self) -> Vec<String> {
        self.plan()
            .steps
            .iter()
            .map(|step| format!("{} {}", step.action.name(), step.action.target()))
            .collect()
    }

    fn complaint(&mut self) -> String {
        let plan = self.plan();
        assert!(plan.steps.is_empty() && plan.is_complete);
        plan.findings.conditions.into_iter().map(|condition| condition.message).collect()
    }

    /// As the controller would have registered the pod at `address`.
    fn registered(address: &str, status: Health) -> Self {
        let mut case = Self::new("", &[]);
        for mut body in case.bodies() {
            (body["Service"], body["Address"]) = (body["Name"].clone(), json!(address));
            body["Meta"]["managed-by"] = json!(CONTROLLER);
            case.on_agent
                .services
                .insert(body["ID"].as_str().unwrap().into(), serde_json::from_value(body).unwrap());
        }
        case.on_agent.checks.insert(CHECK.into(), Check { status, ..Check::default() });
        let listener = Check { service_id: "p-web-sidecar-proxy".into(), ..Check::default() };
        case.on_agent.checks.insert("listener".into(), listener);
        case
    }

    fn set_ready(&mut self) {
        self.pod["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    }
}

#[test]
fn the_charts_defaults_give_a_transparent_proxy_with_exposed_probes() {
    let annotations = [
        ("service-tags", r"a, b\,c"),
        ("connect-service-tags", "a,$POD_NAME"),
        ("service-meta-pod", "$POD_NAME"),
        ("service-meta-", "x"),
    ];
    let meta = json!({"pod-name": "p", "k8s-service-name": "web", "k8s-namespace": "shop", "managed-by": STAND_IN, "pod": "p"});
    let (tags, tagged) =
        (json!(["a", "b,c", "a", "p"]), json!({"virtual": {"Address": "198.18.0.1", "Port": 80}}));
    let service = json!({
        "ID": "p-web", "Name": "web", "Address": IP, "Port": 8080, "Tags": tags, "Meta": meta, "TaggedAddresses": tagged,
        "Checks": [{"CheckID": CHECK, "Name": "Kubernetes Health Check", "TTL": "100000h", "Status": "critical",
            "SuccessBeforePassing": 1, "FailuresBeforeCritical": 1}]});
    let proxy = json!({
        "Kind": "connect-proxy", "ID": "p-web-sidecar-proxy", "Name": "web-sidecar-proxy", "Address": IP, "Port": 20000,
        "Tags": tags, "Meta": meta, "TaggedAddresses": tagged,
        "Proxy": {
            "DestinationServiceName": "web", "DestinationServiceID": "p-web", "Upstreams": [], "Mode": "transparent",
            "LocalServiceAddress": "127.0.0.1", "LocalServicePort": 8080,
            "Expose": {"Paths": [
                {"ListenerPort": 20300, "LocalPathPort": 9090, "Path": "/ok"},
                {"ListenerPort": 20400, "LocalPathPort": 8080, "Path": "/ok"}]}},
        "Checks": [
            {"Name": "Proxy Public Listener", "TCP": "192.0.2.1:20000", "Interval": "10s", "DeregisterCriticalServiceAfter": "10m"},
            {"Name": "Destination Alias", "AliasService": "p-web"}]});
    assert_eq!(Case::new("", &annotations).bodies(), [service, proxy]);
}

#[test]
fn transparent_proxy_is_the_pods_choice_then_the_namespaces_then_the_flags() {
    for (annotation, label, flag, expected) in [
        (None, None, "false", false),
        (None, Some("True"), "false", true),
        (None, Some("0"), "true", false),
        (Some("t"), Some("false"), "false", true),
    ] {
        let annotations = Vec::from_iter(annotation.map(|value| ("transparent-proxy", value)));
        let mut case = Case::new(&format!("--mesh-transparent-proxy {flag}"), &annotations);
        case.namespace_label = label;
        assert_eq!(case.proxy()["Mode"] == "transparent", expected, "{annotation:?} {label:?} {flag}");
    }
    let mut headless = Case::new("", &[]);
    headless.services[0]["spec"]["clusterIP"] = json!("None");
    assert!(headless.proxy()["Mode"].is_null() && headless.bodies()[0]["TaggedAddresses"].is_null());
    assert_eq!(headless.proxy()["Expose"]["Paths"][1]["ListenerPort"], 20400);
    let mut unexposed = Case::new("--mesh-overwrite-probes false", &[("original-pod", "")]);
    assert_eq!(unexposed.proxy()["Expose"]["Paths"], json!([]));
}

#[test]
fn ports_resolve_as_in_the_controller() {
    for (text, port, virtual_port) in
        [("0x1bb", 443, 443), ("admin", 9090, 0), ("grpc", 0, 0), ("-1", 0, 0), ("", 0, 0)]
    {
        let bodies = Case::new("", &[("connect-service-port", text)]).bodies();
        assert_eq!(
            (&bodies[0]["Port"], &bodies[0]["TaggedAddresses"]["virtual"]["Port"]),
            (&json!(port), &json!(virtual_port))
        );
        assert_eq!(bodies[1]["Proxy"]["LocalServiceAddress"].is_null(), port == 0);
    }
}

#[test]
fn a_multi_port_pod_has_a_proxy_for_each_service_and_upstreams_on_the_first() {
    let annotations = [
        ("connect-service", "web,admin"),
        ("connect-service-port", "http,admin"),
        ("connect-service-upstreams", "db:1234"),
        ("use-proxy-health-check", "true"),
    ];
    let mut case = Case::new("--mesh-transparent-proxy false", &annotations);
    case.services.push(service("admin"));
    let bodies = case.bodies();
    let seen: Vec<_> = bodies
        .iter()
        .map(|b| json!([b["ID"], b["Port"], b["Proxy"]["Upstreams"][0]["LocalBindPort"]]))
        .collect();
    assert_eq!(
        json!(seen),
        json!([
            ["p-admin", 9090, null],
            ["p-web", 8080, null],
            ["p-admin-sidecar-proxy", 20001, null],
            ["p-web-sidecar-proxy", 20000, 1234]
        ])
    );
    let check = &bodies[2]["Checks"][0];
    assert_eq!(
        json!([check["HTTP"], check["TLSSkipVerify"], check["TCP"]]),
        json!(["http://192.0.2.1:21001/ready", true, null])
    );
}

#[test]
fn upstreams_have_two_syntaxes() {
    let list = "a.b:1, c : admin : dc2,prepared_query: q :3,d.svc:4:ignored, e.svc.far.peer:5,f.svc.dc3.dc:6";
    let mut case = Case::new("", &[("connect-service-upstreams", list)]);
    let plan = case.plan();
    assert!(plan.steps.is_empty() && plan.findings.lookups.gateway_mode && !plan.is_complete);
    case.view().has_gateway_mode = Some(false);
    assert!(case.complaint().contains("mesh gateway mode"));
    case.view().has_gateway_mode = Some(true);
    assert_eq!(
        case.proxy()["Upstreams"],
        json!([
            {"DestinationType": "service", "DestinationName": "a.b", "LocalBindPort": 1},
            {"DestinationType": "service", "DestinationName": "c", "LocalBindPort": 9090, "Datacenter": "dc2"},
            {"DestinationType": "prepared_query", "DestinationName": "q", "LocalBindPort": 3},
            {"DestinationType": "service", "DestinationName": "d", "LocalBindPort": 4},
            {"DestinationType": "service", "DestinationName": "e", "LocalBindPort": 5, "DestinationPeer": "far"},
            {"DestinationType": "service", "DestinationName": "f", "LocalBindPort": 6, "Datacenter": "dc3"}])
    );
}

#[test]
fn metrics_follow_the_annotation_then_the_flag() {
    let address = |flags, annotations| {
        Case::new(flags, annotations).proxy()["Config"]["envoy_prometheus_bind_addr"].take()
    };
    assert_eq!(address("--mesh-metrics", &[("enable-metrics", "")]), "0.0.0.0:20200");
    assert_eq!(address("--mesh-metrics --mesh-metrics-port 2000", &[]), "0.0.0.0:2000");
    assert_eq!(address("--mesh-metrics", &[("enable-metrics", "false")]), Value::Null);
    assert_eq!(address("", &[("enable-metrics", "1"), ("prometheus-scrape-port", "admin")]), "0.0.0.0:9090");
}

#[test]
fn what_fails_or_panics_the_controller_is_an_invalid_pod() {
    for (key, value, cause) in [
        ("connect-service-port", "80,81", "has no port for \"web\""),
        ("connect-service-port", "70000", "over 65535"),
        ("connect-service-upstreams", "db", "\"db\" has no port"),
        ("connect-service-upstreams", "db:1,", "\"\" has no port"),
        ("connect-service-upstreams", "prepared_query:q", "has no port"),
        ("connect-service-upstreams", "db:grpc", "nor one of the pod's"),
        ("connect-service-upstreams", "db.svc.shop.ns:1", "is not NAME.svc"),
        ("enable-metrics", "yes", "neither true nor false"),
        ("prometheus-scrape-port", "80", "from 1024"),
        ("transparent-proxy", "", "neither true nor false"),
        ("original-pod", "{\"spec\": \"hunter2\"}", "unexpected JSON"),
        ("original-pod", "{\"spec\": {\"containers\": [{\"name\": \"app\"}]}}", "container \"app\""),
        ("consul-namespace", "shop", "Consul Enterprise"),
    ] {
        let complaint = Case::new("--mesh-metrics", &[(key, value)]).complaint();
        assert!(
            complaint.starts_with(&format!("pod shop/p: {MESH_PREFIX}{key}: ")) && complaint.contains(cause),
            "{complaint}"
        );
    }
    let mut case = Case::new("", &[]);
    case.services[0]["spec"]["ports"][0]["targetPort"] = json!("grpc");
    assert!(case.complaint().contains("Service web targets the port \"grpc\""));
    case.policy.allow = Allow::new(&[Rules::parse("shop=db").unwrap()]);
    assert!(case.complaint().contains("--allow"));
}

#[test]
fn only_the_controllers_pods_qualify() {
    let edited = |edit: fn(&mut Value, &mut Value)| {
        let mut case = Case::new("", &[]);
        edit(&mut case.pod, &mut case.services[0]);
        case
    };
    let cases = [
        Case::new("--mesh-deny-namespaces a,shop", &[]),
        Case::new("--mesh-allow-namespaces bank", &[]),
        Case::new("", &[("connect-inject-status", "")]),
        Case::new("", &[("kubernetes-service", "other")]),
        Case::new("", &[("connect-k8s-version", "v1.0.0")]),
        Case::new("", &[("consul-k8s-version", "unparsable")]),
        Case::new("", &[("gateway-kind", "mesh-gateway")]),
        edited(|pod, _| pod["metadata"]["namespace"] = json!("kube-system")),
        edited(|pod, _| pod["metadata"]["labels"] = json!({"app": "web"})),
        edited(|pod, _| pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z")),
        edited(|pod, _| pod["status"]["podIP"] = json!("")),
        edited(|pod, _| pod["status"]["phase"] = json!("Succeeded")),
        edited(|_, service| {
            service["metadata"]["labels"] = json!({format!("{MESH_PREFIX}service-ignore"): "true"})
        }),
        edited(|_, service| service["spec"]["selector"] = json!({})),
        edited(|_, service| service["spec"]["selector"]["tier"] = json!("front")),
        edited(|_, service| service["spec"]["clusterIP"] = json!("")),
        edited(|_, service| service["spec"]["ports"] = json!([{"port": 1, "targetPort": "grpc"}])),
    ];
    for (n, mut case) in cases.into_iter().enumerate() {
        assert_eq!(case.complaint(), "", "case {n}");
    }
    let named =
        [("kubernetes-service", "web"), ("connect-k8s-version", "v0.49.8"), ("connect-service", "shop")];
    assert_eq!(Case::new("--mesh-allow-namespaces shop", &named).bodies()[0]["ID"], "p-shop");
    let mut published = edited(|_, service| service["spec"]["publishNotReadyAddresses"] = json!(true));
    assert_eq!(published.bodies()[0]["Checks"][0]["Status"], "passing");
}

#[test]
fn a_legacy_pod_gets_only_the_check() {
    let mut case = Case::registered(IP, Health::Critical);
    case.pod["metadata"]["labels"] = json!({"app": "web"});
    case.on_agent.services.remove("p-web-sidecar-proxy");
    case.on_agent.checks.clear();
    assert_eq!(case.actions(), [format!("add-check {CHECK}")]);
}

#[test]
fn our_own_news_is_written_at_once_and_the_controllers_is_given_time() {
    let mut case = Case::registered(IP, Health::Critical);
    assert!(case.actions().is_empty());
    case.set_ready();
    assert_eq!(case.actions(), [format!("set-health {CHECK}")]);
    case.on_agent.checks.get_mut(CHECK).unwrap().status = Health::Passing;
    assert!(case.actions().is_empty());

    case.on_agent = Registrations::default();
    assert_eq!((case.actions().len(), case.plan().findings.next_look), (0, Some(case.now + DEFER_FOR)));
    case.now += DEFER_FOR;
    assert_eq!(case.actions().len(), 2);
}

#[test]
fn an_entry_is_dead_only_once_the_api_server_says_so() {
    let mut case = Case::registered(IP, Health::Passing);
    case.pod["metadata"]["name"] = json!("unrelated");
    case.services.clear();
    assert!(case.actions().is_empty());
    let (pod_to_check, now) = (case.plan().findings.lookups.pods_to_check.pop_first().unwrap(), case.now);
    case.view().dead.insert(pod_to_check, now);
    assert_eq!(case.actions(), [format!("set-health {CHECK}")]);
    case.now += HEAD_START;
    assert_eq!(case.actions()[1..], ["deregister p-web", "deregister p-web-sidecar-proxy"]);
}

#[test]
fn a_live_pod_that_has_left_its_service_is_the_controllers_to_remove() {
    let mut case = Case::registered(IP, Health::Passing);
    case.services.clear();
    case.set_ready();
    let plan = case.plan();
    assert!(plan.steps.is_empty() && plan.findings.lookups.pods_to_check.is_empty());
}

#[test]
fn our_own_entry_of_a_pod_that_has_left_its_service_is_ours_to_remove() {
    let mut case = Case::registered(IP, Health::Critical);
    case.on_agent.services.values_mut().for_each(|on_agent| mark_as_managed_by(on_agent, STAND_IN));
    assert_eq!(case.actions(), [""; 0]);
    case.services.clear();
    assert_eq!(case.actions(), ["deregister p-web", "deregister p-web-sidecar-proxy"]);
}

#[test]
fn a_registration_that_the_agent_broke_off_is_made_again() {
    let mut case = Case::registered(IP, Health::Critical);
    case.on_agent.checks.remove("listener");
    assert_eq!(case.actions(), ["register p-web-sidecar-proxy"]);

    let mut case = Case::registered(IP, Health::Critical);
    case.on_agent.checks.remove(CHECK);
    assert_eq!(case.actions(), [format!("add-check {CHECK}")]);
    mark_as_managed_by(case.on_agent.services.get_mut("p-web").unwrap(), STAND_IN);
    assert_eq!(case.actions(), ["register p-web"]);
}

#[test]
fn a_broken_registration_that_cannot_be_made_again_yet_stays_and_follows_its_pod() {
    let mut case = Case::registered(IP, Health::Critical);
    case.pod["metadata"]["annotations"][format!("{MESH_PREFIX}connect-service-upstreams")] =
        json!("db:1:dc2");
    case.on_agent.checks.clear();
    case.on_agent.services.values_mut().for_each(|service| mark_as_managed_by(service, STAND_IN));
    assert_eq!(case.actions(), [format!("add-check {CHECK}")]);
    case.view().has_gateway_mode = Some(true);
    assert_eq!(case.actions(), ["register p-web", "register p-web-sidecar-proxy"]);
}

#[test]
fn a_named_port_counts_only_with_its_protocol() {
    let mut case = Case::new("", &[]);
    case.services[0]["spec"]["ports"] = json!([{"port": 80, "targetPort": "http", "protocol": "UDP"}]);
    assert_eq!(case.actions(), [""; 0]);
    case.pod["spec"]["containers"][0]["ports"][0]["protocol"] = json!("UDP");
    assert_eq!(case.actions().len(), 2);
}

#[test]
fn a_pod_that_has_started_with_an_unusable_upstream_had_it_skipped() {
    let mut case = Case::new("", &[("connect-service-upstreams", "db:nope,cache:1234")]);
    assert!(case.complaint().contains("db:nope"));
    case.pod["status"]["phase"] = json!("Running");
    let cache = json!({"DestinationType": "service", "DestinationName": "cache", "LocalBindPort": 1234});
    assert_eq!(case.proxy()["Upstreams"], json!([cache]));
}

#[test]
fn the_controller_decides_the_health_that_depends_on_the_version_of_kubernetes() {
    let mut case = Case::registered(IP, Health::Passing);
    case.services[0]["metadata"]["annotations"] =
        json!({"service.alpha.kubernetes.io/tolerate-unready-endpoints": "true"});
    assert_eq!(case.actions(), [""; 0]);
}

#[test]
fn no_meta_makes_it_an_annotated_pods_entry() {
    let mut case = Case::registered(IP, Health::Critical);
    case.on_agent.services.values_mut().for_each(|on_agent| mark_as_managed_by(on_agent, "consul-tender"));
    assert_eq!(case.actions(), [""; 0]);
}

#[test]
fn an_id_that_is_another_writers_is_not_taken() {
    let mut case = Case::registered("192.0.2.2", Health::Passing);
    case.on_agent.services.values_mut().for_each(|service| service.marks = [].into());
    assert!(case.complaint().contains("the ID p-web is another's"));
}

proptest! {
    #[test]
    fn any_annotation_gives_both_entries_or_an_inert_complaint(
        key in "connect-service(|-port|-upstreams|-tags)|prometheus-scrape-port",
        value in "([,:. \\\\_\n]|svc|dc|prepared_query|0x?|80|web|\\PC){0,8}",
    ) {
        let mut case = Case::new("--mesh-metrics", &[(&key, &value)]);
        case.view().has_gateway_mode = Some(true);
        let plan = case.plan();
        prop_assert_eq!(plan.steps.len() + 2 * plan.findings.conditions.len(), 2);
        prop_assert!(plan.findings.conditions.iter().all(|condition| !condition.message.contains(char::is_control)));
    }
}
