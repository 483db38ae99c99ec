//! The planner's decisions, on values and with time as an argument.

use super::Planner;
use crate::model::consul::{
    Agent, CatalogNode, Check, ConsulError, ErrorKind, Gossip, Health, Member, Members, Node, READ_CATALOG,
    Registrations, SERF_HEALTH,
};
use crate::model::kubernetes::{Access, Change, KubeError, Pod, PodName, Pods};
use crate::model::{Action, Allow, Condition, PersistedState, Reason, Rules, Severity, Step};
use crate::plan::policy::Policy;
use crate::plan::repair::ClusterRead;
use crate::plan::retries::Retries;
use crate::plan::services::journaled::view::JournalView;
use crate::plan::{Mesh, MeshSettings};
use crate::util::clock::{Moment, millis, secs};

const WEB: &str = "shop_p_web";

/// One pod with one service, an empty agent that has joined, and a catalog that shows that agent.
struct Case {
    planner: Planner,
    now: Moment,
    agent: Agent,
    on_agent: Registrations,
    pods: Pods,
    entry: Result<CatalogNode, ConsulError>,
    members: Members,
    gossip: Gossip,
    /// What becomes of a registration.
    refusal: Option<ErrorKind>,
}

fn error(kind: ErrorKind) -> ConsulError {
    ConsulError::new(kind, READ_CATALOG, "injected")
}

fn member(name: &str, id: &str) -> Member {
    let server_version = (name == "server").then(|| "1".into());
    Member { name: name.into(), id: id.into(), alive: true, server_version, ..Member::default() }
}

impl Case {
    fn new() -> Self {
        Self::with(Policy { ready_timeout: secs(60), ..Policy::default() })
    }

    fn with(policy: Policy) -> Self {
        let now = secs(1000);
        let agent = Agent {
            id: "ours".into(),
            name: "node".into(),
            address: "here".into(),
            members: 2,
            ..Agent::default()
        };
        let pod = Pod {
            name: PodName { namespace: "shop".into(), name: "p".into() },
            uid: "uid".into(),
            annotations: vec![("consul-tender/service".into(), "web".into())],
            ports: vec![(String::new(), 80)],
            ip: Some("192.0.2.1".into()),
            ready: true,
            ..Pod::default()
        };
        let node = Node { id: "ours".into(), name: "node".into(), address: "here".into(), ..Node::default() };
        let mut entry = CatalogNode { node: Some(node), ..CatalogNode::default() };
        entry
            .registrations
            .checks
            .insert(SERF_HEALTH.into(), Check { status: Health::Passing, ..Check::default() });
        Self {
            planner: Planner::new(policy, PersistedState::default(), now, fastrand::Rng::with_seed(0)),
            now,
            agent,
            on_agent: Registrations::default(),
            pods: Pods::listing([pod]),
            entry: Ok(entry),
            members: Members {
                kept: vec![member("node", "ours"), member("server", "s")],
                total: 2,
                ..Members::default()
            },
            gossip: Gossip::Running,
            refusal: None,
        }
    }

    /// The entry is a predecessor's, with the pod's service and a dead one.
    fn reserved(mut self) -> Self {
        let mut earlier = Self::new();
        earlier.run_for(5);
        self.entry = earlier.entry;
        self.entry().node.as_mut().unwrap().id = "old".into();
        self.entry().registrations.services.insert("dead".into(), Default::default());
        self
    }

    fn entry(&mut self) -> &mut CatalogNode {
        self.entry.as_mut().unwrap()
    }

