//! The little of a pod that we need. The rest, its environment included, is never decoded.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::condition::{KubeCondition, READINESS_GATE};
use super::injected::{Container, Injected, Pairs, Protocol};
use crate::util::text::cut;

const KEPT_ANNOTATIONS: &[&str] = &["consul-tender"];
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const SMALL_POD: usize = 3 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Pod {
    pub name: PodName,
    pub uid: String,
    /// The hash of a static pod. The API server has only its mirror pod, which the kubelet may make again
    /// under a new UID while the containers run on.
    pub static_hash: Option<Box<str>>,
    pub labels: Pairs,
    /// Only those that we read, sorted by key.
    pub annotations: Vec<(String, String)>,
    pub injected: Option<Box<Injected>>,
    /// Declared ports with their names, in the containers' order.
    pub ports: Vec<(String, u16)>,
    /// The names of those that are not TCP.
    pub other_protocols: Vec<(String, Protocol)>,
    pub ip: Option<String>,
    /// The other family's, on a dual-stack cluster.
    pub second_ip: Option<String>,
    /// Only if it sets `hostname` or `subdomain`. With the latter: `HOST.SUBDOMAIN.NAMESPACE.svc`.
    pub host_name: Option<String>,
    pub host_network: bool,
    /// The node's ports that lead to it, each with its own port there.
    pub host_ports: Vec<(u16, u16)>,
    /// The node's IPs and name, if it has any of those ports.
    pub node_addresses: Vec<String>,
    /// In whole seconds, and by this node's clock once the kubelet has reported it.
    pub started: Timestamp,
    /// Its init containers are done.
    pub running: bool,
    /// Ready, or kept from that by our readiness gate alone. No source may wait for what the gate holds back.
    pub ready: bool,
    /// Set while it lists our readiness gate, and that is not open.
    pub shut_gate: Option<Box<ShutGate>>,
    pub terminating: bool,
    /// Succeeded or Failed: its address may already be another pod's.
    pub finished: bool,
    /// What its labels, annotations and ports take in memory. 0 for a small pod, which always has room.
    pub bytes: usize,
    /// Its labels, annotations and ports have been dropped, because it has finished or memory was short.
    pub is_stripped: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShutGate {
    /// The pod's `resourceVersion`, so that a write from an old view cannot shut a gate that has opened.
    pub version: String,
    pub condition: Option<KubeCondition>,
}

impl Pod {
    /// With no more than tells whether it lives, and where.
    pub fn stripped(self) -> Self {
        let (labels, annotations, injected, ports, other_protocols, bytes) = Default::default();
        Self { labels, annotations, injected, ports, other_protocols, bytes, is_stripped: true, ..self }
    }

    fn weighed(mut self) -> Self {
        self.annotations.shrink_to_fit();
        self.ports.shrink_to_fit();
        let annotations: usize =
            self.annotations.iter().map(|(key, value)| key.len() + value.len() + 64).sum();
        let of_mesh = self.injected.as_deref().map_or(0, Injected::bytes);
        let bytes = self.labels.bytes() + annotations + of_mesh + 100 * self.ports.len();
        Self { bytes: if bytes > SMALL_POD { bytes } else { 0 }, ..self }
    }

    pub fn serves(&self) -> bool {
        self.ready && !self.terminating && !self.finished
    }

    /// What a Service's named target port means for it, as the Endpoints controller of Kubernetes has it.
    pub fn named_port(&self, name: &str, protocol: Protocol) -> Option<u16> {
        let own =
            self.other_protocols.iter().find(|(port, _)| port == name).map_or(Protocol::Tcp, |(_, own)| *own);
        self.ports.iter().find(|(declared, _)| declared == name && own == protocol).map(|(_, number)| *number)
    }

    /// The node's port that leads to this port of the pod.
    pub fn host_port(&self, port: u16) -> Option<u16> {
        self.host_ports.iter().find(|(_, inside)| *inside == port).map(|(on_node, _)| *on_node)
    }

    /// Whether `address` is one of its own IPs, one of its DNS names, or its host name.
    pub fn answers_to(&self, address: &str) -> bool {
        let extends = |long: &str, short| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
        // As in IP.NAMESPACE.pod.DOMAIN and IP.SERVICE.NAMESPACE.svc.DOMAIN.
        let is_dashed = |ip: &str| {
            let mut labels = address.split('.');
            labels.next().is_some_and(|first| first.len() == ip.len() && first == ip.replace(['.', ':'], "-"))
                && labels.take(2).any(|label| label == self.name.namespace)
        };
        let is_ip =
            [&self.ip, &self.second_ip].into_iter().flatten().any(|ip| ip == address || is_dashed(ip));
        let is_name = match &self.host_name {
            Some(host) => {
                host == address || extends(host, address) || host.ends_with(".svc") && extends(address, host)
            }
            None => self.is_named(address),
        };
        !self.host_network && (is_ip || is_name)
    }

    /// Whether `host` is its name, also as the kubelet cuts that to make a host name.
    pub fn is_named(&self, host: &str) -> bool {
        let name = &self.name.name;
        name == host || name.get(..63).is_some_and(|cut| cut.trim_end_matches(['-', '.']) == host)
    }

    /// Whether `port` of the node leads to it, and `address` is empty or the node's.
    pub fn answers_on_node(&self, address: &str, port: u16) -> bool {
        self.host_ports.iter().any(|(on_node, _)| *on_node == port)
            && (address.is_empty() || self.node_addresses.iter().any(|own| own == address))
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    labels: Pairs,
    annotations: Option<BTreeMap<String, String>>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
    hostname: Option<String>,
    subdomain: Option<String>,
    host_network: bool,
    node_name: Option<String>,
    readiness_gates: Option<Vec<ReadinessGate>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    #[serde(rename = "podIPs")]
    pod_ips: Option<Vec<PodIp>>,
    #[serde(rename = "hostIP")]
    host_ip: Option<String>,
    #[serde(rename = "hostIPs")]
    host_ips: Option<Vec<PodIp>>,
    #[serde(rename = "startTime")]
    start_time: Option<Timestamp>,
    conditions: Option<Vec<KubeCondition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

impl From<Wire> for Pod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let (annotations, containers) =
            (metadata.annotations.unwrap_or_default(), spec.containers.unwrap_or_default());
        let injected = Injected::read(&annotations, &containers).map(Box::new);
        let native_sidecars = spec
            .init_containers
            .into_iter()
            .flatten()
            .filter(|c| c.restart_policy.as_deref() == Some("Always"));
        let containers = containers.into_iter().chain(native_sidecars);
        let ports: Vec<_> = containers.flat_map(|container| container.ports.unwrap_or_default()).collect();
        let kept = |key: &str| KEPT_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix));
        let host_name = match (spec.hostname, spec.subdomain) {
            (host, Some(domain)) => Some(format!(
                "{}.{domain}.{}.svc",
                host.as_ref().unwrap_or(&metadata.name),
                metadata.namespace
            )),
            (host, None) => host,
        };
        // The API server gives each port of a pod on the host's network its number as `hostPort`.
        let host_ports: Vec<(u16, u16)> = ports
            .iter()
            .filter_map(|port| port.host_port.try_into().ok().zip(port.container_port.try_into().ok()))
            .filter(|(on_node, _)| *on_node != 0)
            .collect();
        let node_addresses = (status.host_ips.into_iter().flatten().map(|host| host.ip))
            .chain([status.host_ip, spec.node_name].into_iter().flatten())
            .chain(status.pod_ip.clone().filter(|_| spec.host_network))
            .filter(|_| !host_ports.is_empty())
            .collect();
        let static_hash = annotations.get(MIRROR_ANNOTATION).map(|hash| Box::from(cut(hash, 64)));
        let conditions = status.conditions.unwrap_or_default();
        let holds = |name: &str| KubeCondition::holds(&conditions, name);
        let gates = spec.readiness_gates.iter().flatten().map(|gate| gate.condition_type.as_str());
        let (ours, others): (Vec<_>, Vec<_>) = gates.partition(|name| *name == READINESS_GATE);
        let shut_gate = (!ours.is_empty() && !holds(READINESS_GATE)).then(|| {
            let condition = KubeCondition::find(&conditions, READINESS_GATE).cloned();
            Box::new(ShutGate { version: metadata.resource_version, condition })
        });
        let pod = Self {
            bytes: 0,
            is_stripped: false,
            host_ports,
            node_addresses,
            name: PodName { namespace: metadata.namespace, name: metadata.name },
            uid: metadata.uid,
            labels: metadata.labels,
            annotations: annotations.into_iter().filter(|(key, _)| kept(key)).collect(),
            injected,
            other_protocols: ports
                .iter()
                .filter(|port| port.protocol != Protocol::Tcp)
                .map(|port| (port.name.clone(), port.protocol))
                .collect(),
            ports: ports
                .into_iter()
                .filter_map(|port| Some((port.name, port.container_port.try_into().ok()?)))
                .collect(),
            ip: status.pod_ip.filter(|ip| !ip.is_empty()),
            second_ip: status.pod_ips.into_iter().flatten().nth(1).map(|second| second.ip),
            host_name,
            host_network: spec.host_network,
            started: status.start_time.or(metadata.creation_timestamp).unwrap_or_default(),
            running: status.phase == "Running",
            ready: holds("Ready")
                || !ours.is_empty() && holds("ContainersReady") && others.into_iter().all(holds),
            shut_gate,
            // Deleting a mirror pod stops no container.
            terminating: metadata.deletion_timestamp.is_some() && static_hash.is_none(),
            static_hash,
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
        };
        // A node can have thousands of finished Jobs.
        if pod.finished { pod.stripped() } else { pod.weighed() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_answers_to_its_addresses_and_names() {
        let pod = |spec| -> Pod {
            let status =
                json!({"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}]});
            let metadata = json!({"name": "db", "namespace": "shop"});
            serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
        };
        let (plain, member) = (pod(json!({})), pod(json!({"hostname": "db-0", "subdomain": "db"})));
        assert!(["192.0.2.1", "2001:db8::1", "db"].iter().all(|address| plain.answers_to(address)));
        assert!(!["192.0.2.10", "db.example.com", ""].iter().any(|address| plain.answers_to(address)));
        assert!(
            ["db-0", "db-0.db", "db-0.db.shop.svc.cluster.local"].iter().all(|name| member.answers_to(name))
        );
        assert!(!["db", "db-0.db.bank.svc"].iter().any(|name| member.answers_to(name)));
        let dashed = ["192-0-2-1.shop.pod.cluster.local", "192-0-2-1.db.shop.svc", "2001-db8--1.shop.pod"];
        assert!(dashed.iter().all(|name| plain.answers_to(name)) && !plain.answers_to("192-0-2-1.bank.pod"));
        let name = PodName { name: "a".repeat(62) + "-b", ..PodName::default() };
        assert!(Pod { name, ..Pod::default() }.answers_to(&"a".repeat(62)));
    }

    #[test]
    fn a_pod_is_ready_if_only_our_gate_holds_it_back() {
        let read = |gates: &[&str], true_ones: &[&str]| {
            let gates = Vec::from_iter(gates.iter().map(|name| json!({"conditionType": name})));
            let conditions =
                Vec::from_iter(true_ones.iter().map(|name| json!({"type": name, "status": "True"})));
            let pod = json!({"metadata": {}, "spec": {"readinessGates": gates}, "status": {"conditions": conditions}});
            let pod: Pod = serde_json::from_value(pod).unwrap();
            (pod.ready, pod.shut_gate.is_some())
        };
        assert_eq!(read(&[], &["ContainersReady"]), (false, false));
        assert_eq!(read(&[READINESS_GATE], &[]), (false, true));
        assert_eq!(read(&[READINESS_GATE], &["ContainersReady"]), (true, true));
        // The kubelet has yet to see the open gate, and the pod's check must not fail meanwhile.
        assert_eq!(read(&[READINESS_GATE], &["ContainersReady", READINESS_GATE]), (true, false));
        assert_eq!(read(&[READINESS_GATE, "other"], &["ContainersReady"]), (false, true));
        assert_eq!(read(&[READINESS_GATE, "other"], &["ContainersReady", "other"]), (true, true));
    }

    #[test]
    fn an_odd_pod_still_decodes() {
        let pod: Pod = serde_json::from_value(json!({
            "metadata": {"name": "a", "annotations": {"other": "x", "consul-tender/service": "web"}},
            "spec": {
                "containers": [{"ports": [{"containerPort": 70000}, {"containerPort": 80}], "env": 7}],
                "initContainers": [
                    {"ports": [{"containerPort": 1}]},
                    {"restartPolicy": "Never", "ports": [{"containerPort": 3}]},
                    {"restartPolicy": "Always", "ports": [{"name": "proxy", "containerPort": 2}]}]},
            "status": {"conditions": null, "podIP": ""}}))
        .unwrap();
        assert_eq!(pod.ports, [(String::new(), 80), ("proxy".into(), 2)]);
        assert_eq!(pod.annotations, [("consul-tender/service".into(), "web".into())]);
        assert_eq!((pod.ip, pod.ready), (None, false));
    }
}
