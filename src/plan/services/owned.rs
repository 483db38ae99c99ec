//! The table's entries for services that are entirely ours: those of annotated pods and Kubernetes Services. Pure.

use super::inputs::Inputs;
use super::table::{
    Body, Ending, Entry, Held, ID_IS_TAKEN, Intent, MAX_MANAGED, Proof, Readiness, Table, Unread,
};
use crate::model::consul::{
    ALWAYS_PASSING_MARK, Health, MANAGER, POD_MARK, Registration, SERVICE_MARK, Service, probe_prefix,
    readiness_check,
};
use crate::model::kubernetes::Pod;
use crate::model::{Condition, GonePod, Reason, Source, Wanted};
use crate::plan::policy::Hide;

const UNLISTED: &str = "its pod is not Ready, and --hide is deregister";

/// One pod as an instance of one service.
pub struct Instance<'a> {
    pub source: Source,
    pub pod: &'a Pod,
    /// The Kubernetes Service that asks for the instance, if one does.
    pub service: Option<&'a str>,
    pub registration: Registration,
    pub health: Health,
}

impl<'a> Instance<'a> {
    /// Enters the instance in the table, unless a limit, another writer or a fitter pod is in the way.
    pub fn enter(self, inputs: &Inputs, table: &mut Table<'a>) {
        let (Self { pod, health, .. }, id) = (&self, &self.registration.id);
        table.findings.need(pod, id);
        let (on_agent, rival) = (inputs.on_agent.services.get(id), table.entries.get(id));
        if inputs.policy.following.hide == Hide::Deregister && *health != Health::Passing {
            table.undecided.unlisted.insert(id.clone());
            return;
        }
        // Pods that share an address share an endpoint's ID. The pod that serves gets it, or else the first.
        if let Some(Entry { readiness: Some(Readiness::Own(other, its_health)), .. }) = rival
            && (*its_health, other.terminating) <= (*health, pod.terminating)
        {
            return;
        }
        if on_agent.is_some_and(|service| Owner::of(id, service).is_none()) {
            let message = format!("pod {}: another writer has registered the ID {id}", pod.name);
            return table
                .refuse(pod, Condition::new(Reason::ServiceRefused, message).about(id).next(ID_IS_TAKEN));
        }
        let is_new = on_agent.is_none() && rival.is_none();
        if is_new && table.managed >= MAX_MANAGED {
            let message =
                format!("this node has its {MAX_MANAGED} services, so further pods are not registered");
            return table.refuse(pod, Condition::new(Reason::LimitExceeded, message).about("instances"));
        }
        if rival.is_some() {
            table.findings.wanted.retain(|wanted| wanted.id != *id);
        }
        table.findings.wanted.push(self.wanted());
        let held = self.held(inputs);
        if held.is_some() && !table.reserve(self.registration.bytes()) {
            table.undecided.pods.insert((&pod.uid, self.service));
            return;
        }
        table.managed += usize::from(is_new);
        let (id, surplus_checks) = (id.clone(), self.surplus_checks(inputs));
        let entry = Entry {
            ending: on_agent.and_then(|service| ending(pod, service, *health)),
            offer: self.registration.offer(),
            readiness: Some(Readiness::Own(self.pod, *health)),
            intent: held
                .map_or(Intent::Keep, |held| Intent::Present(Body::Own(self.registration.into()), held)),
            surplus_checks,
        };
        table.entries.insert(id, entry);
    }

    fn wanted(&self) -> Wanted {
        let service = self.service.map(|name| format!("{}/{name}", self.pod.name.namespace));
        Wanted { service, ..Wanted::new(&self.registration, self.source, Some(&self.pod.name), self.health) }
    }

    /// `None` if the agent holds the registration just as it should be.
    fn held(&self, Inputs { on_agent, observed, .. }: &Inputs) -> Option<Held> {
        let registration = &self.registration;
        let Some(service) = on_agent.services.get(&registration.id) else { return Some(Held::Absent) };
        if !on_agent.checks.contains_key(&readiness_check(&registration.id)) {
            Some(Held::Unfinished)
        } else if !registration.matches(service)
            || registration.checks.iter().any(|check| !on_agent.checks.contains_key(&check.id))
        {
            Some(Held::Outdated)
        } else {
            observed.renewal.is_due_for(&registration.id).then_some(Held::OldToken)
        }
    }

