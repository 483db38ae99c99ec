//! Asks the API server about single pods, where this node's list of pods cannot say whose a service is.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::kubernetes::{Kubernetes, live_pod};
use crate::model::kubernetes::{Pod, PodName};
use crate::util::clock::{self, Moment, secs};

#[derive(Default)]
pub struct Lookups(watch::Sender<BTreeSet<PodName>>);

struct Schedule {
    since: Moment,
    due: Moment,
}

impl Lookups {
    /// Replaces the pods to ask about.
    pub fn ask(&self, names: BTreeSet<PodName>) {
        self.0.send_if_modified(|open| std::mem::replace(open, names) != *open);
    }

    /// Calls `found` with each pod that exists, and the time before it was read.
    pub async fn run(&self, api: &Kubernetes, found: impl Fn(Pod, Timestamp)) -> Infallible {
        let (mut asked, mut open) = (self.0.subscribe(), BTreeMap::new());
        loop {
            let (names, now) = (asked.borrow_and_update().clone(), clock::now());
            open.retain(|name, _| names.contains(name));
            for name in names {
                open.entry(name).or_insert(Schedule { since: now, due: now });
            }
            for (name, schedule) in open.iter_mut().filter(|(_, schedule)| schedule.due <= now) {
                let asked_at = Timestamp::now();
                if let Ok(Some(pod)) = live_pod(api, name).await {
                    found(pod.stripped(), asked_at);
                }
                // A pod that has been away for long is unlikely to return within the next second.
                schedule.due = clock::now() + ((now - schedule.since) / 20).clamp(secs(1), secs(60));
            }
            let next = open.values().map(|schedule| schedule.due.saturating_sub(clock::now())).min();
            let _ = timeout(next.unwrap_or(secs(3600)), asked.changed()).await;
        }
    }
}
