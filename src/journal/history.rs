//! The ledger: what this data directory has held, and whose each registration is. Pure.
//!
//! It is a file in that directory, so it lasts exactly as long as the agent's own memory. An entry of the
//! journal that the agent lacks was deregistered on purpose if it is in here, and was lost if it is not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format::{Document, Entry};
use super::migration::OldLedger;
use super::owner::{Endpoint, Owner, PodRef, parent_of, pods_of};
use crate::disk::{Contents, FolderId, Found};
use crate::model::consul::{Health, Json, MAX_SERVICES};
use crate::model::kubernetes::{Pod, PodName, Pods};
use crate::util::clock::secs;
use crate::util::maps::only;

/// The pod list can be older than a registration: the kubelet publishes an address only after the postStart
/// hook, and a dead watch goes unnoticed for 90 s. Until then a newer pod may turn out to be the owner.
const SETTLES_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// An ending pod may answer its deregistration by registering again, and be gone before we see that.
const REGISTERS_AGAIN_WITHIN: SignedDuration = SignedDuration::from_secs(5);
/// Consul's least `DeregisterCriticalServiceAfter`.
const REAPED_AFTER: Duration = secs(60);
/// We may see a check fail this much later than the agent did.
const HEALTH_LAG: Duration = secs(15);
/// A predecessor's last save may put back what has been deregistered here.
pub const REMEMBERED_FOR: SignedDuration = SignedDuration::from_mins(10);
const REMOVED_KEPT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeenService {
    file: String,
    pub modified: Timestamp,
    address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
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
    /// When the application had registered it, if that was with an earlier pod's agent.
    #[serde(rename = "restored_from", skip_serializing_if = "Option::is_none")]
    inherited_from: Option<Timestamp>,
    /// Since when its pod has been on another node, while its checks have not passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unproven_since: Option<Timestamp>,
    /// It is a sidecar proxy, and its agent does not know that. So we remove it with its service.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    follows_parent: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_parent: bool,
    /// The ID under which the next pod at its lasting address has registered the same service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<String>,
    /// From when `DeregisterCriticalServiceAfter` may remove it, while such a check is critical.
    #[serde(skip_serializing_if = "Option::is_none")]
    reaped_from: Option<Timestamp>,
}

impl SeenService {
    pub fn registered(&self) -> Timestamp {
        self.inherited_from.unwrap_or(self.modified)
    }

    pub fn is_inherited(&self) -> bool {
        self.inherited_from.is_some()
    }

    /// Whether a pod whose address is not published yet may be the true owner.
    pub fn is_in_doubt(&self, pods: &Pods) -> bool {
        !self.settled && pods.live().any(|pod| pod.ip.is_none() && self.could_be_by(pod))
    }

