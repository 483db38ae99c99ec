//! A note of each restore, made as it happens. The ledger is too large to rewrite that often, and without the
//! note a service that is restored and then deregistered, both unseen, would look lost and be restored again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::util::files;

const FILE: &str = "consul-tender.restores";
const MAX_FILE: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
enum Note {
    /// With the time at which the agent had last changed its services.
    Begun(String, Option<SystemTime>),
    /// With the time, if the agent has taken it.
    Ended(Option<Timestamp>),
}

pub struct RestoreLog {
    data_dir: PathBuf,
}

impl RestoreLog {
    pub fn new(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.into() }
    }

    /// Call it just before the write, since a restore that is then cut off will probably count as made.
    pub fn begin(&self, id: &str) {
        self.append(&Note::Begun(id.into(), self.services_changed_at()));
    }

    pub fn end(&self, restored: bool) {
        self.append(&Note::Ended(restored.then(Timestamp::now)));
    }

    /// What has been restored since [`Self::clear`], and by when. Call it between restores.
    pub fn read(&self) -> BTreeMap<String, Timestamp> {
        let content = files::read(&self.data_dir.join(FILE), MAX_FILE).unwrap_or_default();
        let (mut restored, mut begun) = (BTreeMap::new(), None);
        for note in serde_json::Deserializer::from_slice(&content).into_iter().map_while(Result::ok) {
            match note {
                Note::Begun(id, changed_at) => begun = Some((id, changed_at)),
                Note::Ended(at) => restored.extend(begun.take().map(|(id, _)| id).zip(at)),
            }
        }
        // We were killed during this one. If the agent has written nothing since, it never got there.
        let cut_off = begun.filter(|(_, changed_at)| *changed_at != self.services_changed_at());
        restored.extend(cut_off.map(|(id, _)| (id, Timestamp::UNIX_EPOCH)));
        restored
    }

    pub fn clear(&self) {
        let _ = fs::remove_file(self.data_dir.join(FILE));
    }

    /// A directory that cannot be written is reported for the ledger, and must not stop a restore.
    fn append(&self, note: &Note) {
        let file = File::options().create(true).append(true).open(self.data_dir.join(FILE));
        let _ = file.and_then(|mut file| file.write_all(&serde_json::to_vec(note)?));
    }

    fn services_changed_at(&self) -> Option<SystemTime> {
        fs::metadata(self.data_dir.join("services")).and_then(|folder| folder.modified()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restore_that_was_cut_off_counts_only_if_the_agent_has_written_since() {
        let directory = tempfile::tempdir().unwrap();
        let log = RestoreLog::new(directory.path());
        for (id, restored) in [("taken", true), ("refused", false)] {
            log.begin(id);
            log.end(restored);
        }
        log.begin("cut off");
        assert!(log.read().keys().eq(["taken"]));
        fs::create_dir(directory.path().join("services")).unwrap();
        assert!(log.read().keys().eq(["cut off", "taken"]));
        log.clear();
        assert!(log.read().is_empty());
    }
}
