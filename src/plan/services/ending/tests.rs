//! What becomes of the instance of a terminating annotated pod.

use super::*;
use crate::model::consul::{Health, Registrations, Service, readiness_check};
use crate::model::kubernetes::{Pod, PodName, Pods};
use crate::plan::services::Sources;
use crate::plan::{Ended, Following, JournalView, PodStage, Policy};
use crate::util::clock::secs;

const ID: &str = "shop_p_web";

struct Case {
    pod: Pod,
    on_agent: Registrations,
    sources: Sources,
    policy: Policy,
}

impl Case {
    /// The pod has been registered, and has then begun to terminate.
    fn new(hide: Hide) -> Self {
        let pod = Pod {
            name: PodName { namespace: "shop".into(), name: "p".into() },
            annotations: vec![("consul-tender/service".into(), "web".into())],
            ports: vec![(String::new(), 80)],
            ip: Some("192.0.2.1".into()),
            ready: true,
            ..Pod::default()
        };
        let policy = Policy { following: Following { hide, ..Following::default() }, ..Policy::default() };
        let mut case = Self { pod, policy, on_agent: Default::default(), sources: Default::default() };
        assert_eq!(case.pass(None), ["register"]);
        case.pod.terminating = true;
        case
    }

    fn pass(&mut self, has_sibling: Option<bool>) -> Vec<&'static str> {
        self.sources.observed.siblings =
            has_sibling.map(|has_one| (ID.into(), has_one)).into_iter().collect();
        let pods = Pods::listing([self.pod.clone()]);
        let plan = self.sources.plan(&pods, &self.on_agent, &self.policy, secs(0));
        plan.steps.iter().for_each(|step| self.on_agent.simulate(&step.action));
        plan.steps.iter().map(|step| step.action.name()).collect()
    }

    fn passes(&self) -> bool {
        self.on_agent.checks.contains_key(&readiness_check(ID))
            && self.on_agent.checks.values().all(|check| check.status == Health::Passing)
    }
}

#[test]
fn an_instance_is_marked_first_and_hidden_only_while_a_sibling_passes() {
    let mut case = Case::new(Hide::Critical);
    assert_eq!(case.pass(Some(true)), ["mark-ending"], "an answer from before the mark does not count");
    for (has_sibling, passes) in [(None, true), (Some(true), false), (None, false), (Some(false), true)] {
        case.pass(has_sibling);
        assert_eq!(case.passes(), passes, "{has_sibling:?}");
        assert_eq!(case.pass(has_sibling), [""; 0]);
    }
}

#[test]
fn the_last_instance_fails_with_its_pods_readiness_and_for_good() {
    let mut case = Case::new(Hide::Critical);
    case.pass(None);
    for ready in [false, true] {
        case.pod.ready = ready;
        case.pass(Some(false));
        assert!(!case.passes());
    }
}

#[test]
fn an_instance_stays_hidden_while_there_is_no_list_of_pods() {
    let mut case = Case::new(Hide::Critical);
    assert_eq!([case.pass(None), case.pass(Some(true))], [["mark-ending"], ["hide"]]);
    assert_eq!(Sources::default().plan(&Pods::default(), &case.on_agent, &case.policy, secs(0)).steps, []);
}

#[test]
fn an_instance_whose_pod_is_gone_stays_hidden_until_it_is_removed() {
    let mut case = Case::new(Hide::Critical);
    assert_eq!([case.pass(None), case.pass(Some(true))], [["mark-ending"], ["hide"]]);
    let plan = case.sources.plan(&Pods::listing([]), &case.on_agent, &case.policy, secs(0));
    assert_eq!(Vec::from_iter(plan.steps.iter().map(|step| step.action.name())), ["deregister"]);
}

#[test]
fn hide_deregister_waits_for_a_sibling_too() {
    let mut case = Case::new(Hide::Deregister);
    assert_eq!([case.pass(None), case.pass(Some(false))], [vec!["mark-ending"], vec![]]);
    assert_eq!([case.pass(Some(true)), case.pass(None)], [vec!["hide", "deregister"], vec![]]);
}

#[test]
fn a_service_waits_for_a_sibling_of_its_proxy() {
    let ending = || Ending { why: String::new(), serves: true, removal: None };
    let endings = ["a", "a-sidecar-proxy"]
        .map(|id| (id.to_owned(), Entry { ending: Some(ending()), ..Entry::default() }))
        .into();
    let with =
        |proxy| has_sibling("a", &endings, &[("a".into(), true), ("a-sidecar-proxy".into(), proxy)].into());
    assert_eq!([with(false), with(true)], [Some(false), Some(true)]);
}

#[test]
fn an_applications_dead_service_is_only_hidden_while_the_agent_is_new() {
    let mut case = Case::new(Hide::Critical);
    let own = Service { name: "own".into(), ..Service::default() };
    case.on_agent.services.insert("own".into(), own);
    let ended = Ended {
        id: "own".into(),
        why: String::new(),
        stage: PodStage::Gone,
        may_return: false,
        is_certain: true,
        is_ghost: false,
        may_hide: true,
        has_lost_parent: false,
    };
    case.sources.observed.journal = Some(JournalView { ended: vec![ended], ..JournalView::default() }.into());
    (case.sources.observed.agent_since, case.policy.following.follow_pods) = (Some(secs(0)), true);
    let mut at = |seconds| {
        let plan = case.sources.plan(&Pods::listing([]), &case.on_agent, &case.policy, secs(seconds));
        let own = plan.steps.iter().filter(|step| step.action.target() == "own");
        (Vec::from_iter(own.map(|step| step.action.name())), plan.findings.next_look)
    };
    assert_eq!([at(9), at(10)], [(vec!["hide"], Some(secs(10))), (vec!["hide", "deregister"], None)]);
}
