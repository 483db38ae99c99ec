//! The one verdict on an entry, whether the agent holds it or not. Pure.

use super::format::Entry;
use super::owner::{Endpoint, Owner};
use super::replay::Replay;
use crate::model::Allow;
use crate::model::kubernetes::{Pod, Pods};
use crate::plan::{PodStage, served_name};

pub enum Verdict<'a> {
    /// It comes back after a rollout.
    Lives(Approved<'a>),
    /// Its pod is terminating or gone.
    Ended(End),
    /// It has no owner, and a later pod has its address. Its checks would pass on that pod's answers.
    Taken(String),
    /// It may well be alive, and does not come back.
    Refused(Refusal),
}

pub struct Approved<'a> {
    pub replay: Replay,
    /// The fittest of its owner's pods.
    pub pod: Option<&'a Pod>,
}

pub struct End {
    pub why: String,
    pub stage: PodStage,
    /// Its address outlives its pod, so the next pod may serve it.
    pub may_return: bool,
    /// Its pod is a static one, and only the mirror pod is known to be gone.
    pub lacks_mirror: bool,
}

pub struct Refusal {
    pub why: String,
    /// Its pod runs on, so a change of settings or of release may yet bring it back.
    pub worth_keeping: bool,
    /// Its name for the brake, if `--allow` is all that is in the way.
    pub forbidden_name: Option<String>,
}

pub fn judge<'a>(entry: &Entry, pods: &'a Pods, allow: &Allow) -> Verdict<'a> {
    let replay = Replay::of(entry);
    let endpoints = || entry.endpoints();
    let address = match &replay {
        Ok(replay) => replay.text("Address").to_owned(),
        Err(_) => endpoints().first().map(|own| own.host.clone()).unwrap_or_default(),
    };
    // It may have been saved before the pod list showed its pod's address.
    let owner = entry.owner.get(&address).or_else(|| Owner::find(&endpoints(), entry.registered?, pods));
    let owner = owner.or_else(|| Owner::later(&endpoints(), pods));
    let pod = match owner.map(|owner| fittest_pod(&owner.current(pods), pods)).transpose() {
        Ok(pod) => pod,
        Err(verdict) => return *verdict,
    };
    let refuse =
        |why, forbidden_name| Verdict::Refused(Refusal { why, worth_keeping: pod.is_some(), forbidden_name });
    let replay = match replay {
        Ok(replay) => replay,
        Err(why) => return refuse(why, None),
    };
    if pod.is_none() {
        if let Some(why) = endpoints().iter().filter(|at| !at.is_id).find_map(|at| taken(at, pods)) {
            return Verdict::Taken(why);
        }
        if !replay.has_check_of_its_own() {
            return refuse("it has no pod on this node, and no check of its own".into(), None);
        }
    }
    // With no pod there is no namespace, and only a rule for every namespace matches.
    let namespace = pod.map_or("", |pod| &pod.name.namespace);
    match replay.claimed_names().into_iter().try_for_each(|name| allow.check(namespace, name)) {
        Ok(()) => Verdict::Lives(Approved { replay, pod }),
        Err(why) => refuse(why, Some(served_name(namespace, replay.text("Name")))),
    }
}

fn fittest_pod<'a>(owner: &Owner, pods: &'a Pods) -> Result<&'a Pod, Box<Verdict<'a>>> {
    let end = |why, stage| End { why, stage, may_return: owner.is_lasting(), lacks_mirror: false };
    let end = match owner.living(pods).max_by_key(|pod| (!pod.terminating, pod.ready)) {
        Some(pod) if !pod.terminating => return Ok(pod),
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
                (Some(pod), None) => {
                    let why = format!("its pod {} no longer has the {}", pod.name, owner.at);
                    // With no address at all the pod may yet get this one back.
                    if pod.ip.is_none() && !pod.terminating {
                        let refusal = Refusal { why, worth_keeping: true, forbidden_name: None };
                        return Err(Verdict::Refused(refusal).into());
                    }
                    end(why, PodStage::Gone)
                }
            }
        }
    };
    Err(Verdict::Ended(end).into())
}

fn taken(at: &Endpoint, pods: &Pods) -> Option<String> {
    at.holders(pods).next().map(|other| format!("its {at} now belongs to pod {}", other.name))
}
