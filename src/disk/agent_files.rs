//! Follows the agent's saved files as they change. They are the only place that has checks' definitions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::gate::Gate;
use super::records::{Contents, Record};
use super::saved::{FOLDERS, MAX_FILE, SavedFiles, if_present};
use crate::model::consul::is_pods_check;
use crate::util::clock::{Moment, secs};
use crate::util::files;

/// Of the records that are not small, together. That is more than a journal holds.
const MAX_RECORDS: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    modified: Timestamp,
    inode: u64,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_default();
        Self { modified, inode: metadata.ino() }
    }
}

fn stamps(folders: &[Option<Metadata>; 2]) -> [Option<Stamp>; 2] {
    folders.each_ref().map(|folder| folder.as_ref().map(Stamp::of))
}

/// Why the agent's files are not known. Each text is a whole message.
#[derive(Debug, PartialEq)]
pub enum Unreadable {
    NotYetRead,
    TooManyFiles(String),
    Failed(String),
}

pub struct DataDir {
    path: PathBuf,
    /// By file, so that only what has changed is read again.
    records: BTreeMap<String, (Stamp, Record)>,
    stamps: Option<[Option<Stamp>; 2]>,
    /// File times are coarse, so equal stamps prove nothing until a reading well after the last change.
    unsure_until: Option<Moment>,
}

impl DataDir {
    pub fn new(path: PathBuf) -> Self {
        Self { path, records: BTreeMap::new(), stamps: None, unsure_until: None }
    }

    /// `None` if nothing is new, which costs two `stat` calls: the agent replaces files by renaming.
    pub fn read(&mut self, now: Moment) -> Result<Option<Contents>, Unreadable> {
        let read = self.read_if_changed(now);
        if read.is_err() {
            self.forget_folder_times();
        }
        read.map_err(|error| {
            let message = format!("cannot read the agent's data directory {}: {error}", self.path.display());
            match error.kind() {
                ErrorKind::QuotaExceeded => Unreadable::TooManyFiles(message),
                _ => Unreadable::Failed(message),
            }
        })
    }

    /// How many files a reading looks at.
    pub fn size(&self) -> usize {
        self.records.len()
    }

    /// Whether a reading would look at the files.
    pub fn may_have_changed(&self) -> bool {
        self.unsure_until.is_some() || self.folders().ok().map(|folders| stamps(&folders)) != self.stamps
    }

    /// `Some(false)` if it has been replaced since the last reading, and `None` if it is gone.
    pub fn is_as_read(&self, file: &str) -> Option<bool> {
        let stamp = Stamp::of(&fs::metadata(self.path.join(file)).ok()?);
        Some(self.records.get(file).is_some_and(|(known, _)| *known == stamp))
    }

    fn folders(&self) -> io::Result<[Option<Metadata>; 2]> {
        let [services, checks] = FOLDERS.map(|folder| if_present(fs::metadata(self.path.join(folder))));
        Ok([services?, checks?])
    }

    /// Makes the next reading look at every file.
    pub fn forget_folder_times(&mut self) {
        self.stamps = None;
    }

    fn read_if_changed(&mut self, now: Moment) -> io::Result<Option<Contents>> {
        let folders = self.folders()?;
        let stamps = Some(stamps(&folders));
        if std::mem::replace(&mut self.stamps, stamps) != stamps {
            self.unsure_until = Some(now + secs(1));
        }
        let Some(unsure_until) = self.unsure_until else { return Ok(None) };
        if if_present(fs::metadata(self.path.join("serf")))?.is_none() && Gate::read(&self.path).is_none() {
            return Err(io::Error::other("no agent has run in it; check --data-dir"));
        }
        // The agent writes a service after its checks and removes it before them. So one that is there both
        // before and after the checks are read has all of them.
        self.read_folder("services", &BTreeSet::new())?;
        self.read_folder("checks", &self.managed())?;
        let still_there = SavedFiles::new(&self.path).list("services")?;
        self.records.retain(|file, _| file.starts_with("checks") || still_there.contains(file));
        self.unsure_until = (now < unsure_until).then_some(unsure_until);
        let folders = folders.map(|folder| folder.map(|folder| (folder.ino(), folder.created().ok())));
        Ok(Some(Contents { folders, ..self.assemble() }))
    }

    /// The IDs whose files all say that no application has registered them.
    fn managed(&self) -> BTreeSet<String> {
        let with = |is_own| {
            self.records.values().filter_map(move |(_, record)| match record {
                Record::Service { id, definition, .. } if definition.is_some() == is_own => Some(id),
                _ => None,
            })
        };
        let own: BTreeSet<_> = with(true).collect();
        with(false).filter(|id| !own.contains(id)).cloned().collect()
    }

