//! Pods that consul-k8s has injected. We register what is missing until its controller adopts that, keep the
//! Kubernetes check true, and remove what is dead once the controller has had its turn. Pure.

pub mod member;
mod registration;
pub mod settings;
#[cfg(test)]
mod tests;
mod upstreams;
pub mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use self::member::{Member, injected};
use self::registration::Obstacle;
use self::settings::MeshSettings;
use self::view::{Instance, MeshView};
use super::converge::follow_pod;
use super::inputs::{Inputs, Trust};
use super::table::{
    Body, Held, ID_IS_TAKEN, Intent, MAX_MANAGED, MAX_SERVICES_PER_POD, Proof, Readiness, Table,
};
use crate::model::consul::{CONTROLLER, Definition, Health, STAND_IN, Service as AgentService};
use crate::model::kubernetes::{Pod, PodName, Service};
use crate::model::{Condition, Reason, Source, Subject, Wanted};
use crate::plan::brake::{Dropped, Setting, served_name};
use crate::util::clock::{Moment, secs};
use crate::util::parse;
use crate::util::text::excerpt;

/// The controller deletes a pod's ACL token only if it removes the pod's entry itself.
pub const HEAD_START: Duration = secs(30);
/// When the controller changes an entry that was right, it may know something that has yet to reach us.
pub const DEFER_FOR: Duration = secs(3);

/// A mesh service that the agent held just as we would have it, until `broken_at`.
struct Agreement {
    uid: String,
    health: Health,
    broken_at: Option<Moment>,
}

pub struct Mesh {
    settings: MeshSettings,
    pub view: MeshView,
    agreements: BTreeMap<String, Agreement>,
}

impl Mesh {
    pub fn new(settings: MeshSettings) -> Self {
        Self { settings, view: MeshView::default(), agreements: BTreeMap::new() }
    }

    /// Forgets the agreements: what a new agent lacks, the controller has not removed.
    pub fn agent_restarted(&mut self) {
        self.agreements.clear();
    }

    pub fn desire<'a>(&mut self, inputs: &Inputs<'a>, table: &mut Table<'a>) {
        // From an old list we would undo what the controller rightly does.
        if inputs.trust == Trust::Stale {
            return;
        }
        let mut earlier = std::mem::take(&mut self.agreements);
        let Self { settings, view, agreements } = self;
        let checked = inputs.on_agent.checks.values().map(|check| check.service_id.as_str()).collect();
        let mut round = Round { settings, view, inputs, table, checked, passed_over: BTreeSet::new() };
        for member in round.members() {
            let ids = round.enter(&member);
            let (uid, health) = (member.pod.uid.clone(), member.health());
            // The controller fails a pod for its shut readiness gate, which waits for that very check.
            let agreed = earlier.remove(&member.id).filter(|_| member.pod.shut_gate.is_none());
            let agreed = agreed.filter(|agreed| (&agreed.uid, agreed.health) == (&uid, health));
            if ids.contains(&member.id) && ids.iter().all(|id| round.is_settled(id)) {
                agreements.insert(member.id, Agreement { uid, health, broken_at: None });
            } else if let Some(mut agreed) = agreed {
                let due = *agreed.broken_at.get_or_insert(inputs.now) + DEFER_FOR;
                agreements.insert(member.id, agreed);
                if inputs.now < due {
                    ids.iter().for_each(|id| *round.table.entry(id) = Default::default());
                    round.table.look_again(due);
                }
            }
        }
        round.retire_the_rest();
    }
}

/// One filling of the table.
struct Round<'a, 'r> {
    settings: &'r MeshSettings,
    view: &'r MeshView,
    inputs: &'r Inputs<'a>,
    table: &'r mut Table<'a>,
    /// The services that have a check.
    checked: BTreeSet<&'a str>,
    /// The UIDs of the pods that are past a limit.
    passed_over: BTreeSet<&'a str>,
}

