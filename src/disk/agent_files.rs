//! Reads what the agent has persisted: the only place that has checks' definitions.
//!
//! A file is named by the MD5 of its ID, or by the SHA-256 after Consul 1.10. The ID is taken from the
//! content, so both layouts read alike. Tokens are not decoded here.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use super::gate::Gate;
use super::persisted::{Persisted, portable_check, portable_service, sidecar_checks, unknown_fields};
use crate::model::consul::{
    Fields, Json, SEED_CHECK, SEED_MARK, is_self_registered, maintained_by, own_check, text,
};
use crate::util::clock::{Moment, secs};
use crate::util::files;

/// The journal's record of what this directory has held.
pub const HISTORY_FILE: &str = "consul-tender.ledger";
pub const FOLDERS: [&str; 2] = ["services", "checks"];
pub const MAX_FILE: u64 = 1 << 20;

/// A self-registered service, or a maintenance mode.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// Relative to the data directory.
    pub file: String,
    pub modified: Timestamp,
    pub address: String,
    pub service: Option<Json>,
    pub checks: BTreeMap<String, Json>,
    pub maintenance: Option<String>,
}

/// Tells a folder from a later one of the same name: its inode and, where known, when it was made.
pub type FolderId = (u64, Option<SystemTime>);

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub found: BTreeMap<String, Found>,
    /// Files that are there and make no sense.
    pub damaged: BTreeSet<String>,
    /// Services in a namespace of Consul Enterprise, which the agent's lists do not show us.
    pub namespaced: BTreeSet<String>,
    /// Fields of a later Consul, as `ID (FIELD)`. Their services are saved without them.
    pub unknown_fields: BTreeSet<String>,
    pub folders: [Option<FolderId>; 2],
}

enum Record {
    /// Without a definition unless it is self-registered.
    Service {
        id: String,
        address: String,
        definition: Option<Box<OwnService>>,
    },
    Check {
        id: String,
        service_id: String,
        has_seeds_name: bool,
        definition: Json,
    },
    Maintenance {
        id: String,
        reason: String,
    },
    Namespaced(String),
    Irrelevant,
    Damaged,
}

struct OwnService {
    json: Json,
    has_seed_mark: bool,
    /// For when it has no file of a check.
    default_checks: Vec<(String, Json)>,
    unknown_fields: Vec<String>,
}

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
    pub fn read(&mut self, now: Moment) -> Result<Option<Contents>, String> {
        let read = self.read_if_changed(now);
        if read.is_err() {
            self.stamps = None;
        }
        read.map_err(|error| {
            format!("cannot read the agent's data directory {}: {error}", self.path.display())
        })
    }

    fn read_if_changed(&mut self, now: Moment) -> io::Result<Option<Contents>> {
        let [services, checks] = FOLDERS.map(|folder| if_present(fs::metadata(self.path.join(folder))));
        let folders = [services?, checks?];
        let stamps = Some(folders.each_ref().map(|folder| folder.as_ref().map(Stamp::of)));
        if std::mem::replace(&mut self.stamps, stamps) != stamps {
            self.unsure_until = Some(now + secs(1));
        }
        let Some(unsure_until) = self.unsure_until else { return Ok(None) };
        if if_present(fs::metadata(self.path.join("serf")))?.is_none() && Gate::read(&self.path).is_none() {
            return Err(io::Error::other("no agent has run in it; check --data-dir"));
        }
        // The agent writes a service after its checks and removes it before them. So one that is there both
        // before and after the checks are read has all of them.
        self.read_folder("services")?;
        self.read_folder("checks")?;
        let still_there = list(&self.path, "services")?;
        self.records.retain(|file, _| file.starts_with("checks") || still_there.contains(file));
        self.unsure_until = (now < unsure_until).then_some(unsure_until);
        let folders = folders.map(|folder| folder.map(|folder| (folder.ino(), folder.created().ok())));
        Ok(Some(Contents { folders, ..self.assemble() }))
    }

    fn read_folder(&mut self, folder: &str) -> io::Result<()> {
        let files = list(&self.path, folder)?;
        self.records.retain(|file, _| !file.starts_with(folder) || files.contains(file));
        for file in files {
            let path = self.path.join(&file);
            let Some(stamp) = if_present(fs::metadata(&path))?.as_ref().map(Stamp::of) else { continue };
            if self.records.get(&file).is_none_or(|(known, _)| *known != stamp)
                && let Some(record) = if_present(read_record(&path))?
            {
                self.records.insert(file, (stamp, record));
            }
        }
        Ok(())
    }

    fn assemble(&self) -> Contents {
        let mut contents = Contents::default();
        // Oldest first: a change of Consul's version can leave one ID under both names.
        let mut records: Vec<_> = self.records.iter().collect();
        records.sort_by_key(|(file, (stamp, _))| (file.starts_with("checks"), stamp.modified));
        let (mut addresses, mut own) = (BTreeMap::new(), BTreeMap::new());
        for (file, (stamp, record)) in records {
            let found = |address: &str| Found {
                file: file.clone(),
                modified: stamp.modified,
                address: address.into(),
                ..Found::default()
            };
            match record {
                Record::Service { id, address, definition } => {
                    addresses.insert(id.as_str(), address.as_str());
                    if let Some(service) = definition {
                        own.insert(id, service);
                        contents.found.insert(
                            id.clone(),
                            Found { service: Some(service.json.clone()), ..found(address) },
                        );
                    }
                }
                Record::Check { id, service_id, has_seeds_name, definition } => {
                    if *has_seeds_name && own.get(service_id).is_some_and(|service| service.has_seed_mark) {
                        contents.found.remove(service_id);
                    } else if let Some(service) = contents.found.get_mut(service_id)
                        && *id != own_check(service_id)
                    {
                        service.checks.insert(id.clone(), definition.clone());
                    }
                }
                Record::Maintenance { id, reason } => {
                    let address = maintained_by(id).and_then(|service| addresses.get(service)).unwrap_or(&"");
                    contents
                        .found
                        .insert(id.clone(), Found { maintenance: Some(reason.clone()), ..found(address) });
                }
                Record::Namespaced(id) => drop(contents.namespaced.insert(id.clone())),
                Record::Damaged => drop(contents.damaged.insert(file.clone())),
                Record::Irrelevant => {}
            }
        }
        for (id, service) in own {
            if let Some(found) = contents.found.get_mut(id).filter(|found| found.checks.is_empty()) {
                found.checks.extend(service.default_checks.iter().cloned());
            }
            contents
                .unknown_fields
                .extend(service.unknown_fields.iter().map(|field| format!("{id} ({field})")));
        }
        contents
    }
}

