//! The one verdict on a self-registered service, whether the agent holds it or not. Pure.

use super::format::Entry;
use super::owner::{Endpoint, Owner};
use crate::model::kubernetes::{Pod, Pods};
use crate::plan::PodStage;

pub enum Verdict<'a> {
    /// With the fittest of its owner's pods, if it has an owner.
    Lives(Option<&'a Pod>),
    /// Its pod is terminating or gone.
    Ended(End),
    /// It has no owner, and a later pod has its address. Its checks would pass on that pod's answers.
    Taken(String),
}

pub struct End {
    pub why: String,
    pub stage: PodStage,
    /// Its address outlives its pod, so the next pod may serve it.
    pub may_return: bool,
    /// Its pod is a static one, and only the mirror pod is known to be gone.
    pub lacks_mirror: bool,
}

pub fn judge<'a>(entry: &Entry, pods: &'a Pods) -> Verdict<'a> {
    let endpoints = entry.endpoints();
    // It may have been saved before the pod list showed its pod's address.
    let owner = entry.owner.clone().or_else(|| Owner::find(&endpoints, entry.registered?, pods));
    match owner.or_else(|| Owner::later(&endpoints, pods)) {
        Some(owner) => of_owner(&owner.current(pods), pods),
        None => {
            let taken = endpoints.iter().filter(|at| !at.is_id).find_map(|at| taken(at, pods));
            taken.map_or(Verdict::Lives(None), Verdict::Taken)
        }
    }
}

fn of_owner<'a>(owner: &Owner, pods: &'a Pods) -> Verdict<'a> {
    let end = |why, stage| End { why, stage, may_return: owner.is_lasting(), lacks_mirror: false };
    let end = match owner.living(pods).max_by_key(|pod| (!pod.terminating, pod.ready)) {
        Some(pod) if !pod.terminating => return Verdict::Lives(Some(pod)),
        Some(pod) => {
            let stage = if pod.ready { PodStage::Serving } else { PodStage::Stopping };
            end(format!("its pod {} is terminating", pod.name), stage)
        }
        None => {
            let mut fates = owner.pods.iter().map(|pod| pod.live(pods));
            match (fates.clone().find_map(Result::ok), taken(&owner.at, pods)) {
                (None, taken) => End {
                    lacks_mirror: taken.is_none() && owner.pods.iter().any(|pod| pod.lacks_mirror(pods)),
                    ..end(fates.find_map(Result::err).unwrap_or("it names no pod".into()), PodStage::Gone)
                },
                (Some(_), Some(why)) => end(why, PodStage::Gone),
                // A new mirror pod has no status at first.
                (Some(pod), None) if pod.ip.is_none() && pod.static_hash.is_some() => {
                    return Verdict::Lives(Some(pod));
                }
                (Some(pod), None) => {
                    let why = format!("its pod {} no longer has the {}", pod.name, owner.at);
                    // With no address at all the pod may yet get this one back.
                    match pod.ip.is_none() && !pod.terminating {
                        true => End { may_return: true, ..end(why, PodStage::Stopping) },
                        false => end(why, PodStage::Gone),
                    }
                }
            }
        }
    };
    Verdict::Ended(end)
}

fn taken(at: &Endpoint, pods: &Pods) -> Option<String> {
    at.holders(pods).next().map(|other| format!("its {at} now belongs to pod {}", other.name))
}