    fn surplus_checks(&self, inputs: &Inputs) -> Vec<String> {
        let prefix = probe_prefix(&self.registration.id);
        let probes = inputs.on_agent.checks.range(prefix.clone()..).map(|(id, _)| id);
        let is_surplus = |id: &&String| self.registration.checks.iter().all(|own| own.id != **id);
        probes.take_while(|id| id.starts_with(&prefix)).filter(is_surplus).cloned().collect()
    }
}

/// The pod that one of our own services on the agent belongs to.
pub struct Owner<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    pub uid: &'a str,
    pub service: Option<&'a str>,
}

impl<'a> Owner<'a> {
    /// `None` unless both meta and ID are ours. An annotation can give a mesh pod's service any meta.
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

/// The ID that catalog sync would use. Sync leaves alone a service whose ID it knows.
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

/// A passing instance of a terminating pod is hidden once it has a sibling.
fn ending(pod: &Pod, service: &Service, health: Health) -> Option<Ending> {
    let is_ending = health == Health::Passing && pod.terminating && !service.has_mark(ALWAYS_PASSING_MARK);
    let why = || format!("its pod {} is terminating", pod.name);
    is_ending.then(|| Ending { why: why(), serves: true, removal: Some(Proof::None) })
}

/// Makes an entry for each of our services on the agent that no source has entered.
pub fn retire<'a>(inputs: &Inputs<'a>, table: &mut Table<'a>) {
    for (id, service) in &inputs.on_agent.services {
        if let Some(owner) = Owner::of(id, service).filter(|_| !table.entries.contains_key(id)) {
            *table.entry(id) = retired(id, service, &owner, inputs, table);
        }
    }
}

fn retired<'a>(id: &str, service: &Service, owner: &Owner, inputs: &Inputs<'a>, table: &Table) -> Entry<'a> {
    let remove = |why: &str, proof| Entry {
        intent: Intent::Remove { why: why.into(), proof },
        readiness: Some(Readiness::Retired),
        ..Entry::default()
    };
    let Some(pod) = inputs.pods.get(owner.uid) else {
        return remove(
            "its pod is gone",
            Proof::PodIsGone(GonePod::new(owner.namespace, owner.pod, owner.uid)),
        );
    };
    let unread = owner.service.and_then(|_| table.undecided.namespaces.get(owner.namespace));
    let is_undecided =
        pod.is_stripped || unread.is_some() || table.undecided.pods.contains(&(owner.uid, owner.service));
    let serves =
        is_listed(pod, id, inputs) || owner.service.is_some() && service.has_mark(ALWAYS_PASSING_MARK);
    let why = if pod.finished {
        "its pod has finished"
    } else if inputs.policy.allow.check(&pod.name.namespace, &service.name).is_err() {
        "--allow forbids it"
    } else if table.undecided.unlisted.contains(id) {
        UNLISTED
    } else if unread == Some(&Unread::Pending) {
        return Entry::default();
    } else if is_undecided && !serves && inputs.policy.following.hide == Hide::Deregister {
        UNLISTED
    } else if is_undecided {
        // The definition stays, and its health still follows the pod.
        let health =
            if serves && is_reached_by(pod, id, service) { Health::Passing } else { Health::Critical };
        let (readiness, ending) = (Some(Readiness::Own(pod, health)), ending(pod, service, health));
        return Entry { readiness, ending, ..Entry::default() };
    } else if owner.service.is_some() {
        "no Service asks for it"
    } else {
        "its pod no longer asks for it"
    };
    remove(why, Proof::None)
}

/// Whether the entry still leads to the pod, whose address changes when its sandbox is made again.
pub fn is_reached_by(pod: &Pod, id: &str, entry: &Service) -> bool {
    let mut ips = [&pod.ip, &pod.second_ip].into_iter().flatten();
    ips.any(|ip| *ip == entry.address || id == endpoint_id(&entry.name, ip))
        || entry.port.try_into().is_ok_and(|port| pod.answers_on_node(&entry.address, port))
}