    /// One pass. Registrations take effect, and repairs are only returned.
    fn pass(&mut self) -> Vec<Action> {
        let Self { planner, now, agent, on_agent, pods, entry, .. } = self;
        planner.saw_agent(agent, pods, *now);
        for step in planner.plan_services(pods, on_agent, *now) {
            planner.record(&step, self.refusal.map(error).as_ref(), *now);
            if self.refusal.is_none() {
                on_agent.simulate(&step.action);
                entry
                    .iter_mut()
                    .filter(|entry| entry.shows(agent))
                    .for_each(|entry| entry.registrations.simulate(&step.action));
            }
        }
        let (needs_members, needs_probe) = planner.extra_reads_needed(agent, entry, *now);
        let (members, gossip) =
            (needs_members.then(|| Ok(self.members.clone())), needs_probe.then_some(Ok(self.gossip)));
        let read = ClusterRead { began: *now, entry: entry.clone(), members, gossip };
        let steps = planner.plan_repairs(agent, pods, on_agent, read, *now);
        steps.iter().for_each(|step| planner.persisted.count_attempt(&step.action, *now));
        steps.into_iter().map(|step| step.action).collect()
    }

    /// A pass each second, until one has repairs. Returns those.
    fn run_for(&mut self, seconds: u64) -> Vec<Action> {
        (0..seconds)
            .map(|_| (self.pass(), self.now += secs(1)).0)
            .find(|actions| !actions.is_empty())
            .unwrap_or_default()
    }

    fn repairs_within(&mut self, seconds: u64) -> Vec<String> {
        self.run_for(seconds)
            .iter()
            .map(|action| format!("{} {}", action.name(), action.target()).trim().into())
            .collect()
    }

    fn says(&mut self, reason: Reason) -> String {
        let conditions = self.planner.conditions(Vec::new(), &self.pods, self.now).into_iter();
        conditions.filter(|condition| condition.reason == reason).map(|condition| condition.message).collect()
    }

    fn was_ready(&self) -> bool {
        self.planner.persisted.was_ready
    }
}

#[test]
fn a_takeover_waits_for_the_vote_even_at_our_own_address() {
    let mut case = Case::new().reserved();
    assert_eq!(case.repairs_within(4), [""; 0]);
    assert!(case.says(Reason::NameReserved).contains("gossip has not confirmed"));
    assert_eq!(case.repairs_within(1), ["takeover", "remove-from-catalog dead"]);
}

#[test]
fn each_guard_alone_stops_a_takeover() {
    type Doubt = fn(&mut Case);
    let extra_reads_needed: [(Doubt, &str); 6] = [
        (|case| case.gossip = Gossip::ShutDown, "also claims"),
        (|case| case.members.kept.push(member("NODE", "other")), "also claims"),
        (|case| case.members.kept.push(member("other", "old")), "also claims"),
        (|case| case.members.filtered = true, "cannot see enough"),
        (|case| case.entry().registrations.filtered = true, "cannot see enough"),
        (|case| case.pods.list.watching = false, "not all known"),
    ];
    for (doubt, why) in extra_reads_needed {
        let mut case = Case::new().reserved();
        doubt(&mut case);
        assert_eq!(case.repairs_within(50), [""; 0], "{why}");
        assert!(case.says(Reason::NameReserved).contains(why), "{why}: {}", case.says(Reason::NameReserved));
    }
}

#[test]
fn unknown_sources_stop_no_takeover_that_could_lose_nothing() {
    let mut case = Case::new().reserved();
    case.pods.list.watching = false;
    case.entry().registrations.remove("dead");
    assert_eq!(case.repairs_within(5), ["takeover"]);
}

#[test]
fn takeovers_are_limited() {
    let mut case = Case::new().reserved();
    assert_eq!((0..20).filter(|_| !case.run_for(5).is_empty()).count(), 5);
    assert!(case.says(Reason::NameReserved).contains("too many takeovers"));
}

#[test]
fn a_refused_service_delays_a_takeover_and_keeps_its_entry() {
    let mut case = Case::new().reserved();
    case.refusal = Some(ErrorKind::Refused);
    assert_eq!(case.repairs_within(60), [""; 0]);
    assert!(case.says(Reason::NameReserved).contains(WEB));
    assert_eq!(case.repairs_within(10), ["takeover", "remove-from-catalog dead"]);
}

