//! Whether an entry may come back, and whether one that is there has outlived its pod. Pure.
//!
//! Both need a complete and current pod list.

use super::format::{Binding, Entry};
use super::history::{SeenService, bind, holders, owner};
use super::replay::Replay;
use crate::disk::Found;
use crate::model::Allow;
use crate::model::kubernetes::{Pod, Pods};
use crate::util::text::{excerpt, quoted};

pub struct Approved {
    pub replay: Replay,
    pub pod: Option<Binding>,
    /// Its pod is Ready, so its checks may start as they last were.
    pub serves: bool,
}

pub struct Withheld {
    pub why: String,
    /// Its pod runs on, so a change of settings or of release may yet bring it back.
    pub worth_keeping: bool,
}

pub fn may_restore(entry: &Entry, pods: &Pods, allow: &Allow) -> Result<Approved, Withheld> {
    let lost = |why| Withheld { why, worth_keeping: false };
    let bound = entry.pod.as_ref().map(|binding| live_pod(binding, pods)).transpose().map_err(lost)?;
    let replay = Replay::of(entry).map_err(|why| Withheld { why, worth_keeping: bound.is_some() })?;
    let address = replay.text("Address");
    let pod = bound.or_else(|| owner(address, entry.registered?, pods));
    let holds = |pod: &Pod| holders(address, pods).any(|holder| holder.uid == pod.uid);
    match (pod, holders(address, pods).next()) {
        (Some(pod), _) if pod.terminating => {
            return Err(lost(format!("its pod {} is terminating", pod.name)));
        }
        (Some(pod), _) if holds(pod) => {}
        (_, Some(other)) => return Err(lost(taken(address, other))),
        (Some(pod), None) => {
            return Err(lost(format!("its pod {} no longer has the address {}", pod.name, quoted(address))));
        }
        (None, None) if replay.has_check_of_its_own() => {}
        (None, None) => return Err(lost("it has no pod on this node, and no check of its own".into())),
    }
    // With no pod there is no namespace, and only a rule for every namespace matches.
    let namespace = pod.map_or("", |pod| &pod.name.namespace);
    for name in replay.claimed_names() {
        allow.check(namespace, name).map_err(|why| Withheld { why, worth_keeping: pod.is_some() })?;
    }
    Ok(Approved { replay, pod: pod.map(bind), serves: pod.is_some_and(Pod::serves) })
}

/// Why a service on the agent is a ghost, if it is one.
pub fn ghost_reason(found: &Found, seen: &SeenService, pods: &Pods) -> Option<String> {
    let binding = seen.pod.as_ref().filter(|_| found.service.is_some())?;
    if holders(&found.address, pods).any(|holder| holder.uid == binding.uid) {
        return None;
    }
    // A pod whose address is not published yet may be the true owner.
    if !seen.binding_final && pods.live().any(|pod| pod.ip.is_none() && pod.started <= found.modified) {
        return None;
    }
    let other = || holders(&found.address, pods).next().map(|other| taken(&found.address, other));
    live_pod(binding, pods).err().or_else(other)
}

pub fn live_pod<'a>(binding: &Binding, pods: &'a Pods) -> Result<&'a Pod, String> {
    match pods.list.by_key.as_ref().and_then(|pods| pods.get(&binding.uid)) {
        Some(pod) if pod.finished => Err(format!("its pod {} has finished", pod.name)),
        Some(pod) => Ok(pod),
        None => Err(format!("its pod {} is gone", excerpt(&binding.to_string(), 320))),
    }
}

fn taken(address: &str, other: &Pod) -> String {
    format!("its address {} now belongs to pod {}", quoted(address), other.name)
}
