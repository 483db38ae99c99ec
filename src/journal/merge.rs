//! What the journal should hold: the data directory, and whatever that has never held. Pure.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::format::{Document, Entry, MAX_ENTRIES, MAX_ENTRY, MAX_JOURNAL};
use super::history::DataDirHistory;
use super::migration::GROWTH_PER_ENTRY;
use super::notes::Notes;
use crate::disk::{Contents, Found};
use crate::model::Allow;
use crate::model::consul::{Health, Json, NODE_MAINTENANCE, text};
use crate::model::kubernetes::Pods;

/// Room for what surrounds the entries.
const ENVELOPE: usize = 256;
const MAX_SECRET: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub stored: &'a Document,
    pub disk: &'a Contents,
    pub history: &'a DataDirHistory,
    pub notes: &'a Notes,
    pub pods: &'a Pods,
    pub allow: &'a Allow,
    /// The next pod depends on the journal.
    pub is_saving: bool,
    /// The fingerprint of our token.
    pub own_token: Option<Uuid>,
    pub time: Timestamp,
}

pub struct Merged {
    pub document: Document,
    /// The IDs that are not saved as they are now, for lack of room.
    pub left_out: Vec<String>,
}

pub fn merge(facts: &Facts) -> Merged {
    let Facts { stored, disk, history, .. } = *facts;
    let mut document = stored.clone();
    document.entries.retain(|id, _| !history.was_deregistered(id));
    document.unreadable.retain(|(id, _)| id.as_ref().is_none_or(|id| !disk.found.contains_key(id)));
    let (mut left_out, mut size) = (Vec::new(), None);
    if !facts.is_saving {
        return Merged { document, left_out };
    }
    for (id, found) in &disk.found {
        let earlier = stored.entries.get(id).map(Arc::as_ref);
        let entry = entry(id, found, earlier, facts);
        // A preStop hook drains the pod that is going, and not its successor.
        let is_hooks =
            id == NODE_MAINTENANCE && facts.notes.ended_at.is_some_and(|ended| found.modified >= ended);
        if earlier == Some(&entry) || is_hooks {
            continue;
        }
        // A definition that is out of date must not be restored, so it goes even if the new one cannot stay.
        let size = size.get_or_insert_with(|| document.encode().len() + ENVELOPE);
        let freed = document.entries.remove(id).map_or(0, |earlier| earlier.size());
        *size -= freed;
        let has_room = !found.is_abridged && document.entries.len() + document.unreadable.len() < MAX_ENTRIES;
        // A migration may have left the journal over its limit, which must cost no entry that it has.
        let limit =
            |needed| if freed > 0 && needed <= freed + GROWTH_PER_ENTRY { MAX_SECRET } else { MAX_JOURNAL };
        match entry.size() {
            needed if has_room && needed <= MAX_ENTRY && *size + needed < limit(needed) => {
                *size += needed + 1;
                document.entries.insert(id.clone(), Arc::new(entry));
            }
            _ => left_out.push(entry.id),
        }
    }
    if let Some(served) = facts.notes.served.as_ref().filter(|served| **served != document.served) {
        let earlier = std::mem::replace(&mut document.served, served.clone());
        if document.encode().len() + ENVELOPE > MAX_JOURNAL {
            document.served = earlier;
        }
    }
    if facts.notes.farewell.is_some_and(|farewell| document.farewell.replace(farewell) != Some(farewell))
        && document.encode().len() > MAX_JOURNAL
    {
        document.farewell = None;
    }
    Merged { document, left_out }
}

pub fn entry(id: &str, found: &Found, earlier: Option<&Entry>, facts: &Facts) -> Entry {
    let seen = facts.history.services.get(id);
    let owner = seen.and_then(|seen| seen.owner.clone());
    // Some applications register again every few seconds, which must not cost a write.
    let unchanged = earlier.filter(|earlier| earlier.service == found.service && earlier.owner == owner);
    let registered = unchanged.and_then(|earlier| earlier.registered).or(seen.map(|seen| seen.registered()));

    let id_of = |check: &Json| check.fields().map(|check| text(&check, "CheckID").to_owned());
    let is_damaged = |check: &String| {
        !found.checks.contains_key(check) && seen.is_some_and(|seen| seen.check_files.contains_key(check))
    };
    let saved_checks = earlier.filter(|_| !facts.disk.damaged.is_empty()).into_iter().flat_map(|e| &e.checks);
    let mut checks = found.checks.clone();
    checks.extend(saved_checks.filter_map(|check| Some((id_of(check).filter(is_damaged)?, check.clone()))));

    let status =
        |check: &String| facts.notes.health.get(check).or_else(|| earlier?.health.get(check)).copied();
    let (catalogs_tags, read_at) = &facts.notes.tags;
    Entry {
        id: id.into(),
        registered: registered.filter(|_| found.service.is_some()),
        // A service without a pod starts critical anyway.
        health: (checks.keys().filter(|_| owner.is_some() || found.service.is_none()))
            .filter_map(|check| Some((check.clone(), status(check).filter(|s| *s != Health::Critical)?)))
            .collect(),
        tags: match catalogs_tags.get(id).filter(|_| *read_at > found.modified) {
            Some(tags) => overriding(tags, found),
            None => unchanged.and_then(|earlier| earlier.tags.clone()),
        },
        owner,
        owner_started: seen.and_then(|seen| seen.owner_started),
        service: found.service.clone(),
        checks: checks.into_values().collect(),
        maintenance: found.maintenance.clone(),
        imported: false,
    }
}

fn overriding(tags: &[String], found: &Found) -> Option<Vec<String>> {
    let service = found.service.as_ref()?.fields()?;
    let own = service.get("Tags").and_then(|own| own.as_array()).into_iter().flatten();
    (service.contains_key("EnableTagOverride") && !own.eq(tags)).then(|| tags.to_vec())
}
