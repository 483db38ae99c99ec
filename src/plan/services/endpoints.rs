//! This node's pods as endpoints of Kubernetes Services, registered as consul-k8s's catalog sync would. Pure.

mod request;
pub mod settings;
pub mod takeover;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::request::{Listing, NAME, POD_META, Refusal, Request};
use self::settings::ServiceSettings;
use super::inputs::Inputs;
use super::instance::{Draft, Obstacle};
use super::options::{MAX_META, Unusable};
use super::owned::{Instance, Owner, endpoint_id, is_listed};
use super::table::{Entry, MAX_MANAGED, MAX_SERVICES_PER_POD, Readiness, Table, Unread};
use crate::model::consul::{ALWAYS_PASSING_MARK, Health, Meta, POD_MARK, SERVICE_MARK};
use crate::model::kubernetes::{Pod, SERVICE_SYNC, Service};
use crate::model::{Condition, LeftOut, Reason, Source, Subject, View};
use crate::plan::brake::{Dropped, Setting, served_name};

/// For `/status`, which need not grow with the Services of a namespace.
const MAX_LEFT_OUT: usize = 500;

pub fn desire<'a>(inputs: &Inputs<'a>, table: &mut Table<'a>) {
    let Some(settings) = &inputs.observed.endpoints else { return };
    let mut by_namespace: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
    for pod in inputs.pods.values().filter(|pod| !pod.finished && settings.covers(&pod.name.namespace)) {
        by_namespace.entry(&pod.name.namespace).or_default().push(pod);
    }
    let owners = inputs.on_agent.services.iter().filter_map(|(id, entry)| Owner::of(id, entry));
    let held = owners.filter_map(|owner| Some((owner.uid, owner.service?))).collect();
    let (taken, contested) = Default::default();
    let mut round = Round { settings, note: settings.note(), taken, held, contested, inputs, table };
    for (namespace, pods) in by_namespace {
        for service in round.services_in(namespace) {
            let may_select = |pod: &&Pod| service.is_partial || service.selects(pod);
            let selected: Vec<_> = pods.iter().copied().filter(may_select).collect();
            if !selected.is_empty() {
                round.take(namespace, service, &selected, None);
            }
        }
    }
    for (service, name, pod) in std::mem::take(&mut round.contested) {
        round.take(&pod.name.namespace, service, &[pod], Some(&name));
    }
}

struct Round<'a, 'r> {
    settings: &'r ServiceSettings,
    note: String,
    /// How many instances each pod has, by UID.
    taken: BTreeMap<&'a str, usize>,
    /// The pods, by UID, that the agent has an entry for, each with its Service.
    held: BTreeSet<(&'a str, &'a str)>,
    /// The instances whose ID the agent has for another Service. They come last, so that the other keeps it.
    contested: Vec<(&'a Service, String, &'a Pod)>,
    inputs: &'r Inputs<'a>,
    table: &'r mut Table<'a>,
}

