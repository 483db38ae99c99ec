//! Services and Namespaces, as far as they decide what a mesh pod registers.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::Trouble;
use super::injected::{MESH_PREFIX, Pairs, Protocol};
use super::watch::{Change, Selection};

pub trait Named {
    fn name(&self) -> &str;
}

/// The objects of one watch.
#[derive(Debug)]
pub struct Followed<T> {
    /// `None` until a full list has been read.
    pub by_name: Option<Arc<BTreeMap<String, T>>>,
    pub watching: bool,
    pub trouble: Option<Trouble>,
}

impl<T> Default for Followed<T> {
    fn default() -> Self {
        Self { by_name: None, watching: false, trouble: None }
    }
}

impl<T> Clone for Followed<T> {
    fn clone(&self) -> Self {
        Self { by_name: self.by_name.clone(), watching: self.watching, trouble: self.trouble.clone() }
    }
}

impl<T: Named + Clone + PartialEq> Followed<T> {
    /// Only while changes are arriving.
    pub fn current(&self) -> Option<&BTreeMap<String, T>> {
        self.by_name.as_deref().filter(|_| self.watching)
    }

    /// Returns whether anything changed.
    pub fn apply(&mut self, change: Change<T>) -> bool {
        match (change, &mut self.by_name) {
            (Change::Listed(all), _) => {
                self.by_name = Some(Arc::new(all.into_iter().map(|one| (one.name().into(), one)).collect()));
                self.watching = false;
            }
            (Change::Watching, _) if !self.watching => (self.watching, self.trouble) = (true, None),
            (Change::Failed(trouble), _) => (self.watching, self.trouble) = (false, Some(trouble)),
            (Change::Applied(one), Some(all)) if all.get(one.name()) != Some(&one) => {
                Arc::make_mut(all).insert(one.name().into(), one);
            }
            (Change::Deleted(one), Some(all)) => drop(Arc::make_mut(all).remove(one.name())),
            _ => return false,
        }
        true
    }
}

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

impl Service {
    pub fn selection(namespace: &str) -> Selection {
        Selection { resource: "services", namespace: Some(namespace.into()), ..Selection::default() }
    }
}

impl Named for Service {
    fn name(&self) -> &str {
        &self.name
    }
}

/// A Namespace that sets the default for transparent proxy.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire<serde::de::IgnoredAny>")]
pub struct Namespace {
    name: String,
    pub transparent_proxy: String,
}

impl From<Wire<serde::de::IgnoredAny>> for Namespace {
    fn from(Wire { metadata, .. }: Wire<serde::de::IgnoredAny>) -> Self {
        let transparent_proxy = metadata.labels.mesh_label(Self::LABEL).unwrap_or_default().into();
        Self { name: metadata.name, transparent_proxy }
    }
}

impl Namespace {
    const LABEL: &str = "transparent-proxy";

    /// One watch for all of them, since few have the label and each costs only its name.
    pub fn selection() -> Selection {
        let labels = Some(format!("{MESH_PREFIX}{}", Self::LABEL));
        Selection { resource: "namespaces", labels, ..Selection::default() }
    }
}

impl Named for Namespace {
    fn name(&self) -> &str {
        &self.name
    }
}
