//! Which token registered each service. Only the agent's own files say.

use std::collections::BTreeMap;
use std::path::Path;

use uuid::Uuid;

use super::format::Entry;
use super::replay::Replay;
use crate::disk::{WithToken, portable_check, portable_service, read_all, sidecar_checks};
use crate::model::consul::{Definition, Health, Token, maintained_by, text};

/// Every service that still carries the token with this fingerprint, with those of its checks that do.
pub fn registered_with(data_dir: &Path, fingerprint: Uuid) -> Vec<Definition> {
    let read = |folder| {
        let has_token = move |read: &WithToken| {
            Token::new(&read.token).is_some_and(|token| token.fingerprint() == fingerprint)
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
