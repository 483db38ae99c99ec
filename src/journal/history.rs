//! What this data directory has held, and for which pod. Pure.
//!
//! The history is a file in that directory, so it lasts exactly as long as the agent's own memory. An entry of
//! the journal that the agent lacks was deregistered on purpose if it is in here, and was lost if it is not.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::format::{Binding, Document};
use crate::disk::{Contents, FolderId};
use crate::model::kubernetes::{Pod, Pods};

/// The pod list can be older than a registration: the kubelet publishes an address only after the postStart
/// hook, and a dead watch goes unnoticed for 90 s. Until then a binding may be corrected.
const SETTLES_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// A predecessor's last save may put back what has been deregistered here.
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeenService {
    file: String,
    modified: Timestamp,
    address: String,
    pub pod: Option<Binding>,
    #[serde(rename = "settled")]
    pub binding_final: bool,
    /// When its file was found gone.
    removed: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataDirHistory {
    folders: [Option<FolderId>; 2],
    #[serde(rename = "sightings")]
    services: BTreeMap<String, SeenService>,
}

impl DataDirHistory {
    pub fn seen(&self, id: &str) -> Option<&SeenService> {
        self.services.get(id)
    }

    pub fn was_deregistered(&self, id: &str) -> bool {
        self.seen(id).is_some_and(|seen| seen.removed.is_some())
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
            let (mut pod, mut binding_final) = match services.remove(id) {
                Some(earlier) if earlier.modified == found.modified => (earlier.pod, earlier.binding_final),
                // Whoever registers it again may be another pod, or we ourselves, just as its pod has gone.
                Some(earlier) if earlier.address == found.address && earlier.removed.is_none() => {
                    (earlier.pod, false)
                }
                _ => (None, false),
            };
            if pod.is_none() || !binding_final {
                pod = owner(&found.address, found.modified, pods).map(bind).or(pod);
                binding_final = pod.is_some()
                    && pods.is_complete()
                    && now.duration_since(found.modified) >= SETTLES_AFTER;
            }
            let (file, modified, address) = (found.file.clone(), found.modified, found.address.clone());
            services.insert(
                id.clone(),
                SeenService { file, modified, address, pod, binding_final, removed: None },
            );
        }
        Self { folders: disk.folders, services }
    }
}

pub fn bind(pod: &Pod) -> Binding {
    Binding { namespace: pod.name.namespace.clone(), name: pod.name.name.clone(), uid: pod.uid.clone() }
}

/// The one pod that has this address and had started when it was registered.
pub fn owner<'a>(address: &str, registered: Timestamp, pods: &'a Pods) -> Option<&'a Pod> {
    let mut candidates = holders(address, pods).filter(|pod| pod.started <= registered);
    candidates.next().filter(|_| candidates.next().is_none())
}

/// The live pods that have this address as IP or host name. The node's own address is no pod's.
pub fn holders<'a>(address: &str, pods: &'a Pods) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let address = match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().to_string(),
        Err(_) => address.trim_end_matches('.').to_ascii_lowercase(),
    };
    pods.live().filter(move |pod| !pod.host_network && pod.answers_to(&address))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Found;

    #[test]
    fn a_service_registered_again_after_its_pod_has_gone_stays_bound_unless_it_moved() {
        let disk = |address: &str, second| {
            let found = Found {
                address: address.into(),
                modified: Timestamp::constant(second, 0),
                ..Found::default()
            };
            Contents { found: [("web".into(), found)].into(), ..Contents::default() }
        };
        let (pod, now) = (
            Pod { uid: "u".into(), ip: Some("192.0.2.1".into()), ..Pod::default() },
            Timestamp::constant(3, 0),
        );
        let bound = DataDirHistory::default().after(&disk("192.0.2.1", 1), &Pods::listing([pod]), None, now);
        let is_bound = |address| {
            bound.after(&disk(address, 2), &Pods::listing([]), None, now).seen("web").unwrap().pod.is_some()
        };
        assert!(is_bound("192.0.2.1") && !is_bound("192.0.2.2"));
    }
}
