//! Properties of the sources' plan, over arbitrary pods and agents.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Sources, owned};
use crate::model::Action;
use crate::model::consul::{Check, Health, Registrations, Service};
use crate::model::kubernetes::{OwnPod, Pod, PodName, Pods};
use crate::plan::Policy;
use crate::util::clock::Moment;

/// Few names, addresses and UIDs, so that they collide.
fn pods() -> impl Strategy<Value = Pods> {
    let annotations = (select(&["web", "db", "web,db", "not a name", ""][..]), select(&["80", "81"][..]));
    let pod = (0..2, 0..3, 0..2, proptest::option::weighted(0.9, 1..4), annotations, any::<[bool; 4]>());
    vec(pod, 0..6).prop_map(|pods| {
        let by_name: BTreeMap<_, _> = pods
            .into_iter()
            .map(|(namespace, name, generation, ip, (service, port), [ready, terminating, a, b])| {
                let name = PodName { namespace: format!("ns{namespace}"), name: format!("pod{name}") };
                let annotations = [("consul-tender/port", port), ("consul-tender/service", service)];
                let annotations = annotations.iter().filter(|_| !service.is_empty());
                let pod = Pod {
                    uid: format!("{name}/{generation}"),
                    name: name.clone(),
                    annotations: annotations
                        .map(|(key, value)| (key.to_string(), value.to_string()))
                        .collect(),
                    ip: ip.map(|n| format!("192.0.2.{n}")),
                    ready,
                    terminating: terminating && a,
                    finished: a && b,
                    ..Pod::default()
                };
                (name, pod)
            })
            .collect();
        Pods::listing(by_name.into_values())
    })
}

/// Plans and applies until nothing is left, checking each state on the way. Returns the rounds taken.
fn settle(
    pods: &Pods,
    on_agent: &mut Registrations,
    mut check: impl FnMut(&Registrations, &Action),
) -> usize {
    for round in 0..5 {
        let steps = Sources::default().plan(pods, on_agent, &Policy::default(), Moment::ZERO).steps;
        if steps.is_empty() {
            return round;
        }
        for step in steps {
            on_agent.simulate(&step.action);
            check(on_agent, &step.action);
        }
    }
    usize::MAX
}

/// An agent that served other pods, with another writer's service.
fn agent_after(earlier: &Pods) -> Registrations {
    let mut on_agent = Registrations::default();
    on_agent.services.insert("foreign".into(), Service { name: "web".into(), ..Service::default() });
    on_agent.checks.insert("foreign".into(), Check { service_id: "foreign".into(), ..Check::default() });
    settle(earlier, &mut on_agent, |_, _| ());
    on_agent
}

proptest! {
    #[test]
    fn applying_a_plan_leaves_nothing_to_plan(pods in pods()) {
        prop_assert!(settle(&pods, &mut Registrations::default(), |_, _| ()) <= 1);
    }

    /// A changed entry takes two rounds, because its health and its address must change in order.
    #[test]
    fn any_agent_converges_on_the_pods(earlier in pods(), pods in pods()) {
        let mut on_agent = agent_after(&earlier);
        prop_assert!(settle(&pods, &mut on_agent, |_, _| ()) <= 2);
        for wanted in Sources::default().plan(&pods, &on_agent, &Policy::default(), Moment::ZERO).findings.wanted {
            prop_assert_eq!(&on_agent.services[&wanted.id].address, &wanted.address);
            prop_assert_eq!(on_agent.checks[&format!("service:{}", wanted.id)].status, wanted.health);
        }
        for (_, service) in on_agent.services.iter().filter(|(id, service)| owned::Owner::of(id, service).is_some()) {
            prop_assert!(pods.list.by_key.as_ref().unwrap().get(service.mark("pod-uid")).is_some_and(|pod| !pod.finished));
        }
        prop_assert!(on_agent.services.contains_key("foreign") && on_agent.checks.contains_key("foreign"));
    }

    #[test]
    fn no_write_leaves_its_entry_green_for_a_pod_that_is_not_ready(earlier in pods(), pods in pods()) {
        settle(&pods, &mut agent_after(&earlier), |on_agent, action| {
            let id = action.target().trim_start_matches("service:");
            if on_agent.checks.get(&format!("service:{id}")).is_some_and(|check| check.status == Health::Passing) {
                let pod = &pods.list.by_key.as_ref().unwrap()[on_agent.services[id].mark("pod-uid")];
                assert!(pod.ready && !pod.finished && pod.ip.as_ref() == Some(&on_agent.services[id].address));
            }
        });
    }

    #[test]
    fn an_incomplete_view_deletes_nothing(earlier in pods(), mut pods in pods(), defect in 0..4) {
        let mut on_agent = agent_after(&earlier);
        match defect {
            0 => pods.list.by_key = None,
            1 => pods.list.watching = false,
            2 => pods.own = OwnPod::Missing(PodName::default()),
            _ => on_agent.filtered = true,
        }
        let plan = Sources::default().plan(&pods, &on_agent, &Policy::default(), Moment::ZERO);
        prop_assert!(!plan.is_complete);
        prop_assert!(plan.steps.iter().all(|step| step.action.name() != "deregister"));
    }
}
