//! Which pods a registration belongs to. Pure.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::consul::{Fields, Json, text};
use crate::model::kubernetes::{Pod, PodName, Pods};
use crate::util::text::{excerpt, quoted};

/// The agent's own. What is registered there outlives each client pod.
const AGENT_PORTS: [u16; 6] = [8301, 8500, 8501, 8502, 8503, 8600];
/// Of one service's list. Each is looked for on every pod.
const MAX_PORTS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Identifies a static pod, whose UID is only that of its present mirror pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub static_hash: Option<Box<str>>,
}

impl PodRef {
    pub fn of(pod: &Pod) -> Self {
        let PodName { namespace, name } = pod.name.clone();
        Self { namespace, name, uid: pod.uid.clone(), static_hash: pod.static_hash.clone() }
    }

    pub fn pod_name(&self) -> PodName {
        PodName { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn is(&self, pod: &Pod) -> bool {
        self.uid == pod.uid
            || self.static_hash.is_some() && self.static_hash == pod.static_hash && self.has_name_of(pod)
    }

    fn has_name_of(&self, pod: &Pod) -> bool {
        (&self.namespace, &self.name) == (&pod.name.namespace, &pod.name.name)
    }

    /// The pod, if it runs. The error says what has become of it.
    pub fn live<'a>(&self, pods: &'a Pods) -> Result<&'a Pod, String> {
        let by_uid = pods.list.by_key.as_ref().and_then(|pods| pods.get(&self.uid));
        let by_hash = || self.static_hash.as_ref().and_then(|_| pods.list.values().find(|pod| self.is(pod)));
        match by_uid.or_else(by_hash) {
            Some(pod) if pod.finished => Err(format!("its pod {self} has finished")),
            Some(pod) => Ok(pod),
            None => Err(format!("its pod {self} is gone")),
        }
    }

    /// Whether this is a static pod that has no mirror pod at present, and so may well be running.
    pub fn lacks_mirror(&self, pods: &Pods) -> bool {
        self.static_hash.is_some() && !pods.list.values().any(|pod| self.has_name_of(pod))
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(&format!("{}/{}", self.namespace, self.name), 320))
    }
}

/// What leads from a registration to a pod: the pod's address, a port of the node, or the pod's name in the ID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_port: Option<u16>,
    /// `host` is the service's ID, and not an address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_id: bool,
}

impl Endpoint {
    pub fn address(host: &str) -> Self {
        let host = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.to_canonical().to_string(),
            Err(_) => host.trim_end_matches('.').to_ascii_lowercase(),
        };
        Self { host, host_port: None, is_id: false }
    }

    /// All that a registration names, strongest evidence first: its own address and port, its checks' targets,
    /// and its ID. An ID that only repeats the service's name says nothing about a pod.
    pub fn all_of<'a>(id: &str, service: &Json, checks: impl IntoIterator<Item = &'a Json>) -> Vec<Self> {
        let service = service.fields().unwrap_or_default();
        let both = |(host, port): (String, Option<u16>)| {
            let on_node = port.filter(|port| !AGENT_PORTS.contains(port));
            [
                Some(Self::address(&host)),
                on_node.map(|port| Self { host_port: Some(port), ..Self::address(&host) }),
            ]
        };
        let own = ports_of(&service).into_iter().map(|port| (text(&service, "Address").to_owned(), port));
        let id =
            (id != text(&service, "Name")).then(|| Self { host: id.into(), host_port: None, is_id: true });
        let addresses = own.chain(checks.into_iter().filter_map(target)).flat_map(both);
        addresses.chain([id]).flatten().collect()
    }

    pub fn leads_to(&self, pod: &Pod) -> bool {
        match self.host_port {
            Some(port) => pod.answers_on_node(&self.host, port),
            None if self.is_id => self.host == pod.name.name || self.has_generated_name(&pod.name.name),
            None => pod.answers_to(&self.host),
        }
    }

    pub fn holders<'a>(&self, pods: &'a Pods) -> impl Iterator<Item = &'a Pod> {
        pods.live().filter(|pod| self.leads_to(pod))
    }

    /// Whether it is a pod's own IP, also in the dashed form that DNS has for one.
    fn is_pod_ip(&self) -> bool {
        let label = self.host.split('.').next().unwrap_or_default();
        let forms = [self.host.clone(), label.replace('-', "."), label.replace('-', ":")];
        self.host_port.is_none() && !self.is_id && forms.iter().any(|form| form.parse::<IpAddr>().is_ok())
    }

    /// Whether it holds a pod's name that ends in five random characters. No other pod will have that name.
    fn has_generated_name(&self, pod: &str) -> bool {
        const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";
        let is_random = |suffix: &str| suffix.len() == 5 && suffix.chars().all(|c| RANDOM.contains(c));
        pod.rsplit_once('-').is_some_and(|(_, suffix)| is_random(suffix)) && self.host.contains(pod)
    }

    /// Whether it is a host port or a pod's full DNS name, which mean whichever pod has them at the time.
    fn is_reserved_for_pods(&self) -> bool {
        self.host_port.is_some() || !self.is_id && !self.is_pod_ip() && self.host.contains('.')
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host_port {
            Some(port) => write!(f, "host port {port}"),
            None if self.is_id => write!(f, "ID {}", quoted(&self.host)),
            None => write!(f, "address {}", quoted(&self.host)),
        }
    }
}

