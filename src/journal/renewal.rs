//! Finds what we registered on another writer's behalf, to register it again under a new token.

use std::collections::BTreeMap;
use std::path::Path;

use uuid::Uuid;

use super::format::Entry;
use super::replay::Replay;
use crate::disk::services_with_token;
use crate::model::consul::{Definition, Health};

/// Every service that still carries the token with this fingerprint, with those of its checks that do.
pub fn registered_with(data_dir: &Path, fingerprint: Uuid) -> Vec<Definition> {
    let replay = |(id, service, checks)| {
        let entry = Entry { id, service: Some(service), checks, ..Entry::default() };
        Replay::of_any_writer(&entry).ok().map(|replay| (entry.id, replay))
    };
    let replays: BTreeMap<_, _> = services_with_token(data_dir, fingerprint).filter_map(replay).collect();
    let define = |(id, replay): (&String, &Replay)| {
        let parent =
            replay.parent().filter(|parent| replays.get(*parent).is_some_and(Replay::takes_a_sidecar));
        // A check that exists keeps its status, whatever is sent.
        Definition::new(id, &replay.body(|_| Health::Critical)).within(parent)
    };
    replays.iter().map(define).collect()
}
