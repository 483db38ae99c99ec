//! Times how long this node's services were missing after a restart. Pure.

use jiff::Timestamp;

use crate::model::consul::CatalogNode;
use crate::model::{Ending, ExitNote, Restart, Restarted, Wanted};

pub fn begin(of: Restarted, last: ExitNote, now: Timestamp) -> Restart {
    Restart {
        of,
        ended: last.ended,
        ended_at: last.at,
        at: now,
        missing_seconds: None,
        is_upper_bound: false,
    }
}

/// For an agent that has just gone. `entry` is the catalog's as it last was.
pub fn exit_note_of_agent(ended: Ending, entry: Option<&CatalogNode>, now: Timestamp) -> ExitNote {
    let index = entry.and_then(|entry| {
        let services = entry.registrations.services.values().map(|service| service.create_index);
        services.chain(entry.serf_health().map(|check| check.modify_index)).max()
    });
    ExitNote { ended, at: Some(now), index, gap_ms: None }
}

/// Call once `entry` has all that is `wanted`.
pub fn end(restart: &mut Restart, last: ExitNote, wanted: &[Wanted], entry: &CatalogNode, now: Timestamp) {
    let is_as_it_was = |index| last.index.is_some_and(|noted| index <= noted);
    let is_old = |one: &Wanted| {
        entry.registrations.services.get(&one.id).is_some_and(|service| is_as_it_was(service.create_index))
    };
    // The entry stays or goes as a whole. So beside an old service, a new one has come since, or was not passing.
    // Only a service with a role is passing and not bridged.
    // A bridge has no serfHealth. After a crash, one that has changed has been critical.
    let has_stayed = wanted.iter().any(is_old)
        && wanted.iter().filter(|one| one.has_role).all(is_old)
        && (last.ended == Ending::Bridged
            || entry.serf_health().is_some_and(|check| is_as_it_was(check.modify_index)));
    let since = now.duration_since(last.at.unwrap_or(restart.at)).as_millis().max(0);
    let missing = if has_stayed || wanted.is_empty() { last.gap_ms.unwrap_or(0).into() } else { since };
    restart.missing_seconds = Some(missing as f64 / 1000.0);
    let may_have_stayed = last.index.is_some() || last.ended == Ending::Unknown && last.at.is_some();
    restart.is_upper_bound =
        !has_stayed && (restart.is_upper_bound || may_have_stayed && last.ended != Ending::Left);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::consul::{Health, Registration, Service};

    #[test]
    fn a_bridge_that_held_cost_only_its_writing() {
        let second = |n| Timestamp::from_second(n).unwrap();
        let missing = |last: ExitNote, create_index| {
            let (mut entry, mut restart) = (CatalogNode::default(), begin(Restarted::Pod, last, second(104)));
            entry
                .registrations
                .services
                .insert(String::new(), Service { create_index, ..Service::default() });
            let later = Service { create_index: 60, ..Service::default() };
            entry.registrations.services.insert("later".into(), later);
            let bridged =
                Wanted::new(&Registration::default(), crate::model::Source::Mesh, None, Health::Passing);
            let wanted = [Wanted { id: "later".into(), ..bridged.clone() }, bridged];
            end(&mut restart, last, &wanted, &entry, second(107));
            (restart.missing_seconds.unwrap(), restart.is_upper_bound)
        };
        let bridged =
            ExitNote { ended: Ending::Bridged, at: Some(second(100)), index: Some(50), gap_ms: Some(20) };
        assert_eq!([missing(bridged, 50), missing(bridged, 51)], [(0.02, false), (7.0, true)]);
        assert_eq!(missing(ExitNote { at: bridged.at, ..ExitNote::of(Ending::Left) }, 51), (7.0, false));
        assert_eq!(missing(ExitNote::of(Ending::Crashed), 1), (3.0, false));
    }
}