    /// The pod that still runs, although `DeregisterCriticalServiceAfter` has removed this service of it.
    pub fn reaped_pod<'a>(&self, pods: &'a Pods) -> Option<&'a Pod> {
        self.reaped_from.zip(self.removed).filter(|(from, removed)| from <= removed)?;
        pods_of(&self.owner).filter_map(|pod| pod.live(pods).ok()).find(|pod| !pod.terminating)
    }

    /// The pods to ask the API server about, since this node's list cannot answer what
    /// [`DataDirHistory::note_pod`] needs to know.
    fn pods_to_look_up(&self, pods: &Pods) -> Vec<PodRef> {
        let Some(owner) = self.owner.clone().filter(|_| self.removed.is_none()) else {
            return Vec::new();
        };
        let is_needed = match owner.living(pods).next() {
            Some(_) => self.is_in_doubt(pods),
            None => owner.at.host_port.is_none() && owner.is_lasting(),
        };
        if is_needed { owner.pods } else { Vec::new() }
    }

    fn could_be_by(&self, pod: &Pod) -> bool {
        pod.started <= self.registered() && Some(pod.started) > self.owner_started
    }

    fn set_owner(&mut self, owner: Owner, pods: &Pods) {
        self.owner_started = owner.living(pods).map(|pod| pod.started).max().or(self.owner_started);
        self.owner = Some(owner);
    }

    /// A file that is new to us. With no pod behind it now, it is as its last owner left it: that may have
    /// registered again just before it died, or we have just restored it.
    fn of_new_file(
        id: &str,
        found: &Found,
        earlier: Option<Self>,
        saved: Option<&Entry>,
        pods: &Pods,
    ) -> Self {
        let (file, modified, address) = (found.file.clone(), found.modified, found.address.clone());
        let (mut seen, endpoints) =
            (Self { file, modified, address, ..Self::default() }, endpoints(id, found));
        let last_owner = match &earlier {
            Some(earlier) => earlier.owner.clone().filter(|_| {
                earlier.removed.is_none_or(|at| modified.duration_since(at) < REGISTERS_AGAIN_WITHIN)
            }),
            None => saved.filter(|saved| saved.service == found.service).and_then(|s| s.owner.clone()),
        };
        match (Owner::find(&endpoints, modified, pods), &last_owner) {
            (Some(owner), _) => seen.set_owner(owner, pods),
            (None, Some(last)) if endpoints.contains(&last.at) => {
                seen.owner = Some(last.clone());
                seen.owner_started = earlier.as_ref().and_then(|earlier| earlier.owner_started);
            }
            (None, _) => {}
        }
        let mut running = last_owner.iter().flat_map(|last| last.living(pods));
        let replaced = running.find(|pod| pods_of(&seen.owner).all(|own| !own.is(pod)));
        seen.follows_parent =
            earlier.as_ref().is_some_and(|earlier| earlier.follows_parent && earlier.removed.is_none());
        seen.taken_from =
            replaced.map(|pod| (PodRef::of(pod), modified)).or(earlier.and_then(|e| e.taken_from));
        seen
    }

    /// Takes in what the pod list did not show at first, and the pods that have succeeded the owner's.
    fn settle(&mut self, id: &str, found: &Found, pods: &Pods, now: Timestamp) {
        let is_open = self.owner.is_none() || !self.settled;
        let newer = || pods.live().filter(|pod| self.could_be_by(pod)).map(|pod| pod.uid.as_str());
        let holds_it = self.owner.as_ref().is_some_and(|owner| owner.living(pods).next().is_some());
        // Only its ID may have led to its pod, while the pod's address was not published yet.
        let by_id = self.owner.as_ref().filter(|owner| owner.at.is_id);
        if is_open
            && (!holds_it || by_id.is_some() || newer().next().is_some())
            && let Some(owner) = Owner::find(&endpoints(id, found), self.registered(), pods)
            && (by_id.is_some_and(|known| known.pods == owner.pods)
                || owner.pods.iter().any(|pod| newer().any(|uid| uid == pod.uid)))
        {
            self.set_owner(owner, pods);
        }
        if let Some(owner) = self.owner.clone() {
            let mut current = owner.clone().current(pods);
            // A static pod's new mirror pod has another UID.
            for known in &mut current.pods {
                *known = known.live(pods).map_or_else(|_| known.clone(), PodRef::of);
            }
            if current != owner {
                self.set_owner(current, pods);
            }
        }
        self.settled |= pods.is_complete() && now.duration_since(found.modified) >= SETTLES_AFTER;
    }
}

/// Does for an entry what [`SeenService::settle`] would have, had its client pod lasted. `None` if it stays as it is.
pub fn settle_entry(entry: &Entry, pods: &Pods, now: Timestamp) -> Option<Entry> {
    let registered = entry.registered.filter(|at| now.duration_since(*at) < SETTLES_AFTER)?;
    let owner = Owner::find(&entry.endpoints(), registered, pods)?;
    let owner_started = owner.living(pods).map(|pod| pod.started).max();
    let owner = Some(owner);
    (owner_started > entry.owner_started).then(|| Entry { owner, owner_started, ..entry.clone() })
}

