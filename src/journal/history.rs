//! The ledger: what this data directory has held, and whose each registration is. Pure.
//!
//! It is a file in that directory, so it lasts exactly as long as the agent's own memory. An entry of the
//! journal that the agent lacks was deregistered on purpose if it is in here, and was lost if it is not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::format::{Document, Entry};
use super::owner::{Endpoint, Owner, PodRef, StoredOwner};
use crate::disk::{Contents, FolderId, Found};
use crate::model::consul::{Health, MAX_SERVICES, text};
use crate::model::kubernetes::{Pod, Pods};
use crate::util::maps::only;

/// The pod list can be older than a registration: the kubelet publishes an address only after the postStart
/// hook, and a dead watch goes unnoticed for 90 s. Until then a newer pod may turn out to be the owner.
const SETTLES_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// An ending pod may answer its deregistration by registering again, and be gone before we see that.
const REGISTERS_AGAIN_WITHIN: SignedDuration = SignedDuration::from_secs(5);
/// A predecessor's last save may put back what has been deregistered here.
pub const REMEMBERED_FOR: SignedDuration = SignedDuration::from_mins(10);
const REMOVED_KEPT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeenService {
    file: String,
    pub modified: Timestamp,
    address: String,
    #[serde(flatten)]
    pub owner: StoredOwner,
    pub settled: bool,
    /// When its file was found gone.
    removed: Option<Timestamp>,
    /// Of the owner's newest pod. Only a pod that is newer still can have taken over its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_started: Option<Timestamp>,
    /// The owner that was still running when another pod registered this ID, and when that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_from: Option<(PodRef, Timestamp)>,
    /// By check ID, since a damaged file does not say whose it was.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub check_files: BTreeMap<String, String>,
    /// When the application had registered it, if its file is our own work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<Timestamp>,
    /// Since when it has been back, with no owner and with a check that has never passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unproven_since: Option<Timestamp>,
}

impl SeenService {
    pub fn registered(&self) -> Timestamp {
        self.restored_from.unwrap_or(self.modified)
    }

    /// Whether a pod whose address is not published yet may be the true owner.
    pub fn is_in_doubt(&self, pods: &Pods) -> bool {
        !self.settled && pods.live().any(|pod| pod.ip.is_none() && self.could_be_by(pod))
    }

    fn could_be_by(&self, pod: &Pod) -> bool {
        pod.started <= self.registered() && Some(pod.started) > self.owner_started
    }

    fn set_owner(&mut self, owner: Owner, pods: &Pods) {
        self.owner_started = owner.living(pods).map(|pod| pod.started).max().or(self.owner_started);
        self.owner = StoredOwner::new(Some(owner), &self.address);
    }

    /// A file that is new to us. With no pod behind it now, it is as its last owner left it: that may have
    /// registered again just before it died, or we have just restored it.
    fn of_new_file(found: &Found, earlier: Option<Self>, saved: Option<&Entry>, pods: &Pods) -> Self {
        let (file, modified, address) = (found.file.clone(), found.modified, found.address.clone());
        let (mut seen, endpoints) = (Self { file, modified, address, ..Self::default() }, endpoints(found));
        let last_owner = match &earlier {
            Some(earlier) => earlier.owner.get(&earlier.address).filter(|_| {
                earlier.removed.is_none_or(|at| modified.duration_since(at) < REGISTERS_AGAIN_WITHIN)
            }),
            None => {
                saved.filter(|saved| saved.service == found.service).and_then(|s| s.owner.get(&found.address))
            }
        };
        match (Owner::find(&endpoints, modified, pods), &last_owner) {
            (Some(owner), _) => seen.set_owner(owner, pods),
            (None, Some(last)) if endpoints.contains(&last.at) => {
                seen.owner = StoredOwner::new(Some(last.clone()), &seen.address);
                seen.owner_started = earlier.as_ref().and_then(|earlier| earlier.owner_started);
            }
            (None, _) => {}
        }
        let mut running = last_owner.iter().flat_map(|last| last.living(pods));
        let replaced = running.find(|pod| seen.owner.pods().all(|own| own.uid != pod.uid));
        seen.taken_from =
            replaced.map(|pod| (PodRef::of(pod), modified)).or(earlier.and_then(|e| e.taken_from));
        seen
    }

    /// Takes in what the pod list did not show at first.
    fn settle(&mut self, found: &Found, pods: &Pods, now: Timestamp) {
        let is_open = self.owner.is_none() || !self.settled;
        let newer = || pods.live().filter(|pod| self.could_be_by(pod)).map(|pod| pod.uid.as_str());
        let holds_it = self.owner.get(&self.address).is_some_and(|owner| owner.living(pods).next().is_some());
        if is_open
            && (!holds_it || newer().next().is_some())
            && let Some(owner) = Owner::find(&endpoints(found), self.registered(), pods)
            && owner.pods.iter().any(|pod| newer().any(|uid| uid == pod.uid))
        {
            self.set_owner(owner, pods);
        }
        self.settled |= pods.is_complete() && now.duration_since(found.modified) >= SETTLES_AFTER;
    }
}

