//! The journal as it is stored. docs/contributing/stored-data.md describes it. Every later release reads version 1.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::migration::{GROWTH_PER_ENTRY, OldEntry};
use super::owner::{Endpoint, Owner, parent_of};
use crate::model::ExitNote;
use crate::model::consul::{Health, Json};
use crate::util::text::json_error;

const VERSION: u64 = 1;
/// A journal takes no new entry beyond this size. The rest of a Secret's 1 MiB is for the growth in a migration.
pub const MAX_JOURNAL: usize = 900 << 10;
pub const MAX_ENTRY: usize = 64 << 10;
/// More than fit, if each has a pod.
pub const MAX_ENTRIES: usize = 5000;
/// Checks, statuses and tags together. Each takes memory however short its text.
const MAX_PARTS: usize = 60_000;
const MAX_SERVED: usize = 4 * MAX_ENTRIES;

pub fn limits() -> String {
    format!("the journal's limits ({} KiB for an entry, {} KiB in all)", MAX_ENTRY >> 10, MAX_JOURNAL >> 10)
}

/// A service with its checks, a maintenance mode under the ID of Consul's check for it, or one loose check.
// `Eq` lets an `Arc` of it be compared by its pointer first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// Of the owner's newest pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_started: Option<Timestamp>,
    /// When its owner first registered it as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registered: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Json>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Json>,
    /// The checks that were not critical.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub health: BTreeMap<String, Health>,
    /// The operator's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<String>,
    /// The catalog's, where `EnableTagOverride` has let them differ from the definition's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Vec<String>>,
    /// `import` wrote it, and no sidecar has seen it on an agent since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
}

impl Entry {
    pub fn size(&self) -> usize {
        serde_json::to_vec(self).map_or(usize::MAX, |json| json.len())
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.service.iter().flat_map(|service| Endpoint::all_of(&self.id, service, &self.checks)).collect()
    }

    /// The service whose `SidecarService` this is, going by the ID and the checks that Consul gives one.
    pub fn parent(&self) -> Option<&str> {
        parent_of(&self.id, self.service.as_ref()?).filter(|_| !self.checks.is_empty())
    }

    fn parts(&self) -> usize {
        self.checks.len() + self.health.len() + self.tags.as_ref().map_or(0, Vec::len)
    }

    fn equals_but_for_health(&self, other: &Self) -> bool {
        (&self.id, &self.owner, &self.service, &self.checks, &self.maintenance, &self.tags)
            == (&other.id, &other.owner, &other.service, &other.checks, &other.maintenance, &other.tags)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    pub entries: BTreeMap<String, Arc<Entry>>,
    /// Entries that make no sense to us, with the ID if there is one. They are written back as they are.
    pub unreadable: Vec<(Option<String>, Json)>,
    /// What the node is serving from any source, for the brake: each as `NAMESPACE/SERVICE`.
    pub served: BTreeSet<String>,
    pub farewell: Option<ExitNote>,
}

/// See `Document::encode_as_copy`.
pub fn copy_of(json: &[u8]) -> Option<Uuid> {
    #[derive(Deserialize)]
    struct Head {
        copy_of: Uuid,
    }
    serde_json::from_slice(json).ok().map(|head: Head| head.copy_of)
}

impl Document {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.unreadable.is_empty() && self.served.is_empty()
    }