/// A service's one port, or the list that Consul 1.22 takes in its place, with the default first. Never empty.
fn ports_of(service: &Fields) -> Vec<Option<u16>> {
    let number = |port: Option<&Value>| port?.as_u64()?.try_into().ok();
    let mut listed = Vec::from_iter(service.get("Ports").and_then(Value::as_array).into_iter().flatten());
    listed.sort_by_key(|port| port.get("Default") != Some(&Value::Bool(true)));
    match listed.is_empty() {
        true => vec![number(service.get("Port"))],
        false => listed.into_iter().take(MAX_PORTS).map(|port| number(port.get("Port"))).collect(),
    }
}

fn target(check: &Json) -> Option<(String, Option<u16>)> {
    let check = check.fields()?;
    let url = match ["TCP", "UDP", "GRPC", "H2PING"].iter().find_map(|kind| check.get(*kind)?.as_str()) {
        Some(host_and_port) => Url::parse(&format!("tcp://{host_and_port}")),
        None => Url::parse(text(&check, "HTTP")),
    };
    url.ok().and_then(|url| Some((url.host_str()?.to_owned(), url.port_or_known_default())))
}

/// The service that this one is the proxy of, if it has the ID that Consul gives that one's `SidecarService`.
pub fn parent_of<'a>(id: &'a str, service: &Json) -> Option<&'a str> {
    let parent = id.strip_suffix("-sidecar-proxy")?;
    (service.fields()?.get("Proxy")?.get("DestinationServiceID")? == parent).then_some(parent)
}

/// The pods that a registration led to when it was made. It lives while it still leads to any of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub at: Endpoint,
    pub pods: Vec<PodRef>,
}

impl Owner {
    fn of<'a>(at: &Endpoint, pods: impl Iterator<Item = &'a Pod>) -> Option<Self> {
        let pods: Vec<_> = pods.map(PodRef::of).collect();
        (!pods.is_empty()).then(|| Self { at: at.clone(), pods })
    }

    /// The pods that can have made a registration. One that started after it cannot.
    pub fn find(endpoints: &[Endpoint], registered: Timestamp, pods: &Pods) -> Option<Self> {
        let holders =
            |at: &Endpoint| Vec::from_iter(at.holders(pods).filter(|pod| pod.started <= registered));
        let fitting = endpoints.iter().map(holders).find(|holders| !holders.is_empty())?;
        // Pods can share a host name, so the narrowest evidence chooses among them, and says how long it holds.
        let evidence = endpoints.iter().filter(|at| fitting.iter().any(|pod| at.leads_to(pod)));
        let at = evidence.min_by_key(|at| (!at.is_pod_ip(), !at.is_id))?;
        Self::of(at, fitting.into_iter().filter(|pod| at.leads_to(pod)))
    }

    /// The pods that have come to serve a registration that was made before them.
    pub fn later(endpoints: &[Endpoint], pods: &Pods) -> Option<Self> {
        let mut reserved = endpoints.iter().filter(|at| at.is_reserved_for_pods());
        reserved.find_map(|at| Self::of(at, at.holders(pods)))
    }

    /// Whether the address outlives its pods, as a StatefulSet's DNS name or a host port does.
    pub fn is_lasting(&self) -> bool {
        !self.at.is_pod_ip() && !self.pods.iter().any(|pod| self.at.has_generated_name(&pod.name))
    }

    /// Whether `pod` serves a lasting address in the place of this owner's pods.
    pub fn is_succeeded_by(&self, pod: &Pod) -> bool {
        self.pods.iter().any(|own| own.namespace == pod.name.namespace)
            && pod.ip.is_some()
            && !pod.terminating
            && self.at.leads_to(pod)
    }

    /// The owner as it is now. A lasting address passes to the next pod that has it.
    pub fn current(self, pods: &Pods) -> Self {
        if self.living(pods).any(|pod| !pod.terminating) || !self.is_lasting() {
            return self;
        }
        Self::of(&self.at, pods.live().filter(|pod| self.is_succeeded_by(pod))).unwrap_or(self)
    }

    /// Those of its pods that run, and that it still leads to.
    pub fn living<'a>(&self, pods: &'a Pods) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter_map(|pod| pod.live(pods).ok()).filter(|pod| self.at.leads_to(pod))
    }
}

/// The pods of a service's owner, if it has one.
pub fn pods_of(owner: &Option<Owner>) -> impl Iterator<Item = &PodRef> {
    owner.iter().flat_map(|owner| &owner.pods)
}
