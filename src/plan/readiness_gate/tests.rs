//! The states that real processes pass through too fast for `tests/it/readiness_gate.rs` to hold them.

use serde_json::json;

use super::*;
use crate::model::consul::{Check, Node, SERF_HEALTH};
use crate::model::{Action, View};

struct Case {
    pods: Pods,
    findings: Findings,
    steps: Vec<Step>,
    on_agent: Registrations,
    entry: CatalogNode,
}

fn set_check(side: &mut Registrations, id: &str, service_id: &str, status: Health) {
    side.checks.insert(
        id.into(),
        Check { id: id.into(), service_id: service_id.into(), status, ..Check::default() },
    );
}

impl Case {
    /// One pod, whose one service passes on the agent and in the catalog.
    fn new() -> Self {
        let pod = Pod { uid: "p".into(), ready: true, shut_gate: Some(Box::default()), ..Pod::default() };
        let mut findings = Findings::default();
        findings.views.note(Source::Annotation, View::Complete);
        findings.need(&pod, "web");
        let mut on_agent = Registrations::default();
        on_agent
            .services
            .insert("web".into(), serde_json::from_value(json!({"Address": "192.0.2.1"})).unwrap());
        set_check(&mut on_agent, "c", "web", Health::Passing);
        let mut entry =
            CatalogNode { node: Some(Node::default()), registrations: on_agent.clone(), id_holder: None };
        set_check(&mut entry.registrations, SERF_HEALTH, "", Health::Passing);
        Self { pods: Pods::listing([pod]), findings, steps: Vec::new(), on_agent, entry }
    }

    fn judge(&self, gates: &mut Gates) -> bool {
        gates.saw_agent(&self.pods, &self.on_agent, (&self.findings, &self.steps), secs(0))
    }

    fn reason(&self) -> String {
        let (mut gates, policy) = (Gates::default(), Policy { readiness_gate: true, ..Policy::default() });
        self.judge(&mut gates);
        gates.saw_catalog(&self.entry, &Agent::default(), &self.on_agent);
        gates.report(&self.pods, &mut Vec::new(), &policy, secs(1))["p"].reason.clone()
    }
}

#[test]
fn a_gate_opens_only_on_the_whole_proof() {
    type Change = fn(&mut Case);
    let cases: [(&str, Change); 9] = [
        ("Registered", |_| ()),
        ("NotChecked", |case| case.findings.views.note(Source::Mesh, View::Unread)),
        ("NotRegistered", |case| case.steps.push(Step::new(Action::Restore("web".into()), ""))),
        ("NotPassing", |case| set_check(&mut case.on_agent, "c", "web", Health::Warning)),
        ("NotPassing", |case| set_check(&mut case.on_agent, "_node_maintenance", "", Health::Critical)),
        ("NotInCatalog", |case| drop(case.entry.registrations.checks.remove("c"))),
        ("NotInCatalog", |case| set_check(&mut case.entry.registrations, "c", "web", Health::Critical)),
        ("NotInCatalog", |case| case.entry.registrations.services.get_mut("web").unwrap().address.clear()),
        ("NotInCatalog", |case| case.entry.node.as_mut().unwrap().id = "another".into()),
    ];
    for (n, (reason, change)) in cases.into_iter().enumerate() {
        let mut case = Case::new();
        change(&mut case);
        assert_eq!(case.reason(), reason, "case {n}");
    }
}

#[test]
fn a_pod_that_stays_out_of_the_catalog_does_not_lift_the_budget_for_good() {
    let (case, mut gates) = (Case::new(), Gates::default());
    assert_eq!([case.judge(&mut gates), case.judge(&mut gates)], [true, false]);
    assert!(
        gates.awaits_catalog(secs(1)) && !gates.awaits_catalog(URGENT_FOR) && !gates.is_urgent(URGENT_FOR)
    );
}