/// Keeps the ledger from growing with IDs that come and go. Only what a journal may hold must be remembered.
fn forget_surplus(services: &mut BTreeMap<String, SeenService>, stored: Option<&Document>) {
    let may_go = |(id, seen): &(&String, &SeenService)| {
        seen.removed.is_some() && stored.is_none_or(|stored| !stored.entries.contains_key(*id))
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

fn endpoints(id: &str, found: &Found) -> Vec<Endpoint> {
    match &found.service {
        Some(service) => Endpoint::all_of(id, service, found.checks.values()),
        None => vec![Endpoint::address(&found.address)],
    }
}

/// How long a critical check may last before the agent deregisters its service, if it ever does.
fn reaped_after(check: &Json) -> Option<Duration> {
    let nanoseconds = check.fields()?.get("DeregisterCriticalServiceAfter")?.as_u64()?;
    Some(Duration::from_nanos(nanoseconds).max(REAPED_AFTER))
}

/// What callers know an instance by.
fn instance_of(found: &Found) -> Option<[Option<Value>; 3]> {
    let mut service = found.service.as_ref()?.fields()?;
    Some(["Name", "Port", "Tags"].map(|key| service.remove(key)))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataDirHistory {
    folders: [Option<FolderId>; 2],
    #[serde(rename = "sightings")]
    pub services: BTreeMap<String, SeenService>,
}

impl DataDirHistory {
    /// Takes in the owners from the same file, as an earlier version has stored them.
    pub fn migrated(mut self, OldLedger { mut sightings }: OldLedger) -> Self {
        for (id, seen) in self.services.iter_mut().filter(|(_, seen)| seen.owner.is_none()) {
            seen.owner = sightings.remove(id).and_then(|old| old.owner());
        }
        self
    }

    /// After a reboot, whichever pod has an address says nothing about who has registered it.
    pub fn settle_all(&mut self) {
        self.services.values_mut().for_each(|seen| seen.settled = true);
    }

    pub fn was_deregistered(&self, id: &str) -> bool {
        self.services.get(id).is_some_and(|seen| seen.removed.is_some())
    }

    pub fn only(&self, ids: &BTreeSet<String>) -> Self {
        Self { folders: self.folders, services: only(&self.services, ids) }
    }

    /// `stored` is the journal as it is saved, if that is known.
    pub fn after(&self, disk: &Contents, pods: &Pods, stored: Option<&Document>, now: Timestamp) -> Self {
        let wiped = self.folders.iter().zip(&disk.folders).any(|(was, is)| was.is_some() && was != is);
        let mut services = self.services.clone();
        services.retain(|id, seen| {
            if disk.found.contains_key(id) || disk.damaged.contains(&seen.file) {
                return true;
            }
            let is_needed = now.duration_since(*seen.removed.get_or_insert(now)) < REMEMBERED_FOR
                || seen.reaped_pod(pods).is_some()
                || stored.is_none_or(|stored| stored.entries.contains_key(id));
            is_needed && !wiped
        });
        for (id, found) in &disk.found {
            let saved = stored.and_then(|stored| stored.entries.get(id)).map(AsRef::as_ref);
            let mut seen = match services.remove(id) {
                Some(earlier) if earlier.modified == found.modified && earlier.address == found.address => {
                    SeenService { file: found.file.clone(), removed: None, ..earlier }
                }
                earlier => SeenService::of_new_file(id, found, earlier, saved, pods),
            };
            seen.settle(id, found, pods, now);
            let parent = id.strip_suffix("-sidecar-proxy").and_then(|parent| services.get(parent));
            seen.has_lost_parent |=
                seen.follows_parent && parent.is_some_and(|parent| parent.removed.is_some());
            seen.check_files.retain(|_, file| disk.damaged.contains(file));
            seen.check_files.extend(found.check_files.clone());
            services.insert(id.clone(), seen);
        }
        forget_surplus(&mut services, stored);
        Self { folders: disk.folders, services }
    }

    /// An agent is about to load this service from its file. `is_inherited` says that no agent of this pod has had it.
    pub fn hand_to_agent(&mut self, id: &str, found: &Found, is_inherited: bool) {
        let Some((seen, service)) = self.services.get_mut(id).zip(found.service.as_ref()) else { return };
        seen.inherited_from = seen.inherited_from.or(is_inherited.then_some(seen.modified));
        seen.follows_parent |= !found.checks.is_empty() && parent_of(id, service).is_some();
    }

    /// For services that the directory has held unseen. The next reading shows those that are still there.
    pub fn note_removed(&mut self, ids: Vec<String>, now: Timestamp) {
        for id in ids {
            self.services.entry(id).or_insert(SeenService { removed: Some(now), ..SeenService::default() });
        }
    }

    /// `health` is by check ID.
    pub fn note_health(&mut self, disk: &Contents, health: &BTreeMap<String, Health>, now: Timestamp) {
        let all_are = |found: &Found, good: fn(&Health) -> bool| {
            found.checks.keys().all(|check| health.get(check).is_some_and(good))
        };
        for (id, found) in &disk.found {
            let successor = self.successor(id, disk, |newer| all_are(newer, |is| *is == Health::Passing));
            let Some(seen) = self.services.get_mut(id) else { continue };
            seen.superseded_by = seen.superseded_by.take().or(successor);
            seen.unproven_since.take_if(|_| all_are(found, |is| *is != Health::Critical));
            // A check that the agent no longer lists may be one that it is reaping.
            if all_are(found, |_| true) {
                let critical =
                    found.checks.iter().filter(|(id, _)| health.get(*id) == Some(&Health::Critical));
                let soonest = critical.filter_map(|(_, check)| reaped_after(check)).min();
                let from = soonest.and_then(|after| now.checked_add(after - HEALTH_LAG).ok());
                seen.reaped_from = from.and(seen.reaped_from.or(from));
            }
        }
    }

    /// The ID under which the pod that inherited a service has registered that same service for itself.
    fn successor(&self, id: &str, disk: &Contents, passes: impl Fn(&Found) -> bool) -> Option<String> {
        let seen = self.services.get(id).filter(|seen| seen.owner_started > Some(seen.registered()))?;
        let inherited = instance_of(disk.found.get(id)?)?;
        let is_newer = |other: &SeenService| {
            (&other.owner, &other.address) == (&seen.owner, &seen.address)
                && other.registered() > seen.registered()
        };
        let is_same = |found: &Found| passes(found) && instance_of(found).as_ref() == Some(&inherited);
        let mut others = self.services.iter();
        let (id, _) =
            others.find(|(id, other)| is_newer(other) && disk.found.get(*id).is_some_and(is_same))?;
        Some(id.clone())
    }

    pub fn pods_to_look_up(&self, pods: &Pods) -> BTreeSet<PodName> {
        let services = self.services.values().filter(|_| pods.is_complete());
        services.flat_map(|seen| seen.pods_to_look_up(pods)).map(|pod| pod.pod_name()).collect()
    }

    /// Takes in a pod as the API server had it after `asked_at`, which a stalled watch cannot show.
    pub fn note_pod(&mut self, pod: &Pod, asked_at: Timestamp, pods: &Pods) {
        let is_elsewhere = pods.live().all(|here| here.uid != pod.uid);
        let has_name = |own: &PodRef| own.pod_name() == pod.name;
        for seen in self.services.values_mut().filter(|seen| pods_of(&seen.owner).any(has_name)) {
            let Some(owner) = seen.owner.clone() else { continue };
            if owner.pods.iter().any(|own| own.is(pod)) {
                // The owner held the address after the registration, so no other pod can have made that.
                let holds_it = owner.at.leads_to(pod) && (pod.ready || !pod.terminating);
                seen.settled |= holds_it && asked_at > seen.modified;
            } else if is_elsewhere && owner.is_lasting() && owner.is_succeeded_by(pod) {
                // The address is served from another node now, so only the service's own checks can speak for it.
                (seen.owner, seen.settled, seen.unproven_since) = (None, true, Some(asked_at));
            }
        }
    }
}
