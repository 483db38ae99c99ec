//! Finds what we registered on another writer's behalf, by the token in the agent's own files.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use uuid::Uuid;

use super::data_dir::{LARGEST_FILE, Persisted, list};
use super::definition::{Replay, nest, portable_check, portable_service, text};
use super::format::Entry;
use crate::consul::{Definition, Health, Secret, maintained_by};
use crate::files;

#[derive(Deserialize)]
struct WithToken {
    #[serde(default, rename = "Token")]
    token: String,
    #[serde(flatten)]
    file: Persisted,
}

/// Every service that still carries the token with this fingerprint, with those of its checks that do.
pub fn registered_with(data_dir: &Path, fingerprint: Uuid) -> Vec<Definition> {
    let read = |folder: &str| {
        (list(data_dir, folder).into_iter().flatten())
            .filter_map(|file| {
                serde_json::from_slice(&files::read(&data_dir.join(file), LARGEST_FILE).ok()?).ok()
            })
            .filter(|read: &WithToken| {
                Secret::new(&read.token).is_some_and(|token| token.fingerprint() == fingerprint)
            })
            .map(|read| read.file)
    };
    let mut entries = BTreeMap::new();
    for service in read("services").filter_map(|file| file.service) {
        let id = text(&service, "ID").to_owned();
        entries
            .insert(id.clone(), Entry { id, service: Some(portable_service(service)), ..Entry::default() });
    }
    for (check, kind) in read("checks").filter_map(|file| file.check.zip(file.chk_type)) {
        if let Some(entry) = entries.get_mut(text(&check, "ServiceID"))
            && maintained_by(text(&check, "CheckID")).is_none()
        {
            entry.checks.push(portable_check(&check, kind));
        }
    }
    let mut replays: BTreeMap<_, _> = entries
        .into_iter()
        .filter_map(|(id, entry)| Some((id, Replay::of_any_writer(&entry).ok()?)))
        .collect();
    // A check that exists keeps its status, whatever is sent.
    let body = |replay: &Replay| replay.body(|_| Health::Critical);
    let mut definitions = Vec::new();
    while let Some((id, replay)) = replays.pop_first() {
        let (mut fields, proxy_id) = (body(&replay), format!("{id}-sidecar-proxy"));
        // Registered apart, an application's sidecar proxy would no longer go when its parent does.
        if replay.is_self_registered()
            && !fields.contains_key("Connect")
            && replays.get(&proxy_id).is_some_and(|proxy| proxy.parent() == Some(&id))
        {
            replays.remove(&proxy_id).into_iter().for_each(|proxy| nest(&mut fields, body(&proxy)));
        }
        definitions.push(Definition::new(&id, &fields));
    }
    definitions
}
