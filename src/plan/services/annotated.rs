//! The instances that pods ask for by their own annotations. Pure.

use super::annotations::{self, Asked};
use super::instance::{Draft, Obstacle};
use super::options::Unusable;
use super::owned::{Desired, Instance, annotated_id, is_listed};
use super::source::{Inputs, SourcePlan};
use crate::model::consul::{Health, MANAGER, OWN_META, Registration};
use crate::model::kubernetes::{NO_ROOM, Pod};
use crate::model::{Condition, Reason};
use crate::plan::brake::{Dropped, served_name};

pub fn desire<'a>(inputs: &Inputs<'a>, desired: &mut Desired<'a>, plan: &mut SourcePlan) {
    for pod in inputs.pods.values().filter(|pod| !pod.finished) {
        let invalid = |unusable: Unusable, subject: String| {
            Condition::new(Reason::InvalidPod, format!("pod {}: {unusable}", pod.name)).about(subject)
        };
        if pod.is_stripped {
            let message = format!(
                "the labels and annotations of pod {} are not read: {NO_ROOM}, or it is too large",
                pod.name
            );
            plan.conditions.push(Condition::new(Reason::LimitExceeded, message).about(pod.name.to_string()));
        }
        let all_asked = annotations::read(pod).unwrap_or_else(|unusable| {
            plan.conditions.push(invalid(unusable, pod.name.to_string()));
            desired.undecided.insert((&pod.uid, None));
            Vec::new()
        });
        for asked in &all_asked {
            let subject = || format!("{} {}", pod.name, asked.name);
            if let Err(cause) = inputs.policy.allow.check(&pod.name.namespace, &asked.name) {
                plan.conditions
                    .push(invalid(Unusable::new(annotations::SERVICE, cause), subject()).because_of_allow());
                let name = served_name(&pod.name.namespace, &asked.name);
                plan.dropped.extend((!pod.terminating).then_some(Dropped { name, setting: Dropped::ALLOW }));
                continue;
            }
            let id = annotated_id(&pod.name.namespace, &pod.name.name, &asked.name);
            let health = if is_listed(pod, &id, inputs) { Health::Passing } else { Health::Critical };
            match pod.ip.as_ref().map(|ip| registration(id, pod, ip, asked, health, inputs)) {
                Some(Ok(registration)) => {
                    desired.add(Instance { pod, service: None, registration, health }, inputs, plan);
                    continue;
                }
                Some(Err(Obstacle::Unusable(unusable))) => plan.conditions.push(invalid(unusable, subject())),
                Some(Err(Obstacle::NodeUnknown)) => plan.complete = false,
                None => {}
            }
            desired.undecided.insert((&pod.uid, None));
        }
    }
}

fn registration(
    id: String,
    pod: &Pod,
    ip: &str,
    asked: &Asked,
    health: Health,
    inputs: &Inputs,
) -> Result<Registration, Obstacle> {
    let Asked { name, port, options } = asked;
    let marks = OWN_META.into_iter().zip([MANAGER, &pod.name.name, &pod.name.namespace, &pod.uid]);
    let marks = marks.map(|(key, value)| (key.into(), value.into())).collect();
    Draft { id, name, pod, ip, port: *port, health, options, marks }.finish(inputs)
}