#[test]
fn an_agent_that_hangs_up_is_made_to_sync_and_only_what_serves_is_kept() {
    let kept = |change: fn(&mut Case)| {
        let mut case = Case::new().reserved();
        case.refusal = Some(ErrorKind::Dropped);
        change(&mut case);
        match &case.run_for(5)[..] {
            [Action::TakeOver(_), Action::SyncAgent(keep)] => keep.clone(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(kept(|_| ()), [WEB]);
    let hangs_up_on_its_reload = |case: &mut Case| {
        let view = JournalView { complete: true, needs_reload: true, ..JournalView::default() };
        case.planner.observed().journal = Some(view.into());
    };
    assert_eq!(kept(hangs_up_on_its_reload), [WEB]);
    assert!(
        kept(|case| case.entry().registrations.services.get_mut(WEB).unwrap().address = "elsewhere".into())
            .is_empty()
    );
    assert!(
        kept(|case| drop(case.entry().registrations.checks.insert("drain".into(), Check::default())))
            .is_empty()
    );
    assert!(
        kept(
            |case| case.pods = Pods::listing(case.pods.live().map(|pod| Pod { ready: false, ..pod.clone() }))
        )
        .is_empty()
    );
}

#[test]
fn a_dead_gossip_layer_is_restarted_once_even_if_no_server_answers() {
    let mut case = Case::new();
    (case.gossip, case.entry) = (Gossip::ShutDown, Err(error(ErrorKind::NoServers)));
    assert_eq!(case.repairs_within(55), [""; 0]);
    assert_eq!(case.repairs_within(10), ["restart-agent"]);
    assert_eq!(case.repairs_within(590), [""; 0]);
}

#[test]
fn a_second_claimant_counts_after_a_minute_and_only_the_newcomer_yields() {
    for is_owner in [true, false] {
        let mut case = Case::new();
        case.run_for(if is_owner { 6 } else { 0 });
        case.entry().id_holder = Some(Node { name: "clone".into(), ..Node::default() });
        case.run_for(59);
        assert_eq!(case.says(Reason::DuplicateNode), "");
        assert_eq!(case.repairs_within(3), [""; 0]);
        let said = case.says(Reason::DuplicateNode);
        assert!(
            said.contains("clone") && said.contains(if is_owner { "carries on" } else { "is the newcomer" }),
            "{said}"
        );
        assert_eq!(case.was_ready(), is_owner);
        case.on_agent = Registrations::default();
        case.pass();
        assert_eq!(case.on_agent.services.contains_key(WEB), is_owner, "a newcomer writes nothing");
    }
}

#[test]
fn an_entry_that_is_made_anew_confirms_a_holder_of_our_id_that_no_read_meets_again() {
    for (was_met, is_remade) in [(true, true), (true, false), (false, true)] {
        let mut case = Case::new();
        case.entry().id_holder = was_met.then(|| Node { name: "clone".into(), ..Node::default() });
        case.run_for(1);
        case.entry().id_holder = None;
        case.run_for(90);
        case.entry().registrations.checks.get_mut(SERF_HEALTH).unwrap().modify_index += u64::from(is_remade);
        case.run_for(120);
        assert_eq!(case.says(Reason::DuplicateNode).contains("is the newcomer"), was_met && is_remade);
        assert_eq!(case.was_ready(), !(was_met && is_remade));
    }
}

#[test]
fn first_ready_needs_the_vote_the_entry_and_the_services() {
    let ready_after = |change: fn(&mut Case)| {
        let mut case = Case::new();
        change(&mut case);
        (0..100).find(|_| (case.run_for(1), case.was_ready()).1)
    };
    assert_eq!(ready_after(|_| ()), Some(4));
    assert_eq!(
        ready_after(|case| case.refusal = Some(ErrorKind::Refused)),
        Some(4),
        "one bad pod holds nothing"
    );
    assert_eq!(ready_after(|case| case.on_agent.filtered = true), Some(60), "the catalog has what is wanted");
    assert_eq!(ready_after(|case| case.refusal = Some(ErrorKind::Forbidden)), None, "it stops a bad rollout");
    assert_eq!(ready_after(|case| case.entry = Err(error(ErrorKind::NoLeader))), None);
    assert_eq!(ready_after(|case| case.entry().registrations.checks.clear()), None);
    assert_eq!(ready_after(|case| case.gossip = Gossip::ShutDown), None);
}

#[test]
fn only_an_accepted_loss_ends_the_wait_for_the_services() {
    let faults: [fn(&mut Case); 4] = [
        |case| case.refusal = Some(ErrorKind::Dropped),
        |case| case.refusal = Some(ErrorKind::Deferred),
        |case| case.pods.list.watching = false,
        |case| case.planner.observed().journal = Some(JournalView::default().into()),
    ];
    for (fault, accept_loss) in faults.into_iter().flat_map(|fault| [(fault, false), (fault, true)]) {
        let mut case = Case::with(Policy { accept_loss, ready_timeout: secs(60), ..Policy::default() });
        fault(&mut case);
        assert_eq!((0..600).find(|_| (case.run_for(1), case.was_ready()).1), accept_loss.then_some(60));
        let conditions = case.planner.conditions(Vec::new(), &case.pods, case.now);
        let is_critical =
            |one: &Condition| (one.reason, one.severity) == (Reason::Starting, Severity::Critical);
        assert_eq!(conditions.iter().any(is_critical), !accept_loss);
    }
}

#[test]
fn a_pod_turns_ready_for_the_controller_only_if_nothing_else_is_missing() {
    let view = |served: &[&str]| {
        let served = served.iter().map(|name| name.to_string()).collect();
        Some(JournalView { complete: true, served, ..JournalView::default() })
    };
    for (journal, turns_ready) in [
        (view(&[]), true),
        (view(&["shop/web"]), false),
        (Some(JournalView::default()), false),
        (None, false),
    ] {
        let mut case = Case::new();
        case.planner.services.sources.mesh = Some(Mesh::new(MeshSettings::from_flags("")));
        case.planner.observed().journal = journal.clone().map(Into::into);
        let forbidden =
            KubeError::answered(Access { verb: "list", resource: "pods" }, 403, "cannot list resource");
        case.pods = Pods::default();
        case.pods.apply(Change::Failed(forbidden), None);
        case.run_for(61);
        let conditions = case.planner.conditions(Vec::new(), &case.pods, case.now);
        case.planner.yield_to_controller(&conditions, case.now);
        assert_eq!(case.was_ready(), turns_ready, "{journal:?}");
    }
}

#[test]
fn a_failure_holds_back_the_other_writes_only_if_they_would_meet_it_too() {
    let step = |id: &str| Step::new(Action::DropCheck(id.into()), "");
    for (kind, admitted) in [
        (ErrorKind::Refused, 1),
        (ErrorKind::Failed, 1),
        (ErrorKind::Dropped, 1),
        (ErrorKind::Deferred, 1),
        (ErrorKind::Unreachable, 0),
        (ErrorKind::Overloaded, 0),
    ] {
        let mut retries = Retries::default();
        retries.record(&step("a").action, Some(&error(kind)), secs(0), &mut fastrand::Rng::new());
        assert_eq!(retries.admit(vec![step("a"), step("b")], secs(0)).len(), admitted, "{kind:?}");
        assert_eq!(retries.admit(vec![step("a"), step("b")], secs(1)).len(), 2, "{kind:?}");
    }
}

#[test]
fn a_write_that_never_holds_counts_as_refused_and_slows_down() {
    let (mut retries, action) = (Retries::default(), Action::DropCheck("a".into()));
    let refused_after = (1..=10).find(|_| {
        retries.record(&action, None, secs(0), &mut fastrand::Rng::new());
        retries.is_refused(&action)
    });
    assert_eq!(refused_after, Some(4));
    assert!(retries.next_due() >= Some(millis(600)));
}

#[test]
fn the_brake_holds_only_for_what_was_served_and_until_the_loss_is_accepted() {
    for (served, accept_loss, holds) in
        [("shop/web", false, true), ("shop/web", true, false), ("shop/other", false, false)]
    {
        let allow = Allow::new(&[Rules::parse("shp=*").unwrap()]);
        let mut case =
            Case::with(Policy { allow, accept_loss, ready_timeout: secs(60), ..Policy::default() });
        let served = [served.into()].into();
        case.planner.observed().journal =
            Some(JournalView { complete: true, served, ..JournalView::default() }.into());
        case.run_for(600);
        assert_eq!(case.says(Reason::ServicesDropped).contains("--allow drops shop/web"), holds);
        assert_eq!(case.was_ready(), !holds);
    }
}

#[test]
fn a_token_that_may_register_nothing_holds_a_pod_unless_nothing_is_lost_or_the_loss_is_accepted() {
    for (served, accept_loss, holds) in [
        (None, false, true),
        (None, true, false),
        (Some("shop/web"), false, true),
        (Some("shop/other"), false, false),
    ] {
        let mut case = Case::with(Policy {
            accept_loss,
            keeps_registrations: served.is_some(),
            ready_timeout: secs(60),
            ..Policy::default()
        });
        let view = |name: &str| JournalView {
            complete: true,
            served: [name.into()].into(),
            ..JournalView::default()
        };
        (case.planner.observed().journal, case.refusal) =
            (served.map(view).map(Into::into), Some(ErrorKind::Forbidden));
        case.run_for(600);
        assert_eq!(case.was_ready(), !holds, "{served:?} {accept_loss}");
    }
}

fn add_pod(case: &mut Case, name: &str, more: &[(String, String)]) {
    let mut pod = case.pods.live().next().unwrap().clone();
    (pod.name.name, pod.uid, pod.annotations) = (name.into(), name.into(), pod.annotations[..1].into());
    pod.annotations.extend_from_slice(more);
    case.pods = Pods::listing(case.pods.live().cloned().chain([pod]));
}

#[test]
fn a_large_node_that_keeps_changing_reads_its_entry_within_a_budget_unless_the_node_itself_changes() {
    let mut case = Case::new();
    (0..200).for_each(|n| add_pod(&mut case, &format!("q{n}"), &[]));
    case.run_for(20);
    let mut reads_in_20_s = |change: fn(&mut Planner)| {
        let is_read = |_: &u32| {
            case.now += millis(250);
            change(&mut case.planner);
            let is_due = case.planner.read_is_due(case.now);
            is_due.then(|| case.pass()).is_some()
        };
        (0..80).filter(is_read).count()
    };
    assert!((3..=8).contains(&reads_in_20_s(|planner| planner.catalog_changed(secs(0)))));
    assert_eq!(reads_in_20_s(Planner::node_changed), 80);
}

#[test]
fn registrations_that_wait_for_room_are_wanted_and_do_not_hold_the_gate() {
    let mut case = Case::new();
    let meta = Vec::from_iter((0..50).map(|n| (format!("consul-tender/meta-{n}"), "x".repeat(500))));
    (0..60).for_each(|n| add_pod(&mut case, &format!("large-{n}"), &meta));
    case.planner.observed().journal = Some(JournalView { complete: true, ..JournalView::default() }.into());
    let (plan, derived) = case.planner.plan_for_empty_agent(&case.pods, case.now);
    assert!(plan.findings.views.first_unread().is_none() && (1..50).contains(&derived.len()));
    assert_eq!(plan.findings.wanted.len(), 61);
}

#[test]
fn a_token_that_is_replaced_during_a_renewal_is_remembered_until_that_is_over() {
    let (mut case, [a, b, c]) = (Case::new(), [1, 2, 3].map(uuid::Uuid::from_u128));
    let mut plan_with = |token, is_obeyed| {
        case.planner.observed().renewal.use_token(Some(token));
        for step in case.planner.plan_services(&case.pods, &case.on_agent, case.now) {
            if is_obeyed {
                case.on_agent.simulate(&step.action);
                case.planner.record(&step, None, case.now);
            }
        }
        case.planner.former_tokens()
    };
    assert!(plan_with(a, true).is_empty() && plan_with(a, true).is_empty());
    assert_eq!(plan_with(b, false), [a]);
    assert_eq!([plan_with(c, true), plan_with(c, true)], [vec![a, b], vec![]]);
}