/// The agent's files in one of its folders, relative to the data directory.
pub fn list(data_dir: &Path, folder: &str) -> io::Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    for entry in if_present(fs::read_dir(data_dir.join(folder)))?.into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if matches!(name.len(), 32 | 64) && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            files.insert(format!("{folder}/{name}"));
        }
    }
    Ok(files)
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn read_record(path: &Path) -> io::Result<Record> {
    match files::read(path, MAX_FILE) {
        Err(error) if matches!(error.kind(), ErrorKind::FileTooLarge | ErrorKind::InvalidData) => {
            Ok(Record::Damaged)
        }
        read => read.map(|json| decode(&json)),
    }
}

fn decode(json: &[u8]) -> Record {
    let is_namespaced = |fields: &Fields| !matches!(text(fields, "Namespace"), "" | "default");
    match serde_json::from_slice(json) {
        Ok(Persisted { service: Some(service), locally_registered_as_sidecar, .. })
            if !text(&service, "ID").is_empty() =>
        {
            let (id, address) = (text(&service, "ID").into(), text(&service, "Address").into());
            match (is_self_registered(&service), is_namespaced(&service)) {
                (true, true) => Record::Namespaced(id),
                (false, true) => Record::Irrelevant,
                (wanted, false) => {
                    let own = || OwnService {
                        has_seed_mark: service.get("Meta").is_some_and(|meta| meta.get(SEED_MARK).is_some()),
                        default_checks: if locally_registered_as_sidecar {
                            sidecar_checks(&service)
                        } else {
                            Vec::new()
                        },
                        unknown_fields: unknown_fields(&service),
                        json: portable_service(service),
                    };
                    Record::Service { id, address, definition: wanted.then(own).map(Box::new) }
                }
            }
        }
        Ok(Persisted { check: Some(check), chk_type, .. }) => {
            let (id, service_id) = (text(&check, "CheckID").to_owned(), text(&check, "ServiceID").into());
            if is_namespaced(&check) {
                Record::Irrelevant
            } else if maintained_by(&id).is_some() {
                Record::Maintenance { id, reason: text(&check, "Notes").into() }
            } else {
                Record::Check {
                    id,
                    service_id,
                    has_seeds_name: text(&check, "Name") == SEED_CHECK,
                    definition: portable_check(&check, chk_type.unwrap_or_default()),
                }
            }
        }
        _ => Record::Damaged,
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
        FOLDERS.iter().for_each(|folder| data_dir.read_folder(folder).unwrap());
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
        assert!(data_dir.read(secs(0)).unwrap_err().contains("no agent has run in it"));
        for folder in ["serf", "services/configs", "checks/state"] {
            fs::create_dir_all(directory.path().join(folder)).unwrap();
        }
        let (md5, sha256) = (|c: &str| c.repeat(32), |c: &str| c.repeat(64));
        let newer =
            json!({"ID": "new", "Service": "web", "PeerName": "", "Namespace": "default", "Later": 1});
        for (folder, name, content) in [
            ("services", md5("a"), json!({"Token": "hunter2", "Service": {"ID": "old", "Service": "web"}})),
            ("services", sha256("a"), json!({"Service": newer, "LocallyRegisteredAsSidecar": true})),
            ("services", sha256("b"), json!({"Service": {"ID": "gateway", "Kind": "ingress-gateway"}})),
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
        assert_eq!(contents.found.keys().collect::<Vec<_>>(), ["_service_maintenance:ours", "new", "old"]);
        assert_eq!(contents.found["new"].service, contents.found["old"].service);
        assert_eq!(contents.found["new"].checks.len(), 1);
        assert_eq!(contents.damaged, [format!("services/{}", sha256("e"))].into());
        assert_eq!(contents.unknown_fields, ["new (Later)".to_owned()].into());
        assert_eq!(contents.namespaced, ["far".to_owned()].into());

        assert_eq!(data_dir.read(secs(2)).unwrap(), Some(contents));
        assert_eq!(data_dir.read(secs(3)).unwrap(), None);
    }
}
