//! An agent's registrations at one moment: from its data directory, or from a tar archive of that.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use jiff::Timestamp;

use super::persisted::CheckState;
use super::records::{Contents, Record};
use super::saved::{FOLDERS, MAX_FILE, STATES, SavedFiles, is_hash};
use crate::model::consul::Health;
use crate::util::files;

/// An agent makes `services` only at the first registration.
const AGENTS_FOLDERS: [&str; 2] = ["serf", "services"];
const NO_AGENT: &str = "it has no folder `services` or `serf`, so no agent has run in it";
/// Far more than fills a journal.
const MAX_ARCHIVE: u64 = 64 << 20;

#[derive(Default)]
pub struct Snapshot {
    records: BTreeMap<String, (Timestamp, Record)>,
    /// The last status of each TTL check. The agent saves no other.
    pub health: BTreeMap<String, Health>,
    /// When the agent last changed any of it.
    pub changed_at: Timestamp,
}

impl Snapshot {
    pub fn contents(&self) -> Contents {
        Contents::of(self.records.iter().map(|(file, (modified, record))| (file, *modified, record)))
    }

    pub fn of_directory(data_dir: &Path) -> io::Result<Self> {
        let modified =
            |path: &Path| Timestamp::try_from(path.metadata()?.modified()?).map_err(io::Error::other);
        data_dir.read_dir()?;
        if !AGENTS_FOLDERS.iter().any(|folder| data_dir.join(folder).is_dir()) {
            return Err(io::Error::other(NO_AGENT));
        }
        let changed_at = modified(&data_dir.join("services")).unwrap_or_default();
        let mut snapshot = Self { changed_at, ..Self::default() };
        for folder in FOLDERS.into_iter().chain([STATES]) {
            for file in SavedFiles::new(data_dir).list(folder)? {
                let path = data_dir.join(&file);
                let named = |error: io::Error| io::Error::other(format!("{file}: {error}"));
                let (modified, json) =
                    (modified(&path).map_err(named)?, files::read(&path, MAX_FILE).map_err(named)?);
                snapshot.add(file, modified, &json);
            }
        }
        Ok(snapshot)
    }

    /// Reads it as it arrives, and writes nothing.
    pub fn of_archive(input: impl Read) -> io::Result<Self> {
        let mut input = input.take(MAX_ARCHIVE);
        let read = Self::read_archive(&mut input);
        if input.limit() == 0 {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_ARCHIVE >> 20)));
        }
        if input.limit() == MAX_ARCHIVE {
            return Err(io::Error::other("it is empty; see what the command that made it has printed"));
        }
        read
    }

    fn read_archive(input: &mut impl Read) -> io::Result<Self> {
        // The library's own errors quote the input, which may hold tokens.
        let broken = |_| io::Error::other("it is not a whole, uncompressed tar archive");
        let (mut snapshot, mut is_an_agents) = (Self::default(), false);
        for member in tar::Archive::new(&mut *input).entries().map_err(broken)? {
            let mut member = member.map_err(broken)?;
            let seconds = member.header().mtime().map_err(broken)?;
            let modified =
                seconds.try_into().ok().and_then(|s| Timestamp::from_second(s).ok()).unwrap_or_default();
            let path = member.path().map_err(broken)?.into_owned();
            is_an_agents |= path.iter().any(|part| AGENTS_FOLDERS.iter().any(|folder| part == *folder));
            if path.ends_with("services") {
                snapshot.changed_at = snapshot.changed_at.max(modified);
            }
            let name = path.file_name().and_then(|name| name.to_str()).filter(|name| is_hash(name));
            let folder = FOLDERS
                .into_iter()
                .chain([STATES])
                .find(|folder| path.parent().is_some_and(|p| p.ends_with(folder)));
            let Some((folder, name)) = folder.zip(name) else { continue };
            if member.size() > MAX_FILE {
                return Err(io::Error::other(format!("{folder}/{name}: larger than {MAX_FILE} bytes")));
            }
            let mut json = Vec::new();
            member.read_to_end(&mut json).map_err(broken)?;
            snapshot.add(format!("{folder}/{name}"), modified, &json);
        }
        // Two empty blocks end an archive. Without them checks may be missing, and their services would pass.
        input.read_exact(&mut [0; 512]).map_err(broken)?;
        // The writer would otherwise fail on a closed pipe.
        io::copy(input, &mut io::sink())?;
        is_an_agents.then_some(snapshot).ok_or_else(|| io::Error::other(NO_AGENT))
    }

    fn add(&mut self, file: String, modified: Timestamp, json: &[u8]) {
        if !file.starts_with(STATES) {
            self.changed_at = self.changed_at.max(modified);
            self.records.insert(file, (modified, Record::decode(json)));
        } else if let Ok(CheckState { id, status, expires, .. }) = serde_json::from_slice(json)
            && expires >= Timestamp::now().as_second()
        {
            self.health.insert(id, status);
        }
    }
}
