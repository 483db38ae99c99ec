//! What each of the agent's files says, and the registrations that they add up to. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use jiff::Timestamp;
use uuid::Uuid;

use super::migration::is_seed;
use super::persisted::{
    Persisted, is_namespaced, portable_check, portable_service, sidecar_checks, unknown_fields,
};
use crate::model::consul::{
    GATE_CHECK, HIDE_CHECK, Json, is_pods_check, is_self_registered, maintained_by, text,
};
use crate::util::json::fits_as_tree;
use crate::util::maps::only;

/// A self-registered service, a maintenance mode, or a *loose* check: one of the node or of a managed service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// Relative to the data directory.
    pub file: String,
    /// When it was last registered.
    pub modified: Timestamp,
    pub address: String,
    pub service: Option<Json>,
    /// By check ID. A loose check has its `ServiceID`.
    pub checks: BTreeMap<String, Json>,
    /// By check ID.
    pub check_files: BTreeMap<String, String>,
    pub maintenance: Option<String>,
    /// The fingerprint of the token that registered the service.
    pub token: Option<Uuid>,
    /// There was no room for all of it. What is left tells whose it is, and must never be registered.
    pub is_abridged: bool,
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

pub enum Record {
    /// Without a definition unless it is self-registered.
    Service {
        id: String,
        address: String,
        definition: Option<Box<OwnService>>,
    },
    Check {
        id: String,
        service_id: String,
        is_abridged: bool,
        definition: Json,
    },
    Maintenance {
        id: String,
        reason: String,
    },
    /// Of the service with this ID, which is not self-registered. So its definition is of no use.
    ManagedCheck(String),
    Namespaced(String),
    Irrelevant,
    Damaged,
}

pub struct OwnService {
    json: Json,
    is_abridged: bool,
    token: Option<Uuid>,
    /// For when it has no file of a check.
    default_checks: Vec<(String, Json)>,
    unknown_fields: Vec<String>,
}

impl Contents {
    /// What cannot be saved as it is: the kind of trouble, and what has it. Only the first also harms the node's disk.
    pub fn faults(&self) -> [(&'static str, &BTreeSet<String>); 3] {
        [
            ("damaged or oversized files in the agent's data directory", &self.damaged),
            ("not saved, being in a Consul Enterprise namespace", &self.namespaced),
            ("saved without a field that this release does not know", &self.unknown_fields),
        ]
    }

    pub fn only(&self, ids: &BTreeSet<String>) -> Self {
        Self {
            found: only(&self.found, ids),
            damaged: self.damaged.clone(),
            folders: self.folders,
            ..Self::default()
        }
    }

    /// From each file, its time and what it says.
    pub(super) fn of<'a>(records: impl Iterator<Item = (&'a String, Timestamp, &'a Record)>) -> Self {
        let mut contents = Contents::default();
        // Oldest first: a change of Consul's version can leave one ID under both names.
        let mut records: Vec<_> = records.collect();
        records.sort_by_key(|(file, modified, _)| (file.starts_with("checks"), *modified));
        // The empty ID is the node's.
        let (mut addresses, mut own) = (BTreeMap::from([("", "")]), BTreeMap::new());
        for (file, modified, record) in records {
            let found = |address: &str| Found {
                file: file.clone(),
                modified,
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
                            Found {
                                service: Some(service.json.clone()),
                                token: service.token,
                                is_abridged: service.is_abridged,
                                ..found(address)
                            },
                        );
                    }
                }
                Record::Check { id, service_id, is_abridged, definition } => {
                    if let Some(service) = contents.found.get_mut(service_id) {
                        service.checks.insert(id.clone(), definition.clone());
                        service.is_abridged |= is_abridged;
                        service.check_files.insert(id.clone(), file.clone());
                    } else if let Some(address) = addresses.get(service_id.as_str())
                        && !is_pods_check(id, service_id)
                    {
                        let mut check = definition.fields().unwrap_or_default();
                        check.insert("ServiceID".into(), service_id.clone().into());
                        let (checks, is_abridged) = ([(id.clone(), Json::of(&check))].into(), *is_abridged);
                        contents
                            .found
                            .insert(format!("_check:{id}"), Found { checks, is_abridged, ..found(address) });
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
                Record::Irrelevant | Record::ManagedCheck(_) => {}
            }
        }
        for (id, service) in own {
            // The agent rewrites a proxy's file whenever a config entry changes.
            let parent = id.strip_suffix("-sidecar-proxy").and_then(|parent| contents.found.get(parent));
            let registered = parent.map(|parent| parent.modified);
            if let Some(found) = contents.found.get_mut(id) {
                found.modified = registered.unwrap_or(found.modified);
                if found.checks.is_empty() {
                    found.checks.extend(service.default_checks.iter().cloned());
                }
            }
            contents
                .unknown_fields
                .extend(service.unknown_fields.iter().map(|field| format!("{id} ({field})")));
        }
        contents
    }
}

