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

use self::member::{Member, injected, kubernetes_check};
use self::registration::Obstacle;
use self::settings::MeshSettings;
use self::view::{Instance, MeshView};
use super::source::{ID_IS_TAKEN, Inputs, MAX_MANAGED, MAX_SERVICES_PER_POD, SourcePlan};
use crate::model::consul::{CONTROLLER, Definition, Health, STAND_IN, Service as AgentService, TtlCheck};
use crate::model::kubernetes::{Pod, PodName, Service};
use crate::model::{Action, Condition, Reason, Step, Wanted};
use crate::plan::brake::{Dropped, served_name};
use crate::util::clock::{Moment, secs};
use crate::util::parse;
use crate::util::text::excerpt;

pub const SOURCE: &str = "mesh";
/// The controller deletes a pod's ACL token only if it removes the pod's entry itself.
pub const HEAD_START: Duration = secs(30);
/// When the controller changes an entry that was right, it may know something that has yet to reach us.
pub const DEFER_FOR: Duration = secs(3);

/// An entry that was as we would have it.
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

    /// What a new agent lacks, nobody has removed.
    pub fn agent_restarted(&mut self) {
        self.agreements.clear();
    }

    pub fn plan(&mut self, inputs: &Inputs, is_partial: bool, plan: &mut SourcePlan) {
        // From an old list we would undo what the controller rightly does.
        if !inputs.is_current {
            return;
        }
        let mut earlier = std::mem::take(&mut self.agreements);
        let Self { settings, view, agreements } = self;
        let checked = inputs.on_agent.checks.values().map(|check| check.service_id.as_str()).collect();
        let (claimed, passed_over) = Default::default();
        let mut round = Round { settings, view, inputs, plan, claimed, checked, passed_over };
        for member in round.members() {
            let steps = round.converge(&member);
            round.claim_what_is_there(&member);
            let (uid, health) = (member.pod.uid.clone(), member.health());
            let agreed =
                earlier.remove(&member.id).filter(|agreed| (&agreed.uid, agreed.health) == (&uid, health));
            if steps.is_empty()
                && inputs
                    .on_agent
                    .services
                    .get(&member.id)
                    .is_some_and(|on_agent| on_agent.address == member.ip)
            {
                agreements.insert(member.id, Agreement { uid, health, broken_at: None });
                continue;
            }
            if let Some(mut agreed) = agreed {
                let due = *agreed.broken_at.get_or_insert(inputs.now) + DEFER_FOR;
                agreements.insert(member.id, agreed);
                if inputs.now < due {
                    round.plan.look_again(due);
                    continue;
                }
            }
            round.plan.steps.extend(steps);
        }
        round.retire_the_rest();
        if is_partial {
            // The smaller goes into the larger.
            earlier.extend(std::mem::take(agreements));
            *agreements = earlier;
        }
    }
}

struct Round<'a, 'p> {
    settings: &'a MeshSettings,
    view: &'a MeshView,
    inputs: &'a Inputs<'a>,
    plan: &'p mut SourcePlan,
    /// The IDs that belong to a member.
    claimed: BTreeSet<String>,
    /// The services that have a check.
    checked: BTreeSet<&'a str>,
    /// The UIDs of the pods that are past a limit.
    passed_over: BTreeSet<&'a str>,
}

