//! Properties of the sources' plan, over arbitrary pods and agents.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Optional, annotated, plan};
use crate::model::consul::{Check, Health, Holdings, Service};
use crate::model::kubernetes::{OwnPod, Pod, PodName, Pods};
use crate::model::{Action, Allow};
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
fn settle(pods: &Pods, held: &mut Holdings, mut check: impl FnMut(&Holdings, &Action)) -> usize {
    for round in 0..5 {
        let steps = plan(pods, held, &Allow::default(), &mut Optional::default(), Moment::ZERO).steps;
        if steps.is_empty() {
            return round;
        }
        for step in steps {
            held.simulate(&step.action);
            check(held, &step.action);
        }
    }
    usize::MAX
}

/// An agent that served other pods, with another writer's service.
fn agent_after(earlier: &Pods) -> Holdings {
    let mut held = Holdings::default();
    held.services.insert("foreign".into(), Service { name: "web".into(), ..Service::default() });
    held.checks.insert("foreign".into(), Check { service_id: "foreign".into(), ..Check::default() });
    settle(earlier, &mut held, |_, _| ());
    held
}

proptest! {
    #[test]
    fn applying_a_plan_leaves_nothing_to_plan(pods in pods()) {
        prop_assert!(settle(&pods, &mut Holdings::default(), |_, _| ()) <= 1);
    }

    /// A changed entry takes two rounds, because its health and its address must change in order.
    #[test]
    fn any_agent_converges_on_the_pods(earlier in pods(), pods in pods()) {
        let mut held = agent_after(&earlier);
        prop_assert!(settle(&pods, &mut held, |_, _| ()) <= 2);
        for wanted in plan(&pods, &held, &Allow::default(), &mut Optional::default(), Moment::ZERO).wanted {
            prop_assert_eq!(&held.services[&wanted.id].address, &wanted.address);
            prop_assert_eq!(held.checks[&format!("service:{}", wanted.id)].status, wanted.health);
        }
        for (_, service) in held.services.iter().filter(|(id, service)| annotated::owns(id, service)) {
            prop_assert!(pods.by_uid.as_ref().unwrap().get(service.meta("pod-uid")).is_some_and(|pod| !pod.finished));
        }
        prop_assert!(held.services.contains_key("foreign") && held.checks.contains_key("foreign"));
    }

    #[test]
    fn no_write_leaves_its_entry_green_for_a_pod_that_does_not_serve(earlier in pods(), pods in pods()) {
        settle(&pods, &mut agent_after(&earlier), |held, action| {
            let id = action.target().trim_start_matches("service:");
            if held.checks.get(&format!("service:{id}")).is_some_and(|check| check.status == Health::Passing) {
                let pod = &pods.by_uid.as_ref().unwrap()[held.services[id].meta("pod-uid")];
                assert!(pod.serves() && pod.ip.as_ref() == Some(&held.services[id].address));
            }
        });
    }

    #[test]
    fn an_incomplete_view_deletes_nothing(earlier in pods(), mut pods in pods(), defect in 0..4) {
        let mut held = agent_after(&earlier);
        match defect {
            0 => pods.by_uid = None,
            1 => pods.watching = false,
            2 => pods.own = OwnPod::Missing(PodName::default()),
            _ => held.filtered = true,
        }
        let plan = plan(&pods, &held, &Allow::default(), &mut Optional::default(), Moment::ZERO);
        prop_assert!(!plan.complete);
        prop_assert!(plan.steps.iter().all(|step| step.action.name() != "deregister"));
    }
}