impl<'a> Round<'a, '_> {
    /// The namespace's Services as they last were. Only a current list proves that a Service has gone.
    fn services_in(&mut self, namespace: &'a str) -> impl Iterator<Item = &'a Service> + use<'a> {
        let watched = self.inputs.observed.services.get(namespace);
        if watched.is_none_or(|watched| watched.current().is_none()) {
            let error = watched.and_then(|watched| watched.error.as_ref());
            let view = View::of(false, error.is_some_and(|error| error.is_forbidden()));
            self.table.findings.views.note(Source::KubernetesService, view);
            let unread = if error.is_some() { Unread::Failed } else { Unread::Pending };
            self.table.undecided.namespaces.insert(namespace, unread);
        }
        watched
            .and_then(|watched| watched.by_key.as_deref())
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(Arc::as_ref)
    }

    /// With `contested`, only the instances of that name.
    fn take(&mut self, namespace: &str, service: &'a Service, pods: &[&'a Pod], contested: Option<&str>) {
        let request =
            match request::read(self.settings, namespace, service, self.inputs.observed.node.as_deref()) {
                Ok(request) => request,
                Err(refusal) => {
                    return pods.iter().for_each(|pod| self.report(refusal.clone(), namespace, service, pod));
                }
            };
        for listing in request.listings().filter(|listing| contested.is_none_or(|name| name == listing.name))
        {
            let allowed = self.allow(&listing.name, namespace, service, pods);
            for &pod in pods {
                let instance = || instance(self.settings, (&request, listing), service, pod, self.inputs);
                match allowed.clone().and_then(|()| instance()).and_then(|instance| self.admit(instance)) {
                    Ok(instance) if contested.is_none() && self.is_contested(&instance) => {
                        self.contested.push((service, listing.name.clone(), pod));
                    }
                    Ok(instance) => {
                        if self.inputs.on_agent.services.contains_key(&instance.registration.id) {
                            let note = format!(
                                "{} {} {}",
                                served_name(namespace, &listing.name),
                                service.name,
                                self.note
                            );
                            self.table.findings.served_notes.insert(note);
                        }
                        *self.taken.entry(&pod.uid).or_default() += 1;
                        instance.enter(self.inputs, self.table);
                    }
                    Err(refusal) => self.report(refusal, namespace, service, pod),
                }
            }
        }
    }

    fn is_contested(&self, Instance { registration, service, pod, .. }: &Instance) -> bool {
        let id = &registration.id;
        let owner = self.inputs.on_agent.services.get(id).and_then(|entry| Owner::of(id, entry));
        self.contested.len() < MAX_MANAGED
            && owner.is_some_and(|owner| (owner.namespace, owner.service) != (&pod.name.namespace, *service))
    }

    /// Refuses an instance that is one too many for its pod, or whose ID stands for another port or other tags.
    fn admit(&self, instance: Instance<'a>) -> Result<Instance<'a>, Refusal> {
        let Instance { pod, registration, .. } = &instance;
        if self.taken.get(&*pod.uid) == Some(&MAX_SERVICES_PER_POD) {
            let cause =
                format!("selects the pod {}, which has {MAX_SERVICES_PER_POD} Services already", pod.name);
            return Err(Unusable::new("spec.selector", cause).into());
        }
        match self.table.entries.get(&registration.id) {
            // A pod that is ending hands its ID to the next one at its address.
            Some(Entry { readiness: Some(Readiness::Own(other, _)), offer, .. })
                if *offer != registration.offer()
                    && (other.uid == pod.uid || other.serves() && pod.serves()) =>
            {
                let cause = format!(
                    "{} is registered at the IP of pod {} already, with another port or other tags. Consul gets \
                     one instance of a name for each IP, so choose another name",
                    registration.name, pod.name
                );
                Err(Unusable::new(NAME, cause).into())
            }
            _ => Ok(instance),
        }
    }

    fn allow(
        &mut self,
        name: &str,
        namespace: &str,
        service: &Service,
        pods: &[&Pod],
    ) -> Result<(), Refusal> {
        let Err(denial) = self.inputs.policy.allow.check(namespace, name) else { return Ok(()) };
        let dropped = Dropped { name: served_name(namespace, name), setting: Setting::Allow };
        self.table.findings.dropped.extend(pods.iter().any(|pod| !pod.terminating).then_some(dropped));
        // With --services-default, --allow is how an operator chooses. Only a Service that asks is at fault.
        Err(match [NAME, SERVICE_SYNC].into_iter().find(|key| service.annotations.get(key).is_some()) {
            Some(key) => Unusable::denied(key, &denial).into(),
            None => Refusal::LeftOut("has a name that --allow does not permit"),
        })
    }

    fn report(&mut self, refusal: Refusal, namespace: &str, service: &'a Service, pod: &'a Pod) {
        let name = || format!("{namespace}/{}", service.name);
        match refusal {
            Refusal::LeftOut(why) => {
                let left_out = || LeftOut { service: name(), pod: pod.name.to_string(), why: why.into() };
                return self
                    .table
                    .findings
                    .left_out
                    .extend((self.table.findings.left_out.len() < MAX_LEFT_OUT).then(left_out));
            }
            Refusal::Obstacle(Obstacle::NodeUnknown) => self.table.note_unread(Source::KubernetesService),
            Refusal::Obstacle(Obstacle::Unusable(unusable)) => {
                let message = format!("Service {}: {unusable}", name());
                self.table.findings.obstruct(pod, &message);
                let condition = Condition::new(Reason::InvalidService, message)
                    .about(Subject::KubernetesService(name()))
                    .next(unusable.hint);
                let last = self.table.findings.conditions.last();
                if last
                    .is_none_or(|last| (last.reason, &last.subject) != (condition.reason, &condition.subject))
                {
                    self.table.findings.conditions.push(condition);
                }
            }
        }
        // Only what the agent holds can be left as it is, and there may be far more pairs than that.
        if self.held.contains(&(&*pod.uid, &*service.name)) {
            self.table.undecided.pods.insert((&pod.uid, Some(&service.name)));
        }
    }
}