    /// The error completes "the journal ...".
    pub fn decode(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        /// Counts, and takes no memory.
        #[derive(Deserialize)]
        struct Sizes {
            entries: Vec<IgnoredAny>,
            #[serde(default)]
            served: Vec<IgnoredAny>,
        }
        #[derive(Deserialize)]
        struct Body {
            entries: Vec<Json>,
            #[serde(default)]
            served: BTreeSet<String>,
            farewell: Option<Json>,
        }
        let unreadable = |error| format!("is unreadable: {}", json_error(&error));
        let Head { version } = serde_json::from_slice(json).map_err(unreadable)?;
        if version != VERSION {
            return Err(format!("has format version {version}, and this release reads only {VERSION}"));
        }
        let sizes: Sizes = serde_json::from_slice(json).map_err(unreadable)?;
        if sizes.entries.len() > MAX_ENTRIES || sizes.served.len() > MAX_SERVED {
            return Err(format!("has more than {MAX_ENTRIES} entries, or {MAX_SERVED} served names"));
        }
        let Body { entries, served, farewell } = serde_json::from_slice(json).map_err(unreadable)?;
        // It is only news, and must not keep the entries from being read.
        let farewell = farewell.and_then(|json| serde_json::from_str(json.0.get()).ok());
        let (mut document, mut parts) = (Self { served, farewell, ..Self::default() }, 0);
        for raw in entries {
            let is_usable = |entry: &Entry| {
                !entry.id.is_empty()
                    && (entry.service.is_some() != entry.maintenance.is_some()
                        || entry.service.is_none() && entry.checks.len() == 1)
                    && parts + entry.parts() <= MAX_PARTS
            };
            let entry = Some(raw.0.get())
                .filter(|json| json.len() <= MAX_ENTRY + GROWTH_PER_ENTRY)
                .map(serde_json::from_str);
            match entry.and_then(Result::ok).filter(is_usable) {
                Some(mut entry) => {
                    let old = || serde_json::from_str::<OldEntry>(raw.0.get()).ok()?.owner();
                    entry.owner = entry.owner.or_else(old);
                    parts += entry.parts();
                    document.entries.insert(entry.id.clone(), Arc::new(entry));
                }
                None => {
                    let id = raw.fields().and_then(|fields| Some(fields.get("id")?.as_str()?.to_owned()));
                    document.unreadable.push((id, raw));
                }
            }
        }
        Ok(document)
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_as_copy(None)
    }

    /// `copy_of` is the ID of the directory that has all of it. Any other writer drops that field.
    pub fn encode_as_copy(&self, copy_of: Option<Uuid>) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Any<'a> {
            Entry(&'a Entry),
            Unreadable(&'a Json),
        }
        #[derive(Serialize)]
        struct Body<'a> {
            version: u64,
            entries: Vec<Any<'a>>,
            #[serde(skip_serializing_if = "BTreeSet::is_empty")]
            served: &'a BTreeSet<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            farewell: Option<ExitNote>,
            #[serde(skip_serializing_if = "Option::is_none")]
            copy_of: Option<Uuid>,
        }
        let entries = self.entries.values().map(|entry| Any::Entry(entry));
        let entries = entries.chain(self.unreadable.iter().map(|(_, raw)| Any::Unreadable(raw))).collect();
        let body = Body { version: VERSION, entries, served: &self.served, farewell: self.farewell, copy_of };
        let mut json = serde_json::to_vec(&body).unwrap_or_default();
        json.shrink_to_fit();
        json
    }

    pub fn equals_but_for_health(&self, other: &Self) -> bool {
        (self.entries.len(), &self.served, self.farewell)
            == (other.entries.len(), &other.served, other.farewell)
            && self
                .entries
                .values()
                .zip(other.entries.values())
                .all(|(a, b)| Arc::ptr_eq(a, b) || a.equals_but_for_health(b))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_entry_spoils_no_other_and_is_written_back() {
        let json =
            r#"{"version":1,"entries":[{"id":"a","maintenance":"x"},{"id":"b","checks":7},3,{"id":"c"}]}"#;
        let document = Document::decode(json.as_bytes()).unwrap();
        assert_eq!(document.entries.keys().collect::<Vec<_>>(), ["a"]);
        let ids: Vec<_> = document.unreadable.iter().map(|(id, _)| id.as_deref()).collect();
        assert_eq!(ids, [Some("b"), None, Some("c")]);
        assert_eq!(document.encode(), json.as_bytes());
    }

    #[test]
    fn what_cannot_be_read_is_named_and_not_quoted() {
        for (json, cause) in [
            (r#"{"version":2,"entries":{}}"#, "format version 2"),
            (r#"{"version":1,"entries":"hunter2"}"#, "unexpected JSON"),
            ("hunter2", "malformed JSON"),
            (
                &format!(r#"{{"version":1,"entries":[{}0]}}"#, "0,".repeat(MAX_ENTRIES)),
                "more than 5000 entries",
            ),
        ] {
            let error = Document::decode(json.as_bytes()).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
