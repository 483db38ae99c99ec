//! What one node holds, and what the first rollout would do to it. Pure.

use std::collections::BTreeSet;

use serde::Serialize;

use super::catalog::Entry;
use crate::cli::client_pod::ClientPod;
use crate::cli::clients::own_sidecar;
use crate::journal::{Carried, forecast};
use crate::model::Allow;
use crate::model::consul::{Fields, Health, SERF_HEALTH, is_self_registered, text};
use crate::model::kubernetes::Pods;
use crate::util::text::items;

#[derive(Default, Serialize)]
pub struct NodeSurvey {
    pub name: String,
    pub pod: String,
    pub has_sidecar: bool,
    /// Why this node was not seen as it is, or could not be saved.
    pub trouble: Option<String>,
    pub services: Vec<Service>,
    /// The names that annotated pods ask for, which the first rollout registers.
    pub to_come: BTreeSet<String>,
    /// The `allow` rules that its services need.
    #[serde(skip)]
    pub rules: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Service {
    pub id: String,
    name: String,
    /// Otherwise the mesh's controller or a sidecar has registered it, and does so again.
    pub self_registered: bool,
    pod: Option<String>,
    /// Why the first rollout could not carry it.
    pub at_risk: Option<String>,
}

/// A character that no rule may have becomes `?`, which matches it.
fn rule(namespace: &str, name: &str) -> String {
    let spelt = name.chars().map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '?' });
    format!("{namespace}={}", String::from_iter(spelt).to_ascii_lowercase())
}

impl NodeSurvey {
    pub fn unseen(client: &ClientPod, why: String) -> Self {
        Self { trouble: Some(why), ..Self::bare(client) }
    }

    fn bare(client: &ClientPod) -> Self {
        let has_sidecar = own_sidecar(client).is_some();
        Self { name: client.node(), pod: client.name().to_string(), has_sidecar, ..Self::default() }
    }

    pub fn of(client: &ClientPod, entry: Option<Entry>, pods: &Pods, allow: &Allow) -> Self {
        let Some((services, checks)) = entry else {
            return Self::unseen(client, "the catalog has no node of this name".into());
        };
        let mut node = Self::bare(client);
        if checks.iter().any(|check| check.id == SERF_HEALTH && check.status != Health::Passing) {
            node.trouble = Some("gossip has its agent as failed, so the catalog may be out of date".into());
        } else if !client.is_ready() {
            node.trouble = Some("its client pod is not Ready".into());
        }
        for (id, service) in services {
            let types = Vec::from_iter(checks.iter().filter(|it| it.service_id == id).map(|it| &*it.r#type));
            let service = node.service(id, service, &types, pods, allow);
            node.services.push(service);
        }
        for pod in pods.live() {
            let asked = pod.annotations.iter().filter(|(key, _)| key == "consul-tender/service");
            for name in asked.flat_map(|(_, names)| items(names)) {
                node.rules.insert(rule(&pod.name.namespace, name));
                node.to_come.extend((!node.has_sidecar).then(|| name.to_owned()));
            }
        }
        node
    }

    fn service(
        &mut self,
        id: String,
        fields: Fields,
        check_types: &[&str],
        pods: &Pods,
        allow: &Allow,
    ) -> Service {
        let name = text(&fields, "Service").to_owned();
        if !is_self_registered(&fields) {
            let meta = |key| fields.get("Meta")?.get(key)?.as_str();
            // A proxy's name comes with its service's.
            let namespace = meta("k8s-namespace").filter(|_| text(&fields, "Kind").is_empty());
            self.rules.extend(namespace.map(|namespace| rule(namespace, &name)));
            let pod = meta("k8s-namespace")
                .zip(meta("pod-name"))
                .map(|(namespace, pod)| format!("{namespace}/{pod}"));
            let at_risk =
                namespace.and_then(|namespace| allow.check(namespace, &name).err()).map(|it| it.to_string());
            return Service { id, name, self_registered: false, pod, at_risk };
        }
        let unlimited = forecast(&id, fields.clone(), check_types, pods, &Allow::default());
        let pod = unlimited.as_ref().ok().and_then(|carried| carried.pod.clone());
        // With no pod there is no namespace, and only a rule for every namespace matches.
        let namespace = pod.as_ref().map_or("*", |pod| &pod.namespace);
        self.rules.extend(
            unlimited.iter().flat_map(|Carried { claims, .. }| claims).map(|name| rule(namespace, name)),
        );
        let at_risk = forecast(&id, fields, check_types, pods, allow).err().filter(|_| !self.has_sidecar);
        Service { id, name, self_registered: true, pod: pod.map(|pod| pod.to_string()), at_risk }
    }
}
