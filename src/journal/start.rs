//! Decides how each saved service starts on the next agent. Pure.

use std::collections::BTreeMap;

use super::history::DataDirHistory;
use super::owner::pods_of;
use crate::model::Start;
use crate::model::consul::{ALWAYS_PASSING_MARK, Fields, Service, is_self_registered, text};
use crate::model::kubernetes::{Pod, Pods};
use crate::plan::services::owned::{Owner, is_reached_by};
use crate::plan::{Ended, PodStage};

pub struct Outlook<'a> {
    pub pods: &'a Pods,
    pub history: &'a DataDirHistory,
    /// By ID.
    pub ended: BTreeMap<&'a str, &'a Ended>,
    pub follow_pods: bool,
    /// The files are an earlier pod's. A list that has our own pod is newer than those, so it proves a death.
    pub is_new_pod: bool,
    /// The last agent did not leave, so its sessions have lasted.
    pub has_stayed: bool,
    /// The last statuses are only minutes old.
    pub is_recent: bool,
    /// Then no pod has the address that it had.
    pub has_rebooted: bool,
}

impl Outlook<'_> {
    /// `None` stands for the node itself.
    pub fn start_of(&self, service: Option<&Fields>) -> Start {
        match service {
            Some(service) if is_self_registered(service) => self.of_self_registered(service),
            Some(service) => self.of_managed(service),
            None => self.by_age(None),
        }
    }

    fn by_age(&self, pod: Option<&Pod>) -> Start {
        let is_trusted = self.is_recent || !self.has_rebooted && pod.is_some_and(Pod::serves);
        if is_trusted { Start::AsLastKnown } else { Start::AsSaved }
    }

    fn of_self_registered(&self, service: &Fields) -> Start {
        let id = text(service, "ID");
        let owners = || self.history.services.get(id).into_iter().flat_map(|seen| pods_of(&seen.owner));
        match self.ended.get(id) {
            Some(Ended { why, stage: PodStage::Gone, is_certain: true, may_return, .. })
                if self.is_new_pod && !(*may_return && self.follow_pods) =>
            {
                Start::Removed(why.clone())
            }
            Some(Ended { why, stage, may_hide: true, .. })
                if *stage != PodStage::Serving && self.follow_pods =>
            {
                Start::Hidden(why.clone())
            }
            Some(Ended { stage: PodStage::Gone, .. }) => Start::AsSaved,
            _ if self.has_rebooted && !self.pods.is_this_nodes() && owners().next().is_some() => {
                Start::Hidden("the node has rebooted, and its pods are not known yet".into())
            }
            // A leave has ended its sessions, so its role may have moved. An old primary must not pass beside a new one.
            _ if service.get("EnableTagOverride") == Some(&true.into())
                && self.is_new_pod
                && !self.has_stayed =>
            {
                Start::Critical
            }
            _ => self.by_age(owners().find_map(|pod| pod.live(self.pods).ok())),
        }
    }

    /// Its source brings its health up to date once the agent answers.
    fn of_managed(&self, service: &Fields) -> Start {
        let (id, entry) = (
            text(service, "ID"),
            serde_json::from_value::<Service>(service.clone().into()).unwrap_or_default(),
        );
        let owner = Owner::of(id, &entry);
        if !self.pods.is_this_nodes() || owner.is_none() && !entry.has_mark("pod-name") {
            return if self.has_rebooted { Start::Critical } else { self.by_age(None) };
        }
        let is_its = |pod: &&Pod| match &owner {
            Some(owner) => owner.uid == pod.uid,
            None => pod.name.name == entry.mark("pod-name") && pod.ip.as_ref() == Some(&entry.address),
        };
        // The mesh's controller deregisters a terminating pod at once.
        let passes = |pod: &Pod| {
            (pod.ready || entry.has_mark(ALWAYS_PASSING_MARK))
                && (owner.is_some() || !pod.terminating)
                && is_reached_by(pod, id, &entry)
        };
        match self.pods.live().find(is_its) {
            None if self.is_new_pod => Start::Removed("its pod is gone".into()),
            Some(pod) if passes(pod) && !self.has_rebooted => Start::AsLastKnown,
            _ => Start::Critical,
        }
    }
}
