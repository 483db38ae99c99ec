//! What the next agent needs, and its own files do not say. It is saved beside those files.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::format::copy_of;
use crate::model::ExitNote;
use crate::model::consul::Health;

/// How often `seen_at` is renewed while the agent runs.
pub const SEEN_EVERY: SignedDuration = SignedDuration::from_mins(1);
/// A status that is older says little about its service.
const RECENT: SignedDuration = SignedDuration::from_mins(3);
/// After this time other agents may well have run on the node, and taken changes that these files lack.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Tells these files from those in any other directory.
    pub id: Uuid,
    pub node_name: String,
    pub boot_id: String,
    /// When a sidecar last saw an agent run on these files.
    pub seen_at: Option<Timestamp>,
    /// By check ID.
    pub health: BTreeMap<String, Health>,
    /// The catalog's tags of each service that lets them be changed there, and when they were read.
    pub tags: (BTreeMap<String, Vec<String>>, Timestamp),
    pub served: Option<BTreeSet<String>>,
    pub farewell: Option<ExitNote>,
    /// When the client pod began to end.
    pub ended_at: Option<Timestamp>,
    /// The digest of the last journal that was read. These files have all that it had.
    pub journal: Option<Uuid>,
    /// Files have been added since the agent loaded them.
    pub needs_reload: bool,
}

impl Notes {
    pub fn digest(journal: &[u8]) -> Uuid {
        Uuid::new_v5(&Uuid::NAMESPACE_OID, journal)
    }

    pub fn has_rebooted(&self, boot_id: &str) -> bool {
        self.seen_at.is_some() && self.boot_id != boot_id
    }

    pub fn is_recent(&self, boot_id: &str, now: Timestamp) -> bool {
        self.boot_id == boot_id && self.seen_at.is_some_and(|at| now.duration_since(at).abs() < RECENT)
    }

    /// Why a new pod must not start on the files that these notes are about. `journal` is the Secret's content.
    pub fn why_outdated(
        &self,
        node_name: &str,
        journal: Option<&[u8]>,
        now: Timestamp,
    ) -> Option<&'static str> {
        if self.node_name.is_empty() {
            None
        } else if self.node_name != node_name {
            Some("they are another node's")
        } else if self.seen_at.is_some_and(|at| now.duration_since(at) > ABANDONED_AFTER) {
            Some("no agent has used them for over a day")
        } else {
            let is_known = |json| copy_of(json) == Some(self.id) || self.journal == Some(Self::digest(json));
            journal.is_some_and(|json| !is_known(json)).then_some("the journal is newer")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::format::Document;

    #[test]
    fn files_are_outdated_if_another_nodes_or_old_or_behind_the_journal() {
        let (now, id, journal) = (Timestamp::now(), Uuid::new_v4(), Some(Notes::digest(b"read")));
        let notes = Notes { id, node_name: "n".into(), seen_at: Some(now), journal, ..Notes::default() };
        let copy = |of| Document::default().encode_as_copy(Some(of));
        assert_eq!(notes.why_outdated("n", Some(&copy(id)), now), None);
        assert_eq!(notes.why_outdated("n", Some(&copy(Uuid::new_v4())), now), Some("the journal is newer"));
        let later = |hours| now + SignedDuration::from_hours(hours);
        assert_eq!(notes.why_outdated("n", Some(b"read"), later(23)), None);
        assert_eq!(notes.why_outdated("n", None, later(-100)), None, "a clock that is set back");
        assert_eq!(notes.why_outdated("clone", None, now), Some("they are another node's"));
        assert_eq!(notes.why_outdated("n", Some(b"newer"), now), Some("the journal is newer"));
        assert!(notes.why_outdated("n", None, later(25)).is_some());
        assert_eq!(Notes::default().why_outdated("n", Some(b"any"), now), None);
    }
}
