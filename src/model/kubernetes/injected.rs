//! What we keep of a pod that consul-k8s has injected.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use crate::util::sieve::sift;
use crate::util::text::quoted;

/// Of consul-k8s's labels and annotations.
pub const MESH_PREFIX: &str = "consul.hashicorp.com/";
/// The whole pod as it was before injection, environment included, so it is reduced at once.
const ORIGINAL_POD: &str = "original-pod";

/// Sorted by key. Far smaller than a map, and there is one for each pod and Service.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<BTreeMap<String, String>>")]
pub struct Pairs(Box<[(Box<str>, Box<str>)]>);

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// In memory, roughly.
    pub fn bytes(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len() + 64).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One of consul-k8s's own labels.
    pub fn mesh_label(&self, name: &str) -> Option<&str> {
        self.iter().find(|(key, _)| key.strip_prefix(MESH_PREFIX) == Some(name)).map(|(_, value)| value)
    }
}

impl From<Option<BTreeMap<String, String>>> for Pairs {
    fn from(map: Option<BTreeMap<String, String>>) -> Self {
        Self(map.into_iter().flatten().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Injected {
    /// Without their prefix.
    pub annotations: Pairs,
    /// Its HTTP probes, or why the ports that they had before injection cannot be told.
    pub probes: Result<Vec<MovedProbe>, String>,
}

/// A probe that the injector has pointed at the proxy.
#[derive(Clone, Debug, PartialEq)]
pub struct MovedProbe {
    pub path: String,
    pub port: i32,
    pub original_port: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    name: String,
    pub ports: Option<Vec<Port>>,
    pub restart_policy: Option<String>,
    liveness_probe: Option<Probe>,
    readiness_probe: Option<Probe>,
    startup_probe: Option<Probe>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub container_port: i64,
    pub host_port: i64,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    http_get: Option<HttpGet>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HttpGet {
    path: String,
    port: IntOrString,
}

impl Container {
    fn http_probes(&self) -> [Option<&HttpGet>; 3] {
        [&self.liveness_probe, &self.readiness_probe, &self.startup_probe]
            .map(|probe| probe.as_ref()?.http_get.as_ref())
    }
}

impl Injected {
    pub fn bytes(&self) -> usize {
        self.annotations.bytes()
            + self.probes.iter().flatten().map(|probe| probe.path.len() + 64).sum::<usize>()
    }

    /// `None` for any other pod.
    pub fn read(annotations: &BTreeMap<String, String>, containers: &[Container]) -> Option<Self> {
        let theirs =
            || annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix(MESH_PREFIX)?, value)));
        theirs().find(|(key, value)| *key == "connect-inject-status" && *value == "injected")?;
        let original = theirs().find(|(key, _)| *key == ORIGINAL_POD).ok_or_else(|| "is missing".to_owned());
        let kept = theirs().filter(|(key, _)| !matches!(*key, ORIGINAL_POD | "redirect-traffic-config"));
        Some(Self {
            annotations: Pairs(kept.map(|(key, value)| (key.into(), value.as_str().into())).collect()),
            probes: original.and_then(|(_, json)| moved_probes(containers, json)),
        })
    }
}

fn moved_probes(containers: &[Container], original: &str) -> Result<Vec<MovedProbe>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Original {
        spec: Spec,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec {
        containers: Option<Vec<Container>>,
    }
    let original: Original = sift(original.as_bytes()).map_err(|cause| format!("cannot be read: {cause}"))?;
    let originals = original.spec.containers.unwrap_or_default();
    let number = |port: &IntOrString| match port {
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => {
            (originals.iter().flat_map(|container| container.ports.iter().flatten()))
                .find(|port| port.name == *name)
                .map_or(name.parse().ok(), |port| port.container_port.try_into().ok())
        }
    };
    let mut moved = Vec::new();
    for live in containers {
        let Some(original) = originals.iter().find(|original| original.name == live.name) else { continue };
        for (now, before) in live.http_probes().into_iter().zip(original.http_probes()) {
            let Some(now) = now else { continue };
            let (port, original_port) =
                number(&now.port).zip(before.and_then(|before| number(&before.port))).ok_or_else(|| {
                    format!("does not give the port of a probe of container {}", quoted(&live.name))
                })?;
            moved.push(MovedProbe { path: now.path.clone(), port, original_port });
        }
    }
    Ok(moved)
}
