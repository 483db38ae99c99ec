//! For `doctor`: whether the sidecars would register what catalog sync has in the catalog. Pure.

use std::collections::BTreeMap;

use super::request::{self, NAME, Refusal};
use super::settings::ServiceSettings;
use crate::model::consul::{Registrations, Service as Entry};
use crate::model::kubernetes::{Node, Pod, Service};
use crate::plan::Policy;
use crate::plan::services::inputs::{Inputs, Observed, Trust};
use crate::plan::services::instance::Obstacle;
use crate::plan::services::owned::endpoint_id;
use crate::util::clock::Moment;

/// Whether sync, with these settings, would give the Service this name.
pub fn is_named(settings: &ServiceSettings, namespace: &str, service: &Service, name: &str) -> bool {
    service
        .annotations
        .get(NAME)
        .map_or_else(|| settings.name(namespace, &service.name) == name, |own| own.trim() == name)
}

/// Why one of sync's entries would not be there as it is. `pods` are those that the Service selects.
pub fn difference(
    settings: &ServiceSettings,
    policy: &Policy,
    (id, entry): (&str, &Entry),
    service: &Service,
    pods: &[Pod],
) -> Option<String> {
    let namespace = entry.mark("external-k8s-ns");
    // Sync has found an address for the node, and so will its sidecar.
    let address = Some(entry.address.clone());
    let node = Node { external_ip: address.clone(), internal_ip: address, ..Node::default() };
    let inputs = Inputs {
        pods: &BTreeMap::new(),
        on_agent: &Registrations::default(),
        observed: &Observed { node: Some(node.clone().into()), ..Observed::default() },
        policy,
        trust: Trust::Full,
        now: Moment::ZERO,
    };
    let ours = request::read(settings, namespace, service, Some(&node)).and_then(|request| {
        let has_id = |ip: &str| endpoint_id(&request.main.name, ip) == id;
        let Some(pod) = pods.iter().find(|pod| service.address_of(pod).is_some_and(has_id)) else {
            let mut ips = pods.iter().flat_map(|pod| [&pod.ip, &pod.second_ip]).flatten();
            return Err(Refusal::LeftOut(match ips.any(|ip| has_id(ip)) {
                true => "is dual-stack, and the sidecars register only its first IP family",
                false => "selects no pod at that address",
            }));
        };
        super::instance(settings, (&request, &request.main), service, pod, &inputs)
    });
    let subject = format!("the Service {namespace}/{}", service.name);
    match ours.map(|instance| instance.registration) {
        Err(Refusal::LeftOut(why)) => Some(format!("{subject} {why}")),
        Err(Refusal::Obstacle(Obstacle::Unusable(unusable))) => Some(format!("{subject} has {unusable}")),
        Err(Refusal::Obstacle(Obstacle::NodeUnknown)) => None,
        Ok(ours) => {
            policy.allow.check(namespace, &ours.name).err().map(|denial| denial.to_string()).or_else(|| {
                // From 1.9, sync registers a list of ports in place of one.
                let port =
                    entry.ports.iter().find(|port| port.default).map_or(entry.port, |it| it.port.into());
                if port != 0 && port != ours.port {
                    let cure = "choose with consul.hashicorp.com/service-port";
                    Some(format!("{subject} would have the port {}, and not {port}; {cure}", ours.port))
                } else if entry.ports.len() > 1 {
                    let cure = "have callers use the meta tender-port-NAME, or set consul-tender/all-ports";
                    Some(format!(
                        "{subject} would have one port, and not sync's list of {}; {cure}",
                        entry.ports.len()
                    ))
                } else {
                    (!entry.has_first_tag(&settings.tag))
                        .then(|| "its first tag is not --services-tag".into())
                }
            })
        }
    }
}
