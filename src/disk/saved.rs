//! The agent's saved services and checks, one file at a time.
//!
//! A file is named by the MD5 of its ID, or by the SHA-256 from Consul 1.9.11 and 1.10.4. The ID is taken from the
//! content, so both layouts read alike.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::persisted::Persisted;
use crate::model::consul::{Agent, Fields, Health, MAX_CHECKS, MAX_SERVICES, Token, readiness_check, text};
use crate::util::files;
use crate::util::json::fits_as_tree;

pub const FOLDERS: [&str; 2] = ["services", "checks"];
pub const STATES: &str = "checks/state";
pub const MAX_FILE: u64 = 1 << 20;

/// How new files are named.
#[derive(Clone, Copy)]
pub enum Naming {
    /// Every agent loads these, and a newer one renames them.
    Md5,
    Sha256,
}

impl Naming {
    /// For an agent that runs. It would rename our file over the one that it has just saved under its own name.
    pub fn of(agent: &Agent) -> Self {
        if agent.names_files_by_sha256() { Self::Sha256 } else { Self::Md5 }
    }

    fn file(self, folder: &str, id: &str) -> String {
        let hash = match self {
            Self::Md5 => md5::compute(id).to_vec(),
            Self::Sha256 => digest(&SHA256, id.as_bytes()).as_ref().to_vec(),
        };
        format!("{folder}/{}", String::from_iter(hash.iter().map(|byte| format!("{byte:02x}"))))
    }
}

/// Files are named relative to the data directory.
#[derive(Clone, Copy)]
pub struct SavedFiles<'a> {
    data_dir: &'a Path,
    naming: Naming,
    may_write: &'a dyn Fn() -> bool,
}

impl<'a> SavedFiles<'a> {
    pub fn new(data_dir: &'a Path) -> Self {
        Self { data_dir, naming: Naming::Md5, may_write: &|| true }
    }

    /// `may_write` is asked before each change. An agent exits if a file goes while it loads them.
    pub fn for_writing(self, naming: Naming, may_write: &'a dyn Fn() -> bool) -> Self {
        Self { naming, may_write, ..self }
    }

    fn path_to_change(self, file: &str) -> io::Result<PathBuf> {
        (self.may_write)()
            .then(|| self.data_dir.join(file))
            .ok_or_else(|| io::Error::other("the agent has stopped waiting"))
    }

    pub(super) fn list(self, folder: &str) -> io::Result<BTreeSet<String>> {
        let (mut files, limit) =
            (BTreeSet::new(), if folder == "services" { MAX_SERVICES } else { MAX_CHECKS });
        for entry in if_present(fs::read_dir(self.data_dir.join(folder)))?.into_iter().flatten() {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if is_hash(&name) {
                files.insert(format!("{folder}/{name}"));
            }
            if files.len() > limit {
                return Err(io::Error::new(
                    ErrorKind::QuotaExceeded,
                    format!("{folder} has more than {limit} files"),
                ));
            }
        }
        Ok(files)
    }

    /// `None` if it is gone, damaged or too large.
    pub(super) fn read<T: DeserializeOwned>(self, file: &str) -> Option<T> {
        let json = files::read(&self.data_dir.join(file), MAX_FILE).ok().filter(|json| fits_as_tree(json))?;
        serde_json::from_slice(&json).ok()
    }