    fn read_folder(&mut self, folder: &str, managed: &BTreeSet<String>) -> io::Result<()> {
        let files = SavedFiles::new(&self.path).list(folder)?;
        self.records.retain(|file, _| !file.starts_with(folder) || files.contains(file));
        let mut taken: usize = self.records.values().map(|(_, record)| record.bytes()).sum();
        for file in files {
            let path = self.path.join(&file);
            let Some(stamp) = if_present(fs::metadata(&path))?.as_ref().map(Stamp::of) else { continue };
            let is_known = |(known, record): &(Stamp, Record)| match record {
                Record::ManagedCheck(service) => *known == stamp && managed.contains(service),
                _ => *known == stamp,
            };
            if !self.records.get(&file).is_some_and(is_known)
                && let Some(record) = if_present(read_record(&path))?
            {
                let record = match record {
                    Record::Check { id, service_id, .. }
                        if managed.contains(&service_id) && is_pods_check(&id, &service_id) =>
                    {
                        Record::ManagedCheck(service_id)
                    }
                    other => other,
                };
                taken -= self.records.get(&file).map_or(0, |(_, earlier)| earlier.bytes());
                let record = if taken + record.bytes() <= MAX_RECORDS { record } else { record.abridged() };
                taken += record.bytes();
                self.records.insert(file, (stamp, record));
            }
        }
        Ok(())
    }

    fn assemble(&self) -> Contents {
        Contents::of(self.records.iter().map(|(file, (stamp, record))| (file, stamp.modified, record)))
    }
}

fn read_record(path: &Path) -> io::Result<Record> {
    match files::read(path, MAX_FILE) {
        Err(error) if matches!(error.kind(), ErrorKind::FileTooLarge | ErrorKind::InvalidData) => {
            Ok(Record::Damaged)
        }
        read => read.map(|json| Record::decode(&json)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Both were recorded from Consul 1.16.4: a service with a `SidecarService`, and one with two H2PING checks.
    fn recorded(name: &str) -> Contents {
        let mut data_dir =
            DataDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/consul-1.16").join(name));
        FOLDERS.iter().for_each(|folder| data_dir.read_folder(folder, &BTreeSet::new()).unwrap());
        data_dir.assemble()
    }

    #[test]
    fn a_sidecar_proxy_keeps_the_checks_whose_files_a_reload_deletes() {
        let checks = |name| recorded(name).found["api-sidecar-proxy"].checks.clone();
        assert_eq!((checks("reloaded").len(), checks("reloaded")), (2, checks("registered")));
        assert!(recorded("reloaded").unknown_fields.is_empty());
    }

    #[test]
    fn an_h2ping_check_says_whether_it_uses_tls() {
        let checks = &recorded("registered").found["grpc"].checks;
        assert_eq!(
            ["plain", "tls"].map(|id| checks[id].fields().unwrap()["H2PingUseTLS"].clone()),
            [false, true]
        );
    }

    #[test]
    fn both_layouts_are_read_and_only_applications_services_are_found() {
        let directory = tempfile::tempdir().unwrap();
        let mut data_dir = DataDir::new(directory.path().into());
        assert!(
            matches!(data_dir.read(secs(0)), Err(Unreadable::Failed(why)) if why.contains("no agent has run in it"))
        );
        for folder in ["serf", "services/configs", "checks/state"] {
            fs::create_dir_all(directory.path().join(folder)).unwrap();
        }
        let (md5, sha256) = (|c: &str| c.repeat(32), |c: &str| c.repeat(64));
        let newer =
            json!({"ID": "new", "Service": "web", "PeerName": "", "Namespace": "default", "Later": 1});
        for (folder, name, content) in [
            ("services", md5("a"), json!({"Token": "hunter2", "Service": {"ID": "old", "Service": "web"}})),
            ("services", sha256("a"), json!({"Service": newer, "LocallyRegisteredAsSidecar": true})),
            (
                "services",
                sha256("b"),
                json!({"Service": {"ID": "gateway", "Service": "in", "Kind": "ingress-gateway"}}),
            ),
            (
                "services",
                sha256("c"),
                json!({"Service": {"ID": "ours", "Meta": {"managed-by": "consul-tender"}}}),
            ),
            ("services", sha256("d"), json!({"Service": {"ID": "far", "Namespace": "shop"}})),
            ("services", sha256("e"), json!("cut short")),
            ("services", sha256("f") + "-1.tmp", json!({"Service": {"ID": "draft"}})),
            (
                "checks",
                sha256("a"),
                json!({"Check": {"CheckID": "c", "ServiceID": "new"}, "ChkType": {"TTL": 1}}),
            ),
            ("checks", md5("b"), json!({"Check": {"CheckID": "_service_maintenance:ours"}, "ChkType": null})),
        ] {
            fs::write(directory.path().join(folder).join(name), content.to_string()).unwrap();
        }
        let contents = data_dir.read(secs(0)).unwrap().unwrap();
        assert_eq!(
            contents.found.keys().collect::<Vec<_>>(),
            ["_service_maintenance:ours", "gateway", "new", "old"]
        );
        assert_eq!(contents.found["new"].service, contents.found["old"].service);
        assert_eq!(contents.found["new"].checks.len(), 1);
        assert_eq!(contents.damaged, [format!("services/{}", sha256("e"))].into());
        assert_eq!(contents.unknown_fields, ["new (Later)".to_owned()].into());
        assert_eq!(contents.namespaced, ["far".to_owned()].into());

        assert_eq!(data_dir.read(secs(2)).unwrap(), Some(contents));
        assert_eq!(data_dir.read(secs(3)).unwrap(), None);
    }
}
