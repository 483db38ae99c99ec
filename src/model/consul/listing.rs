//! The services and checks of one node, within the limits on how many we keep.

use std::collections::BTreeMap;

use super::service::{Check, Service};

pub const MAX_SERVICES: usize = 2500;
pub const MAX_CHECKS: usize = 5000;
/// Of further checks that fail, the name and the output are not kept.
const MAX_FAILURES: usize = 200;

/// Services and checks by ID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registrations {
    pub services: BTreeMap<String, Service>,
    pub checks: BTreeMap<String, Check>,
    /// Consul said that ACLs hid some of them.
    pub filtered: bool,
    /// How many were past our limits. Those that we manage are the last to be left out.
    pub excess: usize,
}

impl Registrations {
    pub fn of(services: Quota<Service>, checks: Quota<Check>, filtered: bool) -> Self {
        let excess = services.excess + checks.excess;
        // Keys that arrive in order leave a map's nodes half empty.
        let (services, checks) = (services.kept.into_iter().collect(), checks.kept.into_iter().collect());
        Self { services, checks, filtered, excess }
    }
}

/// Collects the entries of a list, up to a number. One with long names counts once more for each KiB.
pub struct Quota<T> {
    pub kept: BTreeMap<String, T>,
    /// Those that must give way to ours, with what each counts for.
    others: Vec<(String, usize)>,
    room: usize,
    excess: usize,
    failures: usize,
}

impl<T> Quota<T> {
    pub fn new(room: usize) -> Self {
        Self { kept: BTreeMap::new(), others: Vec::new(), room, excess: 0, failures: 0 }
    }

    fn offer(&mut self, id: String, entry: T, bytes: usize, is_ours: bool) {
        let count = 1 + (id.len() + bytes) / 1024;
        while is_ours
            && count > self.room
            && let Some((other, counted)) = self.others.pop()
        {
            self.kept.remove(&other);
            (self.room, self.excess) = (self.room + counted, self.excess + 1);
        }
        match self.room.checked_sub(count) {
            Some(room) => {
                self.room = room;
                self.others.extend((!is_ours).then(|| (id.clone(), count)));
                self.kept.insert(id, entry);
            }
            None => self.excess += 1,
        }
    }
}

impl Quota<Service> {
    /// `None` stands for one that was too large to decode.
    pub fn add(&mut self, id: String, service: Option<Service>) {
        let Some(service) = service else { return self.excess += 1 };
        let (bytes, is_ours) = (service.bytes(), service.is_managed());
        self.offer(id, service, bytes, is_ours);
    }
}

impl Quota<Check> {
    pub fn add(&mut self, check: Option<Check>, services: &Quota<Service>) {
        let Some(mut check) = check else { return self.excess += 1 };
        self.failures += usize::from(check.failure.is_some());
        check.failure.take_if(|_| self.failures > MAX_FAILURES);
        let service = services.kept.get(&check.service_id);
        if service.is_some() || check.service_id.is_empty() || services.excess == 0 {
            let (id, bytes) = (check.id.clone(), check.id.len() + check.service_id.len());
            self.offer(id, check, bytes, service.is_none_or(Service::is_managed));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn past_the_limit_other_writers_entries_give_way_to_ours() {
        let service = |meta| serde_json::from_value(json!({"Meta": meta})).ok();
        let mut services = Quota::<Service>::new(3);
        ["a", "b", "c", "d"].into_iter().for_each(|id| services.add(id.into(), service(json!({}))));
        services.add("huge".into(), None);
        services.add("ours".into(), service(json!({"managed-by": "consul-tender"})));
        let mut checks = Quota::<Check>::new(2);
        for of in ["a", "b", "c", "ours"] {
            checks.add(Some(Check { id: of.into(), service_id: of.into(), ..Check::default() }), &services);
        }
        let all = Registrations::of(services, checks, false);
        assert_eq!(Vec::from_iter(all.services.keys()), ["a", "b", "ours"]);
        assert_eq!(Vec::from_iter(all.checks.keys()), ["a", "ours"]);
        assert_eq!(all.excess, 4);
    }
}
