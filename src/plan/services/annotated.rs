//! Annotated pods: entries that are entirely ours. Pure.

use std::collections::BTreeSet;

use super::annotations::{self, Request, Unusable};
use super::source::{Inputs, SourcePlan};
use crate::model::consul::{CheckDefinition, Health, MANAGER, OWN_META, Registration, Service, Weights};
use crate::model::kubernetes::Pod;
use crate::model::{Action, Condition, GonePod, Reason, Step, Wanted};
use crate::plan::brake::{Dropped, served_name};
use crate::plan::policy::Hide;

pub const SOURCE: &str = "annotation";
/// Long enough that a stopped sidecar harms nothing, short enough that an orphan does not stay green.
const CHECK_TTL: &str = "12h";

/// The meta alone would not do: an annotation can give a mesh pod's entry any.
pub fn owns(id: &str, service: &Service) -> bool {
    service.meta("managed-by") == MANAGER
        && id == service_id(service.meta("pod-namespace"), service.meta("pod-name"), &service.name)
}

fn service_id(namespace: &str, pod: &str, service: &str) -> String {
    format!("{namespace}_{pod}_{service}")
}

fn check_id(service_id: &str) -> String {
    format!("service:{service_id}")
}

pub fn plan(inputs: &Inputs, plan: &mut SourcePlan) {
    // Pods whose entries stay as they are, because we cannot tell what they should be.
    let mut undecided = BTreeSet::new();
    let mut wanted = BTreeSet::new();
    let is_unlisted = |pod: &Pod| inputs.following.hide == Hide::Deregister && !pod.serves();
    for pod in inputs.pods.values().filter(|pod| !pod.finished) {
        let mut report = |unusable: Unusable, subject: String| {
            let message = format!("pod {}: {unusable}", pod.name);
            plan.conditions.push(Condition::new(Reason::InvalidPod, message).about(subject));
        };
        let request = annotations::read(pod).unwrap_or_else(|unusable| {
            report(unusable, pod.name.to_string());
            undecided.insert(pod.uid.as_str());
            Request::default()
        });
        let mut registrations = Vec::new();
        for (name, port) in &request.services {
            match (inputs.allow.check(&pod.name.namespace, name), &pod.ip) {
                (Err(cause), _) => {
                    report(Unusable::new(annotations::SERVICE, cause), format!("{} {name}", pod.name));
                    let name = served_name(&pod.name.namespace, name);
                    plan.dropped
                        .extend((!pod.terminating).then_some(Dropped { name, setting: Dropped::ALLOW }));
                }
                (Ok(()), _) if is_unlisted(pod) => {}
                (Ok(()), Some(ip)) => registrations.push(registration(pod, ip, name, *port, &request)),
                (Ok(()), None) => drop(undecided.insert(pod.uid.as_str())),
            }
        }
        for registration in registrations {
            wanted.insert(registration.id.clone());
            converge(pod, registration, inputs, plan);
        }
    }

    for (id, service) in
        inputs.on_agent.services.iter().filter(|(id, s)| owns(id, s) && !wanted.contains(*id))
    {
        let pod = inputs.pods.get(service.meta("pod-uid"));
        let why = match pod {
            None => "its pod is gone",
            Some(pod) if pod.finished => "its pod has finished",
            Some(pod) if inputs.allow.check(&pod.name.namespace, &service.name).is_err() => {
                "--allow forbids it"
            }
            Some(pod) if is_unlisted(pod) => "its pod is not Ready, and --hide is deregister",
            Some(pod) if undecided.contains(pod.uid.as_str()) => {
                let serves = pod.serves() && pod.ip.as_ref() == Some(&service.address);
                mirror_health(pod, id, if serves { Health::Passing } else { Health::Critical }, inputs, plan);
                continue;
            }
            Some(_) => "its pod no longer asks for it",
        };
        if inputs.may_delete {
            let [namespace, name, uid] =
                ["pod-namespace", "pod-name", "pod-uid"].map(|key| service.meta(key));
            let of = pod.is_none().then(|| GonePod::new(namespace, name, uid));
            plan.steps.push(Step::new(Action::Deregister { id: id.clone(), of }, why));
        } else if inputs.is_current
            && inputs.on_agent.checks.get(&check_id(id)).is_some_and(|check| check.status != Health::Critical)
        {
            // A token that sees too little removes nothing, but a dead address must not stay green.
            let action = Action::SetHealth { id: check_id(id), status: Health::Critical, output: why.into() };
            plan.steps.push(Step::new(action, why));
        }
    }
}

fn registration(pod: &Pod, ip: &str, name: &str, port: u16, request: &Request) -> Registration {
    let id = service_id(&pod.name.namespace, &pod.name.name, name);
    let own_meta = OWN_META.into_iter().zip([MANAGER, &pod.name.name, &pod.name.namespace, &pod.uid]);
    let check = CheckDefinition {
        id: check_id(&id),
        name: "Pod readiness".into(),
        status: health(pod),
        ttl: CHECK_TTL,
    };
    Registration {
        id,
        name: name.into(),
        address: ip.into(),
        port: port.into(),
        tags: request.tags.clone(),
        meta: request.meta.clone().into_iter().chain(own_meta.map(|(k, v)| (k.into(), v.into()))).collect(),
        weights: Weights { passing: request.weight.unwrap_or(1).into(), warning: 1 },
        checks: vec![check],
    }
}

fn health(pod: &Pod) -> Health {
    if pod.serves() { Health::Passing } else { Health::Critical }
}

/// One step at most for each entry, ordered so that no address is green before its pod is Ready.
fn converge(pod: &Pod, registration: Registration, inputs: &Inputs, plan: &mut SourcePlan) {
    let id = registration.id.as_str();
    let status = inputs.on_agent.checks.get(&check_id(id)).map(|check| check.status);
    let why = match inputs.on_agent.services.get(id) {
        Some(service) if !owns(id, service) => {
            let message = format!("pod {}: another writer has registered the ID {id}", pod.name);
            return plan.conditions.push(Condition::new(Reason::ServiceRefused, message).about(id));
        }
        None => Some("the agent lacks it"),
        Some(_) if status.is_none() => Some("its check is missing"),
        Some(service) if registration.matches(service) => None,
        // Registering again would keep the passing status, so that goes first.
        Some(_) if !pod.serves() && status != Some(Health::Critical) => None,
        Some(_) => Some("its pod has changed"),
    };
    plan.wanted.push(Wanted::new(&registration, SOURCE, Some(&pod.name), health(pod)));
    match why {
        Some(why) => plan.steps.push(Step::new(Action::Register(registration.into()), why)),
        None => {
            mirror_health(pod, id, health(pod), inputs, plan);
            if let Some(unchanged) = plan.unchanged.as_mut().filter(|_| status == Some(health(pod))) {
                unchanged.push(registration);
            }
        }
    }
}

fn mirror_health(pod: &Pod, service_id: &str, status: Health, inputs: &Inputs, plan: &mut SourcePlan) {
    let id = check_id(service_id);
    match inputs.on_agent.checks.get(&id) {
        Some(check) if check.status != status => {
            let state = match status {
                Health::Passing => "Ready",
                _ if pod.terminating => "terminating",
                _ => "not Ready",
            };
            let output = format!("Pod {} is {state}", pod.name);
            plan.steps
                .push(Step::new(Action::SetHealth { id, status, output }, format!("its pod is {state}")));
        }
        Some(_) => plan.keep_alive.push(id),
        None => {}
    }
}
