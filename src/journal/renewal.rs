//! Which token registered each service. Only the agent's own files say.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use uuid::Uuid;

use super::data_dir::{LARGEST_FILE, Persisted, list};
use super::definition::{Replay, portable_check, portable_service, sidecar_checks, text};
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

fn read_all(data_dir: &Path, folder: &str) -> impl Iterator<Item = WithToken> {
    let files = list(data_dir, folder).into_iter().flatten();
    files.filter_map(|file| {
        serde_json::from_slice(&files::read(&data_dir.join(file), LARGEST_FILE).ok()?).ok()
    })
}

/// By service ID; `None` for one that was registered with no token.
pub fn service_tokens(data_dir: &Path) -> BTreeMap<String, Option<Secret>> {
    let services = read_all(data_dir, "services");
    services
        .filter_map(|read| Some((text(&read.file.service?, "ID").into(), Secret::new(&read.token))))
        .collect()
}

/// Every service that still carries the token with this fingerprint, with those of its checks that do.
pub fn registered_with(data_dir: &Path, fingerprint: Uuid) -> Vec<Definition> {
    let read = |folder| {
        let has_token = move |read: &WithToken| {
            Secret::new(&read.token).is_some_and(|token| token.fingerprint() == fingerprint)
        };
        read_all(data_dir, folder).filter(has_token).map(|read| read.file)
    };
    let mut checks = BTreeMap::<_, Vec<_>>::new();
    for (check, kind) in read("checks").filter_map(|file| file.check.zip(file.chk_type)) {
        if maintained_by(text(&check, "CheckID")).is_none() {
            checks
                .entry(text(&check, "ServiceID").to_owned())
                .or_default()
                .push(portable_check(&check, kind));
        }
    }
    let replays: BTreeMap<_, _> = read("services")
        .filter_map(|file| {
            let service = file.service?;
            let id = text(&service, "ID").to_owned();
            let defaults = || sidecar_checks(&service).into_iter().map(|(_, check)| check).collect();
            let checks = checks.remove(&id).or_else(|| file.locally_registered_as_sidecar.then(defaults));
            let entry = Entry {
                id,
                checks: checks.unwrap_or_default(),
                service: Some(portable_service(service)),
                ..Entry::default()
            };
            Replay::of_any_writer(&entry).ok().map(|replay| (entry.id, replay))
        })
        .collect();
    let define = |(id, replay): (&String, &Replay)| {
        let parent =
            replay.parent().filter(|parent| replays.get(*parent).is_some_and(Replay::takes_a_sidecar));
        // A check that exists keeps its status, whatever is sent.
        Definition::new(id, &replay.body(|_| Health::Critical)).within(parent)
    };
    replays.iter().map(define).collect()
}
