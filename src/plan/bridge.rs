//! What goes on a bridge. Pure.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::consul::{CheckReport, Health, Registrations};

/// Those of `ids` that the agent no longer has as passing. What a partial read lacks may still be there.
pub fn lapsed<'a>(
    ids: impl Iterator<Item = &'a str>,
    on_agent: &Registrations,
) -> impl Iterator<Item = &'a str> {
    let failing = on_agent.checks.values().filter(|check| check.status != Health::Passing);
    let failing: BTreeSet<_> = failing.map(|check| check.service_id.as_str()).collect();
    let is_whole = !on_agent.filtered && on_agent.excess == 0;
    ids.filter(move |id| {
        failing.contains(id) || failing.contains("") || is_whole && !on_agent.services.contains_key(*id)
    })
}

/// The agent's checks by service. Maintenance mode is a check that never passes.
pub struct Checks(BTreeMap<String, Vec<CheckReport>>);

impl Checks {
    pub fn of(all: impl IntoIterator<Item = CheckReport>) -> Self {
        let mut checks = Self(BTreeMap::new());
        all.into_iter().for_each(|check| checks.0.entry(check.service_id.clone()).or_default().push(check));
        checks
    }

    /// A new agent syncs the node's checks only after its services, which would pass until then.
    pub fn take_failing_of_node(&mut self) -> Vec<CheckReport> {
        self.0.remove("").into_iter().flatten().filter(|check| check.status != Health::Passing).collect()
    }

    /// A check of the whole node counts for every service.
    pub fn take_if_passing(&mut self, service: &str) -> Option<Vec<CheckReport>> {
        let mut own = self.0.remove(service).unwrap_or_default();
        own.iter_mut().for_each(|check| check.output = "As it last was: the agent is being replaced".into());
        let mut all = own.iter().chain(self.0.get("").into_iter().flatten());
        all.all(|check| check.status == Health::Passing).then_some(own)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::consul::{Check, Service};

    #[test]
    fn a_filtered_read_withdraws_what_it_shows_failing_and_not_what_it_lacks() {
        let failing = Check { service_id: "failing".into(), status: Health::Critical, ..Check::default() };
        let lapsed = |filtered| {
            let services = ["failing", "passing"].map(|id| (id.into(), Service::default())).into();
            let checks = [("check".into(), failing.clone())].into();
            let on_agent = Registrations { services, checks, filtered, ..Registrations::default() };
            lapsed(["failing", "passing", "unseen"].into_iter(), &on_agent).collect::<Vec<_>>().join(" ")
        };
        assert_eq!([lapsed(false), lapsed(true)], ["failing unseen", "failing"]);
    }

    #[test]
    fn one_check_that_is_not_passing_keeps_its_service_off() {
        let check = |service: &str, status: &str| {
            serde_json::from_value::<CheckReport>(json!({"ServiceID": service, "Status": status})).unwrap()
        };
        let all = [check("a", "passing"), check("b", "passing"), check("b", "warning"), check("", "passing")];
        let mut checks = Checks::of(all);
        assert_eq!(
            ["a", "b", "c"].map(|id| checks.take_if_passing(id).map(|c| c.len())),
            [Some(1), None, Some(0)]
        );
        assert!(Checks::of([check("a", "passing"), check("", "critical")]).take_if_passing("a").is_none());
    }
}
