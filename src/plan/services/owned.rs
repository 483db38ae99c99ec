//! The one path from a wanted instance to the agent, for the entries that are entirely ours. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::source::{Ending, ID_IS_TAKEN, Inputs, MAX_MANAGED, SourcePlan};
use crate::model::consul::{
    ALWAYS_PASSING_MARK, Health, MANAGER, POD_MARK, Registration, SERVICE_MARK, Service, probe_prefix,
    readiness_check,
};
use crate::model::kubernetes::Pod;
use crate::model::{Action, Condition, GonePod, Reason, Step, Wanted};
use crate::plan::policy::Hide;

pub struct Instance<'a> {
    pub pod: &'a Pod,
    /// The Kubernetes Service that asks for it. `None` if the pod's own annotation does.
    pub service: Option<&'a str>,
    pub registration: Registration,
    pub health: Health,
}

impl Instance<'_> {
    fn wanted(&self) -> Wanted {
        let source = if self.service.is_some() { Wanted::SERVICE } else { Wanted::ANNOTATION };
        let service = self.service.map(|name| format!("{}/{name}", self.pod.name.namespace));
        Wanted { service, ..Wanted::new(&self.registration, source, Some(&self.pod.name), self.health) }
    }

    fn is_unlisted(&self, inputs: &Inputs) -> bool {
        inputs.policy.following.hide == Hide::Deregister && self.health != Health::Passing
    }
}

/// What the sources make of the pods.
#[derive(Default)]
pub struct Desired<'a> {
    /// Each with whether the agent has it just so. Then its tags and meta have been dropped.
    instances: Vec<(Instance<'a>, bool)>,
    /// How many of them the agent lacks.
    new: usize,
    /// Pods by UID, each with a Service or none, whose entries stay because we cannot tell what they should be.
    pub undecided: BTreeSet<(&'a str, Option<&'a str>)>,
    /// The same, for all the Services of a namespace.
    pub unread: BTreeMap<&'a str, Unread>,
}