impl<'a> Round<'a, '_> {
    fn services_in(&self, namespace: &str) -> Option<&'a BTreeMap<String, Arc<Service>>> {
        self.inputs.services.get(namespace)?.current()
    }

    fn members(&mut self) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        for pod in self.inputs.pods.values().filter(|pod| !pod.finished) {
            let Some(injected) = injected(pod, self.settings) else { continue };
            let services = self.services_in(&pod.name.namespace);
            self.plan.complete &= services.is_some();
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
                self.plan
                    .conditions
                    .push(Condition::new(Reason::LimitExceeded, message).about(pod.name.to_string()));
                self.passed_over.insert(&pod.uid);
            } else {
                members.append(&mut own);
            }
        }
        members
    }

    fn converge(&mut self, member: &Member) -> Vec<Step> {
        let ids = [member.id.clone(), member.proxy_id()];
        let on_agent = ids.each_ref().map(|id| self.inputs.on_agent.services.get(id));
        let mut present = on_agent.map(|on_agent| on_agent.filter(|on_agent| on_agent.address == member.ip));
        let check = member.check();
        let has_check = self.inputs.on_agent.checks.contains_key(&check.id);
        let is_ours_to_keep = present[0].is_some() && !(member.health_is_unknown() && has_check);
        let mut steps = Vec::from_iter(self.keep_true(check).filter(|_| is_ours_to_keep));
        // A registration that the agent broke off leaves an entry with no checks, and so passing, and with no file.
        // Only the controller adds a service's check afterwards.
        present[0] = present[0].filter(|on_agent| has_check || on_agent.mark("managed-by") != STAND_IN);
        present[1] = present[1].filter(|_| self.checked.contains(ids[1].as_str()));
        if member.is_legacy() {
            return steps;
        }
        for (id, on_agent) in ids.iter().zip(present).filter_map(|(id, on_agent)| Some((id, on_agent?))) {
            self.want(member, id, &on_agent.name, on_agent.port);
        }
        if present.iter().all(Option::is_some) {
            return steps;
        }
        // A StatefulSet's pod has the ID of the one that it replaces.
        for (id, other) in ids.iter().zip(on_agent).filter_map(|(id, on_agent)| Some((id, on_agent?))) {
            let instance = instance(id, other);
            if other.address == member.ip || instance.as_ref().is_some_and(|i| self.view.dead.contains_key(i))
            {
                continue;
            }
            if instance.is_none_or(|instance| self.pod_of(&instance).is_some()) {
                let message = format!("pod {}: the ID {} is another's", member.pod.name, excerpt(id, 200));
                self.plan
                    .conditions
                    .push(Condition::new(Reason::ServiceRefused, message).about(id).next(ID_IS_TAKEN));
            }
            return steps;
        }
        let missing = self.registrations(member).into_iter().flatten().zip(&ids).zip(on_agent).zip(present);
        for (((body, id), on_agent), _) in missing.filter(|(_, present)| present.is_none()) {
            if self.claimed.contains(id) {
                break;
            }
            let text = |key| body.get(key).and_then(Value::as_str).unwrap_or_default();
            self.want(member, id, text("Name"), body.get("Port").and_then(Value::as_i64).unwrap_or(0));
            let action = Action::FillIn {
                definition: Arc::new(Definition::new(id, &body)),
                replaces: on_agent.map(|on_agent| on_agent.address.clone()),
                check: (*id == member.id).then(|| member.check()),
            };
            let why = match on_agent {
                None => "the agent lacks it",
                Some(on_agent) if on_agent.address == member.ip => "its checks are missing",
                Some(_) => "a dead pod has its ID",
            };
            if *id == member.id {
                // The registration brings the check.
                steps.clear();
            } else {
                self.plan.proxies.insert(id.clone());
            }
            steps.push(Step::new(action, why));
        }
        steps
    }

    /// An entry at the member's address is not to be retired, even if it is broken and cannot be made again yet.
    fn claim_what_is_there(&mut self, member: &Member) {
        let services = &self.inputs.on_agent.services;
        let is_there = |id: &String| services.get(id).is_some_and(|on_agent| on_agent.address == member.ip);
        self.claimed.extend([member.id.clone(), member.proxy_id()].into_iter().filter(is_there));
    }

    fn registrations(&mut self, member: &Member) -> Option<[Value; 2]> {
        self.plan.has_room_for(member.injected.annotations.bytes()).then_some(())?;
        let allowed = self
            .inputs
            .policy
            .allow
            .check(&member.pod.name.namespace, member.name)
            .map_err(Obstacle::Invalid);
        if allowed.is_err() && !member.pod.terminating {
            let name = served_name(&member.pod.name.namespace, member.name);
            self.plan.dropped.push(Dropped { name, setting: Dropped::ALLOW });
        }
        let built = allowed.and_then(|()| registration::build(member, self.settings, self.view));
        // Once asked, the question stays for as long as anything might depend on the answer.
        self.plan.lookups.gateway_mode |= self.view.has_gateway_mode.is_some();
        match built {
            Ok(bodies) => return Some(bodies),
            Err(Obstacle::Invalid(cause)) => {
                let (pod, message) = (&member.pod.name, format!("pod {}: {cause}", member.pod.name));
                self.plan.conditions.push(
                    Condition::new(Reason::InvalidPod, message)
                        .about(format!("{pod} mesh"))
                        .because_of_allow(),
                );
            }
            Err(unknown) => {
                self.plan.complete = false;
                self.plan.lookups.gateway_mode |= unknown == Obstacle::GatewayModeUnknown;
            }
        }
        None
    }

    fn want(&mut self, member: &Member, id: &str, name: &str, port: i64) {
        self.claimed.insert(id.into());
        self.plan.wanted.push(Wanted {
            id: id.into(),
            name: name.into(),
            source: SOURCE,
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

    fn keep_true(&self, check: TtlCheck) -> Option<Step> {
        let Some(on_agent) = self.inputs.on_agent.checks.get(&check.id) else {
            return Some(Step::new(Action::AddCheck(check), "its service lacks it"));
        };
        let TtlCheck { id, status, output, .. } = check;
        let why =
            if status == Health::Passing { "its pod is Ready" } else { "its pod is not Ready, or gone" };
        (on_agent.status != status).then(|| Step::new(Action::SetHealth { id, status, output }, why))
    }

    fn pod_of(&self, instance: &Instance) -> Option<&'a Pod> {
        let is =
            |pod: &&Pod| pod.name == instance.pod && pod.ip.as_ref() == Some(&instance.ip) && !pod.finished;
        self.inputs.pods.values().map(Arc::as_ref).find(is)
    }

    /// The entries that no member has. Of the controller's, only those of dead pods are removed.
    fn retire_the_rest(&mut self) {
        let live: BTreeMap<_, _> = (self.inputs.pods.values().filter(|pod| !pod.finished))
            .filter_map(|pod| Some(((pod.name.name.as_str(), pod.ip.as_deref()?), pod)))
            .collect();
        for (id, on_agent) in &self.inputs.on_agent.services {
            // By name and address alone, since a pod's annotations can change the namespace in its meta.
            let pod = live.get(&(on_agent.mark("pod-name"), on_agent.address.as_str()));
            let is_ours = on_agent.mark("managed-by") == STAND_IN;
            let is_left_alone = |pod: &Pod| pod.serves() && !is_ours || self.passed_over.contains(&*pod.uid);
            if pod.is_some_and(|pod| is_left_alone(pod) || self.claimed.contains(id)) {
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
                self.plan.steps.extend(self.keep_true(kubernetes_check(&instance.pod, id, Health::Critical)));
            }
            if let Some(pod) = pod {
                // The controller does not see ours, so nobody else would remove it.
                if is_ours && is_down && !pod.terminating && self.inputs.may_delete {
                    let action = Action::Deregister { id: id.clone(), of: None };
                    self.plan.steps.push(Step::new(action, "its pod has left its Service"));
                }
                continue;
            }
            match dead_since.filter(|_| !self.claimed.contains(id)).map(|since| since + HEAD_START) {
                Some(due) if self.inputs.now < due => self.plan.look_again(due),
                Some(_) if self.inputs.may_delete => {
                    let why = "its pod is gone, and the controller has not removed it";
                    self.plan.steps.push(Step::new(Action::Deregister { id: id.clone(), of: None }, why));
                }
                _ => {}
            }
            self.plan.lookups.pods_to_check.insert(instance);
        }
    }
}

/// `None` unless the entry is plainly a mesh pod's.
fn instance(id: &str, on_agent: &AgentService) -> Option<Instance> {
    let name = |key| parse::name(on_agent.mark(key)).ok();
    let pod = PodName { namespace: name("k8s-namespace")?, name: name("pod-name")? };
    ([CONTROLLER, STAND_IN].contains(&on_agent.mark("managed-by"))
        && id == format!("{}-{}", pod.name, on_agent.name))
    .then(|| Instance { pod, ip: on_agent.address.clone() })
}
