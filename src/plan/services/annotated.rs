//! The source of instances that pods ask for by their own annotations. Pure.

use super::annotations::{self, Asked};
use super::inputs::Inputs;
use super::instance::{Draft, Obstacle};
use super::options::Unusable;
use super::owned::{Instance, annotated_id, is_listed};
use super::table::Table;
use crate::model::consul::{Health, MANAGER, OWN_META, Registration};
use crate::model::kubernetes::{NO_ROOM, Pod};
use crate::model::{Condition, Reason, Source, Subject};
use crate::plan::brake::{Dropped, Setting, served_name};

pub fn desire<'a>(inputs: &Inputs<'a>, table: &mut Table<'a>) {
    for pod in inputs.pods.values().filter(|pod| !pod.finished) {
        if pod.is_stripped {
            let message = format!(
                "the labels and annotations of pod {} are not read: {NO_ROOM}, or it is too large",
                pod.name
            );
            table.refuse(pod, Condition::new(Reason::LimitExceeded, message).about(pod.name.to_string()));
        }
        match annotations::read(pod) {
            Ok(all_asked) => all_asked.iter().for_each(|asked| desire_one(pod, asked, inputs, table)),
            Err(unusable) => {
                table.refuse(pod, invalid(pod, "", &unusable));
                table.undecided.pods.insert((&pod.uid, None));
            }
        }
    }
}

fn desire_one<'a>(pod: &'a Pod, asked: &Asked, inputs: &Inputs, table: &mut Table<'a>) {
    if let Err(denial) = inputs.policy.allow.check(&pod.name.namespace, &asked.name) {
        table.refuse(pod, invalid(pod, &asked.name, &Unusable::denied(annotations::SERVICE, &denial)));
        let dropped =
            Dropped { name: served_name(&pod.name.namespace, &asked.name), setting: Setting::Allow };
        return table.findings.dropped.extend((!pod.terminating).then_some(dropped));
    }
    let id = annotated_id(&pod.name.namespace, &pod.name.name, &asked.name);
    let health = if is_listed(pod, &id, inputs) { Health::Passing } else { Health::Critical };
    match pod.ip.as_ref().map(|ip| registration(id, pod, ip, asked, health, inputs)) {
        Some(Ok(registration)) => {
            let source = Source::Annotation;
            return Instance { source, pod, service: None, registration, health }.enter(inputs, table);
        }
        Some(Err(Obstacle::Unusable(unusable))) => table.refuse(pod, invalid(pod, &asked.name, &unusable)),
        Some(Err(Obstacle::NodeUnknown)) => table.note_unread(Source::Annotation),
        None => {}
    }
    table.undecided.pods.insert((&pod.uid, None));
}

fn invalid(pod: &Pod, service: &str, unusable: &Unusable) -> Condition {
    Condition::new(Reason::InvalidPod, format!("pod {}: {unusable}", pod.name))
        .about(Subject::Pod { name: pod.name.to_string(), aspect: service.into() })
        .next(unusable.hint)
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
    Draft { id, name, pod, ip, port: *port, main_port: *port, health, options, marks }.finish(inputs)
}
