//! Services and Namespaces, as far as they decide what a mesh pod registers.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::injected::{Pairs, Protocol};
use super::watched::Keyed;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    labels: Pairs,
    annotations: Option<Annotations>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "service.alpha.kubernetes.io/tolerate-unready-endpoints")]
    tolerate_unready: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire<ServiceSpec>")]
pub struct Service {
    pub name: String,
    /// The value of consul-k8s's `service-ignore` label.
    pub ignore: Option<String>,
    /// It has the annotation that older versions of Kubernetes take for `publishNotReadyAddresses`.
    pub tolerates_unready: bool,
    pub spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub selector: Pairs,
    /// "None" if it is headless, and empty for an external name.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    pub ports: Box<[ServicePort]>,
    pub publish_not_ready_addresses: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub port: i32,
    pub protocol: Protocol,
    pub target_port: IntOrString,
}

#[derive(Deserialize)]
struct Wire<Spec> {
    metadata: Metadata,
    spec: Option<Spec>,
}

impl From<Wire<ServiceSpec>> for Service {
    fn from(Wire { metadata, spec }: Wire<ServiceSpec>) -> Self {
        let ignore = metadata.labels.mesh_label("service-ignore").map(Into::into);
        let tolerates_unready =
            metadata.annotations.is_some_and(|all| all.tolerate_unready.eq_ignore_ascii_case("true"));
        Self { name: metadata.name, ignore, tolerates_unready, spec: spec.unwrap_or_default() }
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

impl Keyed for Service {
    fn key(&self) -> &str {
        &self.name
    }
}

impl Keyed for Namespace {
    fn key(&self) -> &str {
        &self.name
    }
}
