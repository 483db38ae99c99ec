//! Each intent against each state of the agent.

use std::sync::Arc;

use super::*;
use crate::model::consul::{Check, Registration};
use crate::model::kubernetes::Pod;

const PASSING: Option<Health> = Some(Health::Passing);
const CRITICAL: Option<Health> = Some(Health::Critical);

/// The names of the steps for the service `web`, whose own readiness check has the status `on_agent`.
fn steps(intent: Intent, readiness: Readiness, on_agent: Option<Health>, trust: Trust) -> String {
    let mut held = Registrations::default();
    held.checks.extend(on_agent.map(|status| (readiness_check("web"), Check { status, ..Check::default() })));
    let entry = Entry { intent, readiness: Some(readiness), ..Entry::default() };
    Vec::from_iter(steps_for("web", &entry, &held, trust).iter().map(|step| step.action.name())).join(" ")
}

#[test]
fn a_service_is_registered_only_when_that_lets_no_unready_address_pass() {
    let pod = Pod::default();
    let present = |held| Intent::Present(Body::Own(Arc::new(Registration::default())), held);
    // The steps if the pod has turned unready, if it has turned Ready, and if the check is right.
    for (held, expected) in [
        (None, ["set-health", "set-health", ""]),
        (Some(Held::Absent), ["register"; 3]),
        (Some(Held::Unfinished), ["register"; 3]),
        (Some(Held::Outdated), ["set-health", "register", "register"]),
        (Some(Held::OldToken), ["set-health", "set-health", "register"]),
        (Some(Held::OfDeadPod), ["set-health register", "set-health register", "register"]),
    ] {
        let changes = [(Health::Critical, PASSING), (Health::Passing, CRITICAL), (Health::Passing, PASSING)];
        let found = changes.map(|(wanted, on_agent)| {
            steps(held.map_or(Intent::Keep, present), Readiness::Own(&pod, wanted), on_agent, Trust::Full)
        });
        assert_eq!(found, expected, "{held:?}");
    }
}

#[test]
fn only_full_trust_removes_and_only_current_pods_fail_a_service() {
    let remove = || Intent::Remove { why: "gone".into(), proof: Proof::None };
    for (trust, on_agent, expected) in [
        (Trust::Full, PASSING, "deregister"),
        (Trust::Filtered, PASSING, "set-health"),
        (Trust::Filtered, CRITICAL, ""),
        (Trust::Filtered, None, ""),
        (Trust::Stale, PASSING, ""),
    ] {
        assert_eq!(steps(remove(), Readiness::Retired, on_agent, trust), expected, "{trust:?}, {on_agent:?}");
    }
}

#[test]
fn a_mesh_service_gets_the_check_that_it_lacks_and_a_lost_file_a_reload() {
    let mesh = || Readiness::Mesh(Default::default(), Health::Passing);
    assert_eq!(steps(Intent::Keep, mesh(), None, Trust::Full), "add-check");
    assert_eq!(steps(Intent::Restore("lost"), mesh(), None, Trust::Stale), "restore");
}
