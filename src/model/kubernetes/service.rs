//! Services and Namespaces, as far as they decide what their pods register.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::injected::{Pairs, Protocol};
use super::pod::Pod;
use super::watched::{Keyed, Watched};

const KEPT_ANNOTATIONS: [&str; 2] = ["consul.hashicorp.com/service-", "consul-tender/"];
/// For the kept annotations together. Every node with a pod in the namespace holds them.
pub const MAX_ANNOTATIONS: usize = 8 << 10;
pub const SERVICE_SYNC: &str = "consul.hashicorp.com/service-sync";
const TOLERATE_UNREADY: &str = "service.alpha.kubernetes.io/tolerate-unready-endpoints";

/// By namespace, for those with a pod on this node that a source needs them for.
pub type Services = BTreeMap<String, Watched<Arc<Service>>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    uid: String,
    labels: Pairs,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire<ServiceSpec>")]
pub struct Service {
    pub name: String,
    /// Only if it has any of `annotations`, which an Event may have to be about.
    pub uid: Option<Box<str>>,
    /// Catalog sync's and ours.
    pub annotations: Pairs,
    /// They were past the limit, and only `service-sync` is kept.
    pub is_oversized: bool,
    /// It was too large to read, so what it selects and asks for is unknown.
    pub is_partial: bool,
    /// The value of consul-k8s's `service-ignore` label.
    pub ignore: Option<Box<str>>,
    /// It has the annotation that older versions of Kubernetes take for `publishNotReadyAddresses`.
    pub tolerates_unready: bool,
    pub spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub r#type: ServiceType,
    pub selector: Pairs,
    /// "None" if it is headless, and empty for an external name.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Box<str>,
    #[serde(rename = "externalIPs")]
    pub external_ips: Box<[String]>,
    ip_families: Box<[Family]>,
    pub ports: Box<[ServicePort]>,
    pub publish_not_ready_addresses: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Family {
    IPv6,
    #[serde(other)]
    IPv4,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: Box<str>,
    pub port: i32,
    pub node_port: u16,
    pub protocol: Protocol,
    pub target_port: IntOrString,
}

impl Service {
    /// In memory, roughly.
    pub fn bytes(&self) -> usize {
        let ServiceSpec { selector, ports, external_ips, .. } = &self.spec;
        400 + self.annotations.bytes() + selector.bytes() + 100 * (ports.len() + external_ips.len())
    }

    /// Whether Kubernetes makes a pod of its namespace an endpoint, once that has an address and until it terminates.
    pub fn selects(&self, pod: &Pod) -> bool {
        let ServiceSpec { selector, cluster_ip, ports, .. } = &self.spec;
        !selector.is_empty()
            && selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
            && !cluster_ip.is_empty()
            && (ports.is_empty() || ports.iter().any(|port| port.on(pod).is_some()))
    }

    /// The pod's address in the Endpoints, which have the Service's first family only.
    pub fn address_of<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        let family = self.spec.ip_families.first();
        let fits = |ip: &&str| family.is_none_or(|family| ip.contains(':') == (*family == Family::IPv6));
        [&pod.ip, &pod.second_ip].into_iter().flatten().map(String::as_str).find(fits)
    }
}

impl ServicePort {
    /// The pod's port that this leads to.
    pub fn on(&self, pod: &Pod) -> Option<u16> {
        match &self.target_port {
            IntOrString::Int(number) => (*number).try_into().ok(),
            IntOrString::String(name) => pod.named_port(name, self.protocol),
        }
    }
}

#[derive(Deserialize)]
struct Wire<Spec> {
    metadata: Metadata,
    spec: Option<Spec>,
}

impl From<Wire<ServiceSpec>> for Service {
    fn from(Wire { metadata, spec }: Wire<ServiceSpec>) -> Self {
        let mut annotations = metadata.annotations.unwrap_or_default();
        let tolerates_unready =
            annotations.get(TOLERATE_UNREADY).is_some_and(|on| on.eq_ignore_ascii_case("true"));
        annotations.retain(|key, _| KEPT_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)));
        let uid = (!annotations.is_empty()).then(|| metadata.uid.into());
        let is_oversized =
            annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATIONS;
        annotations.retain(|key, value| !is_oversized || key == SERVICE_SYNC && value.len() < 16);
        Self {
            name: metadata.name,
            uid,
            is_oversized,
            is_partial: false,
            annotations: Some(annotations).into(),
            ignore: metadata.labels.mesh_label("service-ignore").map(Into::into),
            tolerates_unready,
            spec: spec.unwrap_or_default(),
        }
    }
}

/// A Namespace that sets the default for transparent proxy.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire<serde::de::IgnoredAny>")]
pub struct Namespace {
    pub name: String,
    pub transparent_proxy: String,
}

impl From<Wire<serde::de::IgnoredAny>> for Namespace {
    fn from(Wire { metadata, .. }: Wire<serde::de::IgnoredAny>) -> Self {
        let transparent_proxy = metadata.labels.mesh_label(Self::LABEL).unwrap_or_default().into();
        Self { name: metadata.name, transparent_proxy }
    }
}

impl Namespace {
    pub const LABEL: &str = "transparent-proxy";
}

impl Keyed for Arc<Service> {
    fn key(&self) -> &str {
        &self.name
    }
}

impl Keyed for Namespace {
    fn key(&self) -> &str {
        &self.name
    }
}