/// A record of this size always has room.
const SMALL_RECORD: usize = 2 << 10;

impl Record {
    /// What it takes in memory, or 0 if it is small.
    pub fn bytes(&self) -> usize {
        let bytes = match self {
            Self::Service { id, address, definition } => {
                let own = |own: &OwnService| {
                    own.json.size() + own.unknown_fields.iter().map(|f| f.len() + 48).sum::<usize>()
                };
                id.len() + address.len() + definition.as_deref().map_or(0, own)
            }
            Self::Check { id, service_id, definition, .. } => id.len() + service_id.len() + definition.size(),
            Self::Maintenance { id, reason } => id.len() + reason.len(),
            Self::Namespaced(id) | Self::ManagedCheck(id) => id.len(),
            Self::Irrelevant | Self::Damaged => 0,
        };
        if bytes > SMALL_RECORD { bytes } else { 0 }
    }

    /// Small, with only what says where it leads.
    pub fn abridged(mut self) -> Self {
        let without = |json: &Json, keys: &[&str]| {
            let mut fields = json.fields().unwrap_or_default();
            fields.retain(|key, _| !keys.contains(&key.as_str()));
            Json::of(&fields)
        };
        match &mut self {
            Self::Service { definition: Some(own), .. } => {
                (own.json, own.is_abridged) =
                    (without(&own.json, &["Meta", "Tags", "Proxy", "TaggedAddresses"]), true);
            }
            Self::Check { definition, is_abridged, .. } => {
                (*definition, *is_abridged) = (without(definition, &["Header", "Body", "Notes"]), true);
            }
            _ => {}
        }
        if self.bytes() == 0 { self } else { Self::Damaged }
    }

    pub fn decode(json: &[u8]) -> Self {
        if !fits_as_tree(json) {
            return Self::Damaged;
        }
        let Ok(mut saved) = serde_json::from_slice::<Persisted>(json) else { return Self::Damaged };
        if is_seed(&saved) {
            return Self::Irrelevant;
        }
        let token = saved.token().map(|token| token.fingerprint());
        if let Some(service) = saved.service.take().filter(|service| !text(service, "ID").is_empty()) {
            let (id, address) = (text(&service, "ID").into(), text(&service, "Address").into());
            return match (is_self_registered(&service), is_namespaced(&service)) {
                (true, true) => Self::Namespaced(id),
                (false, true) => Self::Irrelevant,
                (is_own, false) => {
                    let is_sidecar = saved.locally_registered_as_sidecar;
                    let own = || OwnService {
                        is_abridged: false,
                        token,
                        default_checks: if is_sidecar { sidecar_checks(&service) } else { Vec::new() },
                        unknown_fields: unknown_fields(&service),
                        json: portable_service(service),
                    };
                    Self::Service { id, address, definition: is_own.then(own).map(Box::new) }
                }
            };
        }
        let Some(check) = &saved.check else { return Self::Damaged };
        let (id, service_id) = (text(check, "CheckID").to_owned(), text(check, "ServiceID").into());
        if is_namespaced(check) || id.starts_with(HIDE_CHECK) || id.starts_with(GATE_CHECK) {
            Self::Irrelevant
        } else if maintained_by(&id).is_some() {
            Self::Maintenance { id, reason: text(check, "Notes").into() }
        } else {
            let definition = portable_check(saved.check_definition().unwrap_or_default());
            Self::Check { id, service_id, is_abridged: false, definition }
        }
    }
}
