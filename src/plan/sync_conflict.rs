//! Notices that a Kubernetes Service's instance keeps being deleted from the catalog. Pure.
//!
//! Catalog sync deletes, on any node, each instance that has one of its names and its tag, and that it does not know.
//! Each deletion is mended within a second, so without this the node would look sound.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Condition, Reason};
use crate::util::clock::{Moment, secs};
use crate::util::text::some_of;

/// Sync deletes at least once a minute with its default period.
const FORGOTTEN_AFTER: Duration = secs(180);
/// Sync's own restart causes one deletion, and at worst two.
const DELETIONS: u32 = 3;

/// For each ID: how often it has been put back, and when last.
#[derive(Default)]
pub struct SyncConflict(BTreeMap<String, (u32, Moment)>);

impl SyncConflict {
    pub fn note_put_back(&mut self, id: &str, now: Moment) {
        self.0.retain(|_, (_, last)| now < *last + FORGOTTEN_AFTER);
        let (count, last) = self.0.entry(id.into()).or_default();
        (*count, *last) = (count.saturating_add(1), now);
    }

    pub fn condition(&self, now: Moment) -> Option<Condition> {
        let hit =
            self.0.iter().filter(|(_, (count, last))| *count >= DELETIONS && now < *last + FORGOTTEN_AFTER);
        let ids = some_of(hit.map(|(id, _)| id));
        let message = format!(
            "another writer keeps deleting {ids} from the catalog, as catalog sync does where another cluster has \
             the same service name and tag"
        );
        (!ids.is_empty()).then(|| Condition::new(Reason::SyncConflict, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_and_recent_deletions_of_one_instance_count() {
        let is_reported = |deletions: &[(&str, u64)], now| {
            let mut conflict = SyncConflict::default();
            deletions.iter().for_each(|(id, at)| conflict.note_put_back(id, secs(*at)));
            conflict.condition(secs(now)).is_some()
        };
        assert!(is_reported(&[("a", 0), ("a", 60), ("a", 120)], 299));
        assert!(!is_reported(&[("a", 0), ("a", 60), ("a", 120)], 300));
        assert!(!is_reported(&[("a", 0), ("b", 0), ("c", 0)], 0));
        assert!(!is_reported(&[("a", 0), ("a", 200), ("a", 400)], 400));
    }
}
