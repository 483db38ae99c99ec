//! One pod as an instance of one service: its registration, with the facts about the pod filled in. Pure.

use std::time::Duration;

use super::inputs::{Inputs, Trust};
use super::options::{self, ADDRESS, CHECK, MAX_META, MAX_META_VALUE, Options, Probe, Unusable};
use crate::model::consul::{
    CheckDefinition, CheckKind, Health, Meta, Registration, Weights, host_and_port, probe_prefix,
    readiness_check,
};
use crate::model::kubernetes::Pod;
use crate::util::clock::secs;

/// Long enough that a stopped sidecar harms nothing, short enough that an orphan does not stay green.
const CHECK_TTL: &str = "12h";
/// A pod that turns Ready gets no traffic until this check has passed too.
const PROBE_EVERY: Duration = secs(5);

/// Why there is no registration.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Unusable(Unusable),
    /// It depends on the Node, which has not been read.
    NodeUnknown,
}

impl From<Unusable> for Obstacle {
    fn from(unusable: Unusable) -> Self {
        Self::Unusable(unusable)
    }
}

/// The part of a registration that its source decides.
pub struct Draft<'a> {
    pub id: String,
    pub name: &'a str,
    pub pod: &'a Pod,
    pub ip: &'a str,
    pub port: u16,
    /// Where a check that names no port goes.
    pub main_port: u16,
    pub health: Health,
    pub options: &'a Options,
    /// The meta by which we recognise the service, and its pod, on the agent.
    pub marks: Meta,
}

impl Draft<'_> {
    pub fn finish(self, inputs: &Inputs) -> Result<Registration, Obstacle> {
        let (pod, options) = (self.pod, self.options);
        let fill = |text: &String| text.replace("$POD_NAME", &pod.name.name);
        let mut meta = Meta::new();
        for label in &inputs.policy.node_labels {
            meta.extend(label.as_meta(&inputs.observed.node.as_ref().ok_or(Obstacle::NodeUnknown)?.labels));
        }
        meta.extend(inputs.policy.pod_labels.iter().filter_map(|label| label.as_meta(&pod.labels)));
        meta.extend(options.meta.iter().map(|(key, value)| (key.clone(), fill(value))));
        meta.extend(self.marks.clone());
        if meta.len() > MAX_META || meta.values().any(|value| value.len() > MAX_META_VALUE) {
            let cause = format!(
                "is past Consul's {MAX_META} keys of {MAX_META_VALUE} bytes, with the labels and $POD_NAME"
            );
            return Err(Unusable::new("the meta", cause).into());
        }

        let readiness = CheckDefinition {
            id: readiness_check(&self.id),
            name: "Pod readiness",
            status: self.health,
            kind: CheckKind::Ttl { ttl: CHECK_TTL },
        };
        let probe = options.check.as_ref().map(|probe| self.probe(probe, inputs)).transpose()?;
        let (address, port) = self.endpoint()?;
        Ok(Registration {
            name: self.name.into(),
            address: address.into(),
            port: port.into(),
            tags: options.tags.iter().map(fill).collect(),
            weights: Weights { passing: options.weight.unwrap_or(1).into(), warning: 1 },
            checks: [readiness].into_iter().chain(probe).collect(),
            meta,
            id: self.id,
        })
    }

    fn endpoint(&self) -> Result<(&str, u16), Unusable> {
        if !self.options.on_node || self.pod.host_network {
            return Ok((self.ip, self.port));
        }
        let host_port = self.pod.host_port(self.port);
        let no_host_port =
            || Unusable::new(ADDRESS, format!("is node, but port {} has no hostPort", self.port));
        self.pod.node_addresses.first().map(String::as_str).zip(host_port).ok_or_else(no_host_port)
    }

    fn probe(
        &self,
        Probe { scheme, port, path }: &Probe,
        inputs: &Inputs,
    ) -> Result<CheckDefinition, Unusable> {
        let port = match (port.as_str(), self.main_port) {
            ("", 0) => Err("needs a port, since the service has none".into()),
            ("", own) => Ok(own),
            (named, _) => options::port(named, self.pod),
        };
        let target = host_and_port(self.ip, port.map_err(|cause| Unusable::new(CHECK, cause))?);
        let interval = format!("{}ms", self.options.check_interval.unwrap_or(PROBE_EVERY).as_millis());
        let hash = md5::compute(format!("{scheme}://{target}{path} {interval}"));
        let kind = match *scheme {
            "tcp" => CheckKind::Tcp { tcp: target, interval },
            // As in the kubelet's probes: no certificate names a pod's address.
            _ => CheckKind::Http {
                http: format!("{scheme}://{target}{path}"),
                interval,
                skip_verify: true,
                no_redirects: inputs.observed.agent_can_refuse_redirects,
            },
        };
        let id = probe_prefix(&self.id) + format!("{hash:x}").get(..8).unwrap_or_default();
        // Until the probe has run, the pod's readiness speaks for it. Otherwise each registration would begin with a gap.
        let status = if inputs.trust == Trust::Stale { Health::Critical } else { Health::Passing };
        Ok(CheckDefinition { id, name: "Pod answers", status, kind })
    }
}