/// Does for an entry what [`SeenService::settle`] would have, had its client pod lasted. `None` if it stays as it is.
pub fn settle_entry(entry: &Entry, pods: &Pods, now: Timestamp) -> Option<Entry> {
    let registered = entry.registered.filter(|at| now.duration_since(*at) < SETTLES_AFTER)?;
    let service = entry.service.as_ref()?;
    let owner = Owner::find(&Endpoint::all_of(service, &entry.checks), registered, pods)?;
    let owner_started = owner.living(pods).map(|pod| pod.started).max();
    let owner = StoredOwner::new(Some(owner), text(&service.fields()?, "Address"));
    (owner_started > entry.owner_started).then(|| Entry { owner, owner_started, ..entry.clone() })
}

/// Keeps the ledger from growing with IDs that come and go. Only what a journal may hold must be remembered.
fn forget_surplus(services: &mut BTreeMap<String, SeenService>, stored: Option<&Document>) {
    let may_go = |(id, seen): &(&String, &SeenService)| {
        seen.removed.is_some()
            && seen.restored_from.is_none()
            && stored.is_none_or(|stored| !stored.entries.contains_key(*id))
    };
    let mut removed: Vec<_> = services.iter().filter(may_go).collect();
    // A journal that we have never read holds what came first. Otherwise a save under way holds what went last.
    match stored {
        None => removed.sort_by_key(|(_, seen)| seen.modified),
        Some(_) => removed.sort_by_key(|(_, seen)| Reverse(seen.removed)),
    }
    let kept = if stored.is_some() { REMOVED_KEPT } else { MAX_SERVICES };
    for id in Vec::from_iter(removed.into_iter().skip(kept).map(|(id, _)| id.clone())) {
        services.remove(&id);
    }
}

fn endpoints(found: &Found) -> Vec<Endpoint> {
    match &found.service {
        Some(service) => Endpoint::all_of(service, found.checks.values()),
        None => vec![Endpoint::address(&found.address)],
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataDirHistory {
    folders: [Option<FolderId>; 2],
    #[serde(rename = "sightings")]
    pub services: BTreeMap<String, SeenService>,
}

impl DataDirHistory {
    pub fn was_deregistered(&self, id: &str) -> bool {
        self.services.get(id).is_some_and(|seen| seen.removed.is_some())
    }

    pub fn only(&self, ids: &BTreeSet<String>) -> Self {
        Self { folders: self.folders, services: only(&self.services, ids) }
    }

    /// For a reading that does not say which folders it is of.
    pub fn in_any_folder(self) -> Self {
        Self { folders: Default::default(), ..self }
    }

    /// `stored` is the journal as it is saved, if that is known.
    pub fn after(&self, disk: &Contents, pods: &Pods, stored: Option<&Document>, now: Timestamp) -> Self {
        let wiped = self.folders.iter().zip(&disk.folders).any(|(was, is)| was.is_some() && was != is);
        let mut services = if wiped { BTreeMap::new() } else { self.services.clone() };
        services.retain(|id, seen| {
            if disk.found.contains_key(id) || disk.damaged.contains(&seen.file) {
                return true;
            }
            now.duration_since(*seen.removed.get_or_insert(now)) < REMEMBERED_FOR
                || stored.is_none_or(|stored| stored.entries.contains_key(id))
        });
        for (id, found) in &disk.found {
            let saved = stored.and_then(|stored| stored.entries.get(id)).map(AsRef::as_ref);
            let mut seen = match services.remove(id) {
                Some(earlier) if earlier.modified == found.modified && earlier.address == found.address => {
                    SeenService { file: found.file.clone(), removed: None, ..earlier }
                }
                earlier => SeenService::of_new_file(found, earlier, saved, pods),
            };
            seen.settle(found, pods, now);
            seen.check_files.retain(|_, file| disk.damaged.contains(file));
            seen.check_files.extend(found.check_files.clone());
            services.insert(id.clone(), seen);
        }
        forget_surplus(&mut services, stored);
        Self { folders: disk.folders, services }
    }

    /// `restored` says by when we had written each. A file that is no newer is our work, and no new registration.
    pub fn note_restores(
        &mut self,
        restored: &BTreeMap<String, Timestamp>,
        stored: &Document,
        now: Timestamp,
    ) {
        for (id, at) in restored {
            let gone = SeenService { removed: Some(now), ..SeenService::default() };
            let (seen, entry) = (self.services.entry(id.clone()).or_insert(gone), stored.entries.get(id));
            if seen.modified <= *at {
                seen.settled = true;
                seen.restored_from = entry.and_then(|entry| entry.registered).or(Some(seen.modified));
                seen.unproven_since = seen.owner.is_none().then_some(*at);
            }
        }
    }

    /// `health` is by check ID.
    pub fn note_health(&mut self, disk: &Contents, health: &BTreeMap<String, Health>) {
        let passes = |check| health.get(check).is_some_and(|status| *status != Health::Critical);
        for (id, seen) in &mut self.services {
            seen.unproven_since
                .take_if(|_| disk.found.get(id).is_some_and(|found| found.checks.keys().all(passes)));
        }
    }
}