    /// Has no limit on their number, since a placeholder must be found among any others.
    pub(super) fn read_all(
        self,
        folder: &'static str,
    ) -> impl Iterator<Item = (String, Persisted)> + use<'a> {
        let entries = fs::read_dir(self.data_dir.join(folder)).into_iter().flatten().flatten();
        let names =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| is_hash(name));
        // Listed first, so that a file which is replaced meanwhile does not come up twice.
        let files = Vec::from_iter(names.map(|name| format!("{folder}/{name}")));
        files.into_iter().filter_map(move |file| self.read(&file).map(|saved| (file, saved)))
    }

    /// The file that has this ID, and whether it exists yet.
    pub(super) fn find(self, folder: &str, id: &str) -> (String, bool) {
        let names = [Naming::Sha256, Naming::Md5].map(|naming| naming.file(folder, id));
        let existing = names.into_iter().find(|file| self.data_dir.join(file).exists());
        existing.map_or_else(|| (self.naming.file(folder, id), false), |file| (file, true))
    }

    pub(super) fn modified(self, file: &str) -> Option<SystemTime> {
        fs::metadata(self.data_dir.join(file)).and_then(|file| file.modified()).ok()
    }

    pub(super) fn write(
        self,
        file: &str,
        content: &impl Serialize,
        modified: Option<SystemTime>,
    ) -> io::Result<()> {
        let path = self.path_to_change(file)?;
        path.parent().map_or(Ok(()), make_private_folder)?;
        // The agent loads every file in its folders, so the draft lies above them, on their file system.
        let folder = file.split('/').next().unwrap_or_default();
        let draft = self.data_dir.join(folder).join("../consul-tender.draft");
        files::replace_from(
            &draft,
            &path,
            &serde_json::to_vec(content)?,
            files::PRIVATE.modified_at(modified),
        )
    }

    pub(super) fn remove(self, file: &str) -> io::Result<()> {
        if_present(fs::remove_file(self.path_to_change(file)?)).map(drop)
    }

    /// Removes a file that is not JSON, and returns whether it was one. The agent would skip it at every start.
    pub fn remove_if_torn(self, file: &str) -> bool {
        let content = files::read(&self.data_dir.join(file), MAX_FILE);
        content.is_ok_and(|json| serde_json::from_slice::<IgnoredAny>(&json).is_err())
            && self.remove(file).is_ok()
    }

    pub fn has_service(self, id: &str) -> bool {
        self.find("services", id).1
    }

    /// Saves a registration's body as the agent would have, unless that ID is there. Adds to `statuses` those
    /// that its checks ask for, where no status counts as passing.
    pub fn add_service(
        self,
        mut body: Fields,
        registered: Option<SystemTime>,
        token: Option<&Token>,
        statuses: &mut BTreeMap<String, Health>,
    ) -> io::Result<()> {
        let id = text(&body, "ID").to_owned();
        let (file, exists) = self.find("services", &id);
        let checks: Vec<Fields> = body.remove("Checks").map_or(Ok(Vec::new()), serde_json::from_value)?;
        // The checks go first, so that the service is never there without them.
        for (mut check, number) in checks.into_iter().zip(1..) {
            check.entry("CheckID").or_insert_with(|| format!("{}:{number}", readiness_check(&id)).into());
            if !exists || self.find("checks", text(&check, "CheckID")).1 {
                self.add_check(&id, check, token, statuses)?;
            }
        }
        if exists { Ok(()) } else { self.write(&file, &Persisted::of_service(body, token), registered) }
    }

    /// The same for one check. The empty service is the node.
    pub fn add_check(
        self,
        service_id: &str,
        mut definition: Fields,
        token: Option<&Token>,
        statuses: &mut BTreeMap<String, Health>,
    ) -> io::Result<()> {
        let id = text(&definition, "CheckID").to_owned();
        let status = definition.remove("Status").map_or(Ok(Health::Passing), serde_json::from_value)?;
        let (file, exists) = self.find("checks", &id);
        statuses.entry(id).or_insert(status);
        if exists {
            Ok(())
        } else {
            self.write(&file, &Persisted::of_check(service_id, definition, token), None)
        }
    }

    /// The token that a service was registered with.
    pub fn token_of(self, service_id: &str) -> Option<Token> {
        self.service(service_id)?.token()
    }

    pub(super) fn service(self, id: &str) -> Option<Persisted> {
        self.read(&self.find("services", id).0)
    }
}

/// The file with the status of the check in this file.
pub fn state_of(check_file: &str) -> String {
    check_file.replacen("checks", STATES, 1)
}

/// The agent's other files in its folders are drafts.
pub fn is_hash(name: &str) -> bool {
    matches!(name.len(), 32 | 64) && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
