//! Ways of registering that work on a machine, and go wrong in a pod. Pure.

use std::collections::BTreeMap;

use serde_json::json;

use super::format::Entry;
use super::history::REMEMBERED_FOR;
use super::merge::Facts;
use super::owner::{Endpoint, pods_of};
use crate::model::consul::{Json, is_addressable, text};
use crate::model::kubernetes::Pod;
use crate::model::{Condition, Reason, Subject};
use crate::util::text::{escape_control, quoted, some_of};

/// Collects what the agent holds for pods that run.
#[derive(Default)]
pub struct Mistakes {
    conditions: Vec<Condition>,
    /// The IDs of one pod that are alike in all else, by pod and by what they share.
    alike: BTreeMap<(String, String), Vec<String>>,
}

impl Mistakes {
    pub fn look_at(&mut self, entry: &Entry, pod: Option<&Pod>) {
        let (id, service) = (&*entry.id, entry.service.as_ref().and_then(Json::fields).unwrap_or_default());
        let name = pod.map(|pod| pod.name.to_string()).unwrap_or_default();
        if !is_addressable(id) {
            let what = "has an ID that no URL of Consul's can name, so nothing can deregister it. Leave out \
                        `//` and control characters";
            self.report(&name, id, what);
        }
        let Some(pod) = pod else { return };
        if is_bare_host_name(text(&service, "Address"), pod) {
            let what = "has its pod's bare host name as its address, which neither the agent nor callers can \
                        resolve. Register the pod's IP (Spring: spring.cloud.consul.discovery.prefer-ip-address=true)";
            self.report(&name, id, what);
        }
        let identity = json!(["Name", "Address", "Port", "Ports", "Tags"].map(|key| service.get(key)));
        self.alike.entry((name, identity.to_string())).or_default().push(id.into());
    }

    /// Callers on other nodes get the address as it stands, and the agent's own in place of none.
    pub fn look_at_address(&mut self, entry: &Entry, facts: &Facts) {
        let endpoints = entry.endpoints();
        let Some(Endpoint { host, .. }) = endpoints.first() else { return };
        let owner = entry.owner.clone();
        let is_loopback = ["localhost", "127.0.0.1", "::1", "0.0.0.0", "::"].contains(&host.as_str());
        let is_at_a_port = endpoints.get(1).is_some_and(|at| at.host == *host && at.host_port > Some(0));
        let is_host_port = endpoints.get(1).is_some_and(|at| at.holders(facts.pods).next().is_some())
            || owner.as_ref().is_some_and(|owner| owner.at.host_port.is_some());
        // In the mesh, callers get the proxy's address.
        let has_proxy = facts.disk.found.contains_key(&format!("{}-sidecar-proxy", entry.id));
        // A gateway has its addresses among its tagged ones, or is reached through a load balancer.
        let is_gateway = entry
            .service
            .as_ref()
            .and_then(Json::fields)
            .is_some_and(|it| text(&it, "Kind").ends_with("gateway"));
        let what = match host.as_str() {
            _ if has_proxy || is_gateway => return,
            "" if is_at_a_port && !is_host_port => "has no address, so callers get the agent's".into(),
            _ if is_loopback => format!("has the address {host}, which leads each caller to itself"),
            _ => return,
        };
        let pod = owner.and_then(|owner| owner.living(facts.pods).next().map(|pod| pod.name.to_string()));
        let what =
            format!("{what}. Register the pod's IP, or the node's for a program that runs on the node");
        self.report(&pod.unwrap_or_default(), &entry.id, &what);
    }

    pub fn finish(mut self, facts: &Facts) -> Vec<Condition> {
        for ((pod, _), ids) in std::mem::take(&mut self.alike) {
            if let [first, others @ ..] = &ids[..]
                && !others.is_empty()
            {
                let what = format!(
                    "is also registered as {}, and callers count each as an instance. Use one ID that stays the \
                     same when the container restarts, such as the pod's name",
                    some_of(others)
                );
                self.report(&pod, first, &what);
            }
        }
        // Also once it is deregistered, since that is the damage.
        for (id, seen) in &facts.history.services {
            if let Some((former, at)) = &seen.taken_from
                && (former.live(facts.pods).is_ok() || facts.time.duration_since(*at) < REMEMBERED_FOR)
                && let Some(pod) =
                    pods_of(&seen.owner).find(|pod| *pod != former && pod.live(facts.pods).is_ok())
            {
                let what = format!(
                    "was also the ID of pod {former}, so each overwrites or deregisters the other. Put the pod's \
                     name into the ID (Spring: spring.cloud.consul.discovery.instance-id)"
                );
                self.report(&pod.to_string(), id, &what);
            }
            let is_replaced = |pod: &&Pod| {
                let mut held =
                    facts.history.services.iter().filter(|(id, _)| facts.disk.found.contains_key(*id));
                held.any(|(_, other)| {
                    other.modified > seen.modified && pods_of(&other.owner).any(|own| own.is(pod))
                })
            };
            if let Some(pod) = seen.reaped_pod(facts.pods).filter(|pod| !is_replaced(pod)) {
                let what = "was removed by its check's DeregisterCriticalServiceAfter, and stays out of Consul even if \
                            the pod recovers. Restart the pod, and leave that setting out or register again after it";
                self.report(&pod.name.to_string(), id, what);
            }
        }
        self.conditions
    }

    fn report(&mut self, pod: &str, id: &str, what: &str) {
        let (id, of) = (quoted(&escape_control(id)), if pod.is_empty() { "" } else { " of pod " });
        let aspect = format!("{id} {what}");
        let subject = if pod.is_empty() { aspect.into() } else { Subject::Pod { name: pod.into(), aspect } };
        self.conditions.push(
            Condition::new(Reason::InvalidRegistration, format!("{id}{of}{pod} {what}")).about(subject),
        );
    }
}

/// A `hostname` that replicas share is left alone: a Service of that name makes it resolve.
fn is_bare_host_name(address: &str, pod: &Pod) -> bool {
    pod.is_named(&Endpoint::address(address).host)
}
