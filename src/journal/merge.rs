//! What the journal should hold: the data directory, and whatever that has never held. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::format::{Document, Entry, MAX_ENTRY, MAX_JOURNAL};
use super::history::DataDirHistory;
use crate::disk::{Contents, Found};
use crate::model::consul::Health;

/// Room for what surrounds the entries.
const ENVELOPE: usize = 64;

pub struct Merged {
    pub document: Document,
    /// What is not saved as it is now, for lack of room.
    pub left_out: Vec<String>,
}

/// `health` is by check ID, as the last pass saw it.
pub fn merge(
    stored: &Document,
    disk: &Contents,
    history: &DataDirHistory,
    health: &BTreeMap<String, Health>,
) -> Merged {
    let mut document = stored.clone();
    document.entries.retain(|id, _| !history.was_deregistered(id));
    document.unreadable.retain(|(id, _)| id.as_ref().is_none_or(|id| !disk.found.contains_key(id)));
    let (mut left_out, mut size) = (Vec::new(), None);
    for (id, found) in &disk.found {
        let earlier = stored.entries.get(id).map(Arc::as_ref);
        let entry = entry(id, found, earlier, disk, history, health);
        if earlier == Some(&entry) {
            continue;
        }
        // A definition that is out of date must not be restored, so it goes even if the new one cannot stay.
        let size = size.get_or_insert_with(|| document.encode().len() + ENVELOPE);
        *size -= document.entries.remove(id).map_or(0, |earlier| earlier.size());
        match entry.size() {
            needed if needed <= MAX_ENTRY && *size + needed < MAX_JOURNAL => {
                *size += needed + 1;
                document.entries.insert(id.clone(), Arc::new(entry));
            }
            _ => left_out.push(id.clone()),
        }
    }
    Merged { document, left_out }
}

fn entry(
    id: &str,
    found: &Found,
    earlier: Option<&Entry>,
    disk: &Contents,
    history: &DataDirHistory,
    health: &BTreeMap<String, Health>,
) -> Entry {
    let pod = history.seen(id).and_then(|seen| seen.pod.clone());
    // Some applications register again every few seconds, which must not cost a write.
    let registered = earlier.filter(|earlier| earlier.service == found.service).and_then(|e| e.registered);
    let status = |check: &String| health.get(check).or_else(|| earlier?.health.get(check)).copied();
    let mut entry = Entry {
        id: id.into(),
        registered: (pod.is_none() && found.service.is_some()).then(|| registered.unwrap_or(found.modified)),
        // Without a pod it starts critical anyway.
        health: (found.checks.keys().filter(|_| pod.is_some()))
            .filter_map(|check| Some((check.clone(), status(check).filter(|s| *s != Health::Critical)?)))
            .collect(),
        pod,
        service: found.service.clone(),
        checks: found.checks.values().cloned().collect(),
        maintenance: found.maintenance.clone(),
    };
    // A damaged file does not say whose check it was.
    if let Some(earlier) = earlier.filter(|earlier| earlier.checks.len() > entry.checks.len())
        && disk.damaged.iter().any(|file| file.starts_with("checks"))
    {
        entry.checks.clone_from(&earlier.checks);
    }
    entry
}