impl<'a> Desired<'a> {
    pub fn add(&mut self, mut instance: Instance<'a>, inputs: &Inputs, plan: &mut SourcePlan) {
        let is_unlisted = instance.is_unlisted(inputs);
        let (Instance { pod, service, registration, .. }, on_agent) = (&mut instance, inputs.on_agent);
        let entry = on_agent.services.get(&registration.id);
        let is_settled = entry.is_some_and(|entry| registration.matches(entry))
            && registration.checks.iter().all(|check| on_agent.checks.contains_key(&check.id))
            && inputs.renewed.is_none_or(|renewed| renewed.contains(&registration.id));
        if is_settled || is_unlisted {
            (registration.tags, registration.meta) = Default::default();
        } else if entry.is_none() && inputs.managed + self.new >= MAX_MANAGED {
            let message =
                format!("this node has its {MAX_MANAGED} services, so further pods are not registered");
            return plan.conditions.push(Condition::new(Reason::LimitExceeded, message).about("instances"));
        } else if !plan.has_room_for(registration.bytes()) {
            self.undecided.insert((&*pod.uid, *service));
            return plan.wanted.push(instance.wanted());
        }
        self.new += usize::from(entry.is_none() && !is_unlisted);
        self.instances.push((instance, is_settled));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unread {
    /// Its Services are a moment away.
    Pending,
    Failed,
}

/// Whose one of our entries is.
pub struct Owner<'a> {
    namespace: &'a str,
    pub pod: &'a str,
    pub uid: &'a str,
    pub service: Option<&'a str>,
}

impl<'a> Owner<'a> {
    /// The meta alone would not do: an annotation can give a mesh pod's entry any.
    pub fn of(id: &str, entry: &'a Service) -> Option<Self> {
        let [namespace, pod, uid] = ["pod-namespace", "pod-name", "pod-uid"].map(|key| entry.mark(key));
        if entry.mark("managed-by") == MANAGER && id == annotated_id(namespace, pod, &entry.name) {
            return Some(Self { namespace, pod, uid, service: None });
        }
        let hash = id.strip_prefix(&entry.name)?.strip_prefix('-')?;
        let [namespace, pod, uid] = entry.mark(POD_MARK).split('/').collect::<Vec<_>>().try_into().ok()?;
        (hash.len() == 12 && hash.chars().all(|c| c.is_ascii_hexdigit())).then(|| Self {
            namespace,
            pod,
            uid,
            service: Some(entry.mark(SERVICE_MARK)),
        })
    }
}

pub fn annotated_id(namespace: &str, pod: &str, service: &str) -> String {
    format!("{namespace}_{pod}_{service}")
}

/// Catalog sync's, which leaves alone an entry whose ID it knows.
pub fn endpoint_id(name: &str, ip: &str) -> String {
    let hash = sha1_smol::Sha1::from(format!("{name}-{ip}")).digest().to_string();
    format!("{name}-{}", hash.get(..12).unwrap_or_default())
}

/// Whether a pod's instance should pass its readiness check. A terminating pod that is still Ready keeps an
/// instance that passes, which [`ending`](super::ending) then hides unless it is the last.
pub fn is_listed(pod: &Pod, id: &str, inputs: &Inputs) -> bool {
    let passes = || {
        let (entry, check) =
            (inputs.on_agent.services.get(id), inputs.on_agent.checks.get(&readiness_check(id)));
        let is_its =
            |entry| Owner::of(id, entry).is_some_and(|it| it.uid == pod.uid) && is_reached_by(pod, id, entry);
        entry.is_some_and(is_its) && check.is_some_and(|check| check.status == Health::Passing)
    };
    pod.serves() || pod.ready && pod.terminating && passes()
}

/// For an instance that is passing.
fn note_if_ending(pod: &Pod, id: &str, entry: &Service, plan: &mut SourcePlan) {
    if pod.terminating && !entry.has_mark(ALWAYS_PASSING_MARK) {
        let (why, removal) =
            (format!("its pod {} is terminating", pod.name), Action::Deregister { id: id.into(), of: None });
        plan.endings.insert(id.into(), Ending { why, serves: true, removal: Some(removal) });
    }
}

pub fn plan(mut desired: Desired, inputs: &Inputs, plan: &mut SourcePlan) {
    let mut instances = std::mem::take(&mut desired.instances);
    // Pods that share an address share an endpoint's ID. The one that serves gets it.
    instances.sort_by_key(|(instance, _)| (instance.health, instance.pod.terminating));
    let (mut wanted, mut unlisted) = (BTreeSet::new(), BTreeSet::new());
    for (instance, is_settled) in instances {
        if instance.is_unlisted(inputs) {
            unlisted.insert(instance.registration.id);
        } else if wanted.insert(instance.registration.id.clone()) {
            converge(instance, is_settled, inputs, plan);
        }
    }
    for (id, entry) in inputs.on_agent.services.iter().filter(|(id, _)| !wanted.contains(*id)) {
        if let Some(owner) = Owner::of(id, entry) {
            retire(id, entry, &owner, unlisted.contains(id), &desired, inputs, plan);
        }
    }
}

/// One write at a time, ordered so that no address is green before its pod is Ready.
fn converge(instance: Instance, is_settled: bool, inputs: &Inputs, plan: &mut SourcePlan) {
    let wanted = instance.wanted();
    let Instance { pod, service, registration, health } = instance;
    let (id, checks) = (registration.id.clone(), &inputs.on_agent.checks);
    let status = checks.get(&readiness_check(&id)).map(|check| check.status);
    let why = match inputs.on_agent.services.get(&id) {
        Some(entry) if Owner::of(&id, entry).is_none() => {
            let message = format!("pod {}: another writer has registered the ID {id}", pod.name);
            return plan
                .conditions
                .push(Condition::new(Reason::ServiceRefused, message).about(id).next(ID_IS_TAKEN));
        }
        None => Some("the agent lacks it"),
        Some(_) if is_settled => None,
        Some(_) if status.is_none() => Some("its check is missing"),
        // Registering again would keep the passing status, so that goes first.
        Some(_) if health != Health::Passing && status != Some(Health::Critical) => None,
        // The tag of catalog sync can follow the health, so that callers wait for one write and not two.
        Some(entry)
            if service.is_some() && status != Some(health) && lacks_only_first_tag(entry, &registration) =>
        {
            None
        }
        Some(entry) if !registration.matches(entry) => Some("its pod has changed"),
        Some(_) if registration.checks.iter().any(|check| !checks.contains_key(&check.id)) => {
            Some("its check is missing")
        }
        Some(_) => None,
    };
    plan.wanted.push(wanted);
    if let Some(entry) = inputs.on_agent.services.get(&id).filter(|_| health == Health::Passing) {
        note_if_ending(pod, &id, entry, plan);
    }
    if let Some(why) = why {
        return plan.steps.push(Step::new(Action::Register(registration.into()), why));
    }
    mirror_health(pod, &id, health, inputs, plan);
    let prefix = probe_prefix(&id);
    let probes = checks.range(prefix.clone()..).take_while(|(check, _)| check.starts_with(&prefix));
    for (check, _) in probes.filter(|(check, _)| registration.checks.iter().all(|own| own.id != **check)) {
        plan.steps.push(Step::new(Action::DropCheck(check.clone()), "no annotation asks for it"));
    }
    if let Some(unchanged) = plan.unchanged.as_mut().filter(|_| status == Some(health) && !is_settled) {
        unchanged.push(registration);
    }
}

fn lacks_only_first_tag(entry: &Service, registration: &Registration) -> bool {
    registration.matches_with_tags(entry, registration.tags.get(1..).unwrap_or_default())
}

/// For an entry of ours that no source wants.
fn retire(
    id: &str,
    entry: &Service,
    owner: &Owner,
    unlisted: bool,
    desired: &Desired,
    inputs: &Inputs,
    plan: &mut SourcePlan,
) {
    const UNLISTED: &str = "its pod is not Ready, and --hide is deregister";
    let pod = inputs.pods.get(owner.uid);
    let unread = owner.service.and_then(|_| desired.unread.get(owner.namespace));
    let why = match pod {
        None => "its pod is gone",
        Some(pod) if pod.finished => "its pod has finished",
        Some(pod) if inputs.policy.allow.check(&pod.name.namespace, &entry.name).is_err() => {
            "--allow forbids it"
        }
        Some(_) if unlisted => UNLISTED,
        Some(_) if unread == Some(&Unread::Pending) => return,
        Some(pod)
            if pod.is_stripped
                || unread.is_some()
                || desired.undecided.contains(&(owner.uid, owner.service)) =>
        {
            let serves =
                is_listed(pod, id, inputs) || owner.service.is_some() && entry.has_mark(ALWAYS_PASSING_MARK);
            if !serves && inputs.policy.following.hide == Hide::Deregister {
                UNLISTED
            } else {
                let serves = serves && is_reached_by(pod, id, entry);
                if serves {
                    note_if_ending(pod, id, entry, plan);
                }
                return mirror_health(
                    pod,
                    id,
                    if serves { Health::Passing } else { Health::Critical },
                    inputs,
                    plan,
                );
            }
        }
        Some(_) if owner.service.is_some() => "no Service asks for it",
        Some(_) => "its pod no longer asks for it",
    };
    let check = readiness_check(id);
    if inputs.may_delete {
        let of = pod.is_none().then(|| GonePod::new(owner.namespace, owner.pod, owner.uid));
        plan.steps.push(Step::new(Action::Deregister { id: id.into(), of }, why));
    } else if inputs.is_current
        && inputs.on_agent.checks.get(&check).is_some_and(|check| check.status != Health::Critical)
    {
        // A token that sees too little removes nothing, but a dead address must not stay green.
        plan.steps.push(Step::new(
            Action::SetHealth { id: check, status: Health::Critical, output: why.into() },
            why,
        ));
    }
}

/// Whether the entry still leads to the pod, whose address changes when its sandbox is made again.
pub fn is_reached_by(pod: &Pod, id: &str, entry: &Service) -> bool {
    let mut ips = [&pod.ip, &pod.second_ip].into_iter().flatten();
    ips.any(|ip| *ip == entry.address || id == endpoint_id(&entry.name, ip))
        || entry.port.try_into().is_ok_and(|port| pod.answers_on_node(&entry.address, port))
}

fn mirror_health(pod: &Pod, service_id: &str, status: Health, inputs: &Inputs, plan: &mut SourcePlan) {
    let id = readiness_check(service_id);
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