/// The instance of a pod that the Service selects.
fn instance<'a>(
    settings: &ServiceSettings,
    (request, listing): (&Request, &Listing),
    service: &'a Service,
    pod: &'a Pod,
    inputs: &Inputs,
) -> Result<Instance<'a>, Refusal> {
    if pod.injected.is_some() {
        return Err(Refusal::LeftOut("selects a mesh pod, which is left to the mesh"));
    }
    let ip =
        service.address_of(pod).ok_or(Refusal::LeftOut("selects a pod that has no IP address for it yet"))?;
    let lacks_port = Refusal::LeftOut("names a port that this pod does not have");
    let (port, node_port) = request.ports(listing, service, pod).ok_or(lacks_port)?;
    let main_port = request.ports(&request.main, service, pod).map_or(port, |(main, _)| main);
    let (id, name, options) = (endpoint_id(&listing.name, ip), &listing.name, &request.options);
    let serves = is_listed(pod, &id, inputs) || service.spec.publish_not_ready_addresses;
    let health = if serves { Health::Passing } else { Health::Critical };

    let of_pod = POD_META.into_iter().zip(["Pod", &pod.name.name, &inputs.policy.node_name]);
    let marks = [(SERVICE_MARK, &*service.name), (POD_MARK, &format!("{}/{}", pod.name, pod.uid))];
    let marks = of_pod.filter(|_| request.node_address.is_none()).chain(marks);
    let marks =
        marks.chain(service.spec.publish_not_ready_addresses.then_some((ALWAYS_PASSING_MARK, "true")));
    let marks: Meta = marks.map(|(key, value)| (key.into(), value.into())).collect();
    let draft = Draft { id, name, pod, ip, port, main_port, health, options, marks };
    let mut registration = draft.finish(inputs).map_err(Refusal::Obstacle)?;
    if let Some(address) = request.node_address {
        (registration.address, registration.port) = (address.into(), node_port.into());
    }
    for (key, value) in request.port_meta(service, pod).take(MAX_META.saturating_sub(registration.meta.len()))
    {
        registration.meta.entry(key).or_insert(value);
    }
    // Whatever the pod's health: catalog sync copies a service that lacks this tag back into Kubernetes.
    registration.tags.insert(0, settings.tag.clone());
    Ok(Instance {
        source: Source::KubernetesService,
        pod,
        service: Some(&service.name),
        registration,
        health,
    })
}

/// For the brake: the names that the last sidecar served from Services, and that these settings no longer give.
pub fn find_dropped(inputs: &Inputs, table: &mut Table) {
    let (settings, findings) = (inputs.observed.endpoints.as_ref(), &mut table.findings);
    for note in inputs.observed.journal.iter().flat_map(|view| &view.served) {
        let [served_as, service, noted_with] = note.split(' ').collect::<Vec<_>>()[..] else { continue };
        let Some((namespace, name)) = served_as.split_once('/') else { continue };
        let mut pods = (inputs.pods.values())
            .filter(|pod| pod.name.namespace == namespace && !pod.finished && !pod.terminating);
        let is_lost = match settings.filter(|settings| settings.covers(namespace)) {
            // Its Services are not read, so any pod of the namespace may be one of its pods.
            None => pods.next().is_some(),
            Some(settings) => {
                let service =
                    inputs.observed.services.get(namespace).and_then(|all| all.by_key.as_ref()?.get(service));
                let has_name = |settings, service| match request::read(
                    settings,
                    namespace,
                    service,
                    inputs.observed.node.as_deref(),
                ) {
                    Ok(request) => Some(request.listings().any(|listing| listing.name == name)),
                    Err(Refusal::LeftOut(_)) => Some(false),
                    Err(Refusal::Obstacle(_)) => None,
                };
                // If the earlier settings would not give it either, its owner has changed it, which stops no rollout.
                let (service, earlier) = (
                    service.filter(|service| pods.any(|pod| service.selects(pod))),
                    settings.as_noted(noted_with),
                );
                service.zip(earlier.as_ref()).is_some_and(|(service, earlier)| {
                    (has_name(earlier, service), has_name(settings, service)) == (Some(true), Some(false))
                })
            }
        };
        let is_in = |pod: &String| pod.split('/').next() == Some(namespace);
        if is_lost
            && !findings
                .wanted
                .iter()
                .any(|other| other.name == name && other.pod.as_ref().is_some_and(is_in))
        {
            findings.dropped.push(Dropped { name: served_as.into(), setting: Setting::Services });
        }
    }
}