impl<'a> Round<'a, '_> {
    fn services_in(&self, namespace: &str) -> Option<&'a BTreeMap<String, Arc<Service>>> {
        self.inputs.observed.services.get(namespace)?.current()
    }

    fn members(&mut self) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        for pod in self.inputs.pods.values().filter(|pod| !pod.finished) {
            let Some(injected) = injected(pod, self.settings) else { continue };
            let services = self.services_in(&pod.name.namespace);
            if services.is_none() {
                self.table.note_unread(Source::Mesh);
            }
            let services = services.into_iter().flat_map(BTreeMap::values);
            let mut own: Vec<_> = services.filter_map(|service| Member::of(pod, injected, service)).collect();
            // Two Services can lead to one ID. The one that the controller wrote last decides its health.
            let wrote = |member: &Member| {
                let on_agent = self.inputs.on_agent.services.get(&member.id);
                on_agent.is_some_and(|on_agent| on_agent.mark("k8s-service-name") == member.service.name)
            };
            own.sort_by(|a, b| (&a.id, !wrote(a)).cmp(&(&b.id, !wrote(b))));
            own.dedup_by(|a, b| a.id == b.id);
            if own.len() > MAX_SERVICES_PER_POD || members.len() + own.len() > MAX_MANAGED / 2 {
                let message = format!(
                    "pod {} is left to the controller: the limits are {MAX_SERVICES_PER_POD} Services for a pod, \
                     and {} mesh services on a node",
                    pod.name,
                    MAX_MANAGED / 2
                );
                self.table
                    .refuse(pod, Condition::new(Reason::LimitExceeded, message).about(pod.name.to_string()));
                self.passed_over.insert(&pod.uid);
            } else {
                members.append(&mut own);
            }
        }
        members
    }

    /// Enters a member's service and its proxy in the table. Returns the IDs that it has entered.
    fn enter(&mut self, member: &Member) -> Vec<String> {
        let (ids, on_agent) = ([member.id.clone(), member.proxy_id()], self.inputs.on_agent);
        let services = ids.each_ref().map(|id| on_agent.services.get(id));
        let has_check = on_agent.checks.contains_key(&member.check().id);
        let (mut entered, mut lacking) = (Vec::new(), Vec::new());
        for (id, service) in ids.iter().zip(services) {
            self.table.findings.need(member.pod, id);
            let Some(service) = service.filter(|service| service.address == member.ip) else {
                lacking.push((id, if service.is_some() { Held::OfDeadPod } else { Held::Absent }));
                continue;
            };
            // A service at the member's address is not retired, even if it is broken and cannot be made again yet.
            let entry = self.table.entry(id);
            entered.push(id.clone());
            if *id == member.id && !(member.health_is_unknown() && has_check) {
                entry.readiness = Some(Readiness::Mesh(member.pod.name.clone(), member.health()));
            }
            // A registration that the agent broke off leaves a service with no checks, which passes, and no file.
            // Only the controller adds a service's check afterwards.
            let is_whole = match *id == member.id {
                true => has_check || service.mark("managed-by") != STAND_IN,
                false => self.checked.contains(id.as_str()),
            };
            if !is_whole {
                lacking.push((id, Held::Unfinished));
            } else if !member.is_legacy() {
                self.want(member, id, &service.name, service.port);
            }
        }
        if lacking.is_empty() || member.is_legacy() || !lacking.iter().all(|(id, _)| self.is_free(id, member))
        {
            return entered;
        }
        for (body, id) in self.registrations(member).into_iter().flatten().zip(&ids) {
            let Some((_, held)) = lacking.iter().find(|(lacking, _)| *lacking == id) else { continue };
            if self.table.entries.contains_key(id) && !entered.contains(id) {
                break;
            }
            let name = body.get("Name").and_then(Value::as_str).unwrap_or_default();
            self.want(member, id, name, body.get("Port").and_then(Value::as_i64).unwrap_or(0));
            let body = Body::StandIn {
                definition: Arc::new(Definition::new(id, &body)),
                replaces: on_agent.services.get(id).map(|service| service.address.clone()),
                check: (*id == member.id).then(|| member.check()),
            };
            self.table.entry(id).intent = Intent::Present(body, *held);
            entered.push(id.clone());
        }
        entered
    }

    /// Whether the member may register this ID. A StatefulSet's pod has the ID of the pod that it replaces, and
    /// must wait until that one is known to be dead.
    fn is_free(&mut self, id: &str, member: &Member) -> bool {
        let Some(other) = self.inputs.on_agent.services.get(id).filter(|other| other.address != member.ip)
        else {
            return true;
        };
        let instance = instance(id, other);
        let is_dead = instance.as_ref().is_some_and(|instance| self.view.dead.contains_key(instance));
        if !is_dead && instance.is_none_or(|instance| self.pod_of(&instance).is_some()) {
            let message = format!("pod {}: the ID {} is another's", member.pod.name, excerpt(id, 200));
            self.table.refuse(
                member.pod,
                Condition::new(Reason::ServiceRefused, message).about(id).next(ID_IS_TAKEN),
            );
        }
        is_dead
    }

    /// Whether the agent holds what this entry asks for.
    fn is_settled(&self, id: &str) -> bool {
        self.table.entries.get(id).is_some_and(|entry| {
            let health =
                entry.readiness.as_ref().and_then(|check| follow_pod(id, check, self.inputs.on_agent));
            matches!(entry.intent, Intent::Keep) && health.is_none()
        })
    }

    /// The bodies that register the member's service and its proxy. `None` if they cannot be made now.
    fn registrations(&mut self, member: &Member) -> Option<[Value; 2]> {
        self.table.reserve(member.injected.annotations.bytes()).then_some(())?;
        let (pod, findings) = (&member.pod.name, &mut self.table.findings);
        let invalid = |cause: String| {
            let subject = Subject::Pod { name: pod.to_string(), aspect: "mesh".into() };
            Condition::new(Reason::InvalidPod, format!("pod {pod}: {cause}")).about(subject)
        };
        // Once asked, the question stays for as long as anything might depend on the answer.
        findings.lookups.gateway_mode |= self.view.has_gateway_mode.is_some();
        if let Err(denial) = self.inputs.policy.allow.check(&pod.namespace, member.name) {
            let dropped = Dropped { name: served_name(&pod.namespace, member.name), setting: Setting::Allow };
            findings.dropped.extend((!member.pod.terminating).then_some(dropped));
            self.table.refuse(member.pod, invalid(denial.to_string()).next(denial.hint()));
            return None;
        }
        match registration::build(member, self.settings, self.view) {
            Ok(bodies) => return Some(bodies),
            Err(Obstacle::Invalid(cause)) => self.table.refuse(member.pod, invalid(cause)),
            Err(unknown) => {
                findings.lookups.gateway_mode |= unknown == Obstacle::GatewayModeUnknown;
                self.table.note_unread(Source::Mesh);
            }
        }
        None
    }

    fn want(&mut self, member: &Member, id: &str, name: &str, port: i64) {
        self.table.findings.wanted.push(Wanted {
            id: id.into(),
            name: name.into(),
            source: Source::Mesh,
            pod: Some(member.pod.name.to_string()),
            service: None,
            address: member.ip.into(),
            port,
            health: member.health(),
            awaited: true,
            vouched_for: self.inputs.policy.allow.check(&member.pod.name.namespace, member.name).is_ok(),
            has_role: false,
        });
    }

    fn pod_of(&self, instance: &Instance) -> Option<&'a Pod> {
        let is =
            |pod: &&Pod| pod.name == instance.pod && pod.ip.as_ref() == Some(&instance.ip) && !pod.finished;
        self.inputs.pods.values().map(Arc::as_ref).find(is)
    }

    /// Enters the mesh services that no member has. Of the controller's, only those of dead pods are removed.
    fn retire_the_rest(&mut self) {
        let live: BTreeMap<_, _> = (self.inputs.pods.values().filter(|pod| !pod.finished))
            .filter_map(|pod| Some(((pod.name.name.as_str(), pod.ip.as_deref()?), pod)))
            .collect();
        for (id, on_agent) in &self.inputs.on_agent.services {
            // By name and address alone, since a pod's annotations can change the namespace in its meta.
            let pod = live.get(&(on_agent.mark("pod-name"), on_agent.address.as_str()));
            let is_ours = on_agent.mark("managed-by") == STAND_IN;
            let is_left_alone = |pod: &Pod| pod.serves() && !is_ours || self.passed_over.contains(&*pod.uid);
            let is_members = self.table.entries.contains_key(id);
            if pod.is_some_and(|pod| is_left_alone(pod) || is_members) {
                continue;
            }
            let Some(instance) =
                instance(id, on_agent).filter(|i| is_ours || self.settings.covers(&i.pod.namespace))
            else {
                continue;
            };
            let dead_since = self.view.dead.get(&instance).copied();
            let is_down = pod.map_or(dead_since.is_some(), |pod| {
                let is_read = |all: &BTreeMap<_, Arc<Service>>| {
                    all.get(on_agent.mark("k8s-service-name")).is_none_or(|service| !service.is_partial)
                };
                injected(pod, self.settings).is_some()
                    && self.services_in(&pod.name.namespace).is_some_and(is_read)
            });
            // A proxy follows its service, through the alias check.
            if is_down && on_agent.kind.is_empty() {
                self.table.entry(id).readiness =
                    Some(Readiness::Mesh(instance.pod.clone(), Health::Critical));
            }
            let remove = |why: &str| Intent::Remove { why: why.into(), proof: Proof::None };
            if let Some(pod) = pod {
                // The controller does not see ours, so nobody else would remove it.
                if is_ours && is_down && !pod.terminating {
                    self.table.entry(id).intent = remove("its pod has left its Service");
                }
                continue;
            }
            match dead_since.filter(|_| !is_members).map(|since| since + HEAD_START) {
                Some(due) if self.inputs.now < due => self.table.look_again(due),
                Some(_) => {
                    self.table.entry(id).intent =
                        remove("its pod is gone, and the controller has not removed it")
                }
                None => {}
            }
            self.table.findings.lookups.pods_to_check.insert(instance);
        }
    }
}

/// The pod that a service on the agent names. `None` unless the service is plainly a mesh pod's.
fn instance(id: &str, on_agent: &AgentService) -> Option<Instance> {
    let name = |key| parse::name(on_agent.mark(key)).ok();
    let pod = PodName { namespace: name("k8s-namespace")?, name: name("pod-name")? };
    ([CONTROLLER, STAND_IN].contains(&on_agent.mark("managed-by"))
        && id == format!("{}-{}", pod.name, on_agent.name))
    .then(|| Instance { pod, ip: on_agent.address.clone() })
}
