//! Puts the agent's files and the pods side by side: which self-registered services live, and which end. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::format::{Document, Entry};
use super::history::SeenService;
use super::judge::{End, Verdict, judge};
use super::merge::{Facts, entry};
use super::mistakes::Mistakes;
use crate::disk::Found;
use crate::model::consul::{Health, Json, text};
use crate::model::kubernetes::Pod;
use crate::model::{Condition, Source, Wanted};
use crate::plan::{Ended, JournalView, PodStage, WithheldCause};
use crate::util::clock::{Moment, secs};
use crate::util::text::quoted;

/// Time for the application to deregister by itself.
const GHOST_AFTER: Duration = secs(5);
/// How long a service at a lasting address waits for the next pod to have that address.
pub const NEXT_POD_WITHIN: Duration = secs(24 * 3600);
/// How long the kubelet has to make a static pod's mirror pod again.
const MIRROR_WITHIN: Duration = secs(120);
/// How long a service whose pod has moved has to pass its checks, unless their TTL is longer.
const TIME_TO_PASS: Duration = secs(600);

#[derive(Default)]
pub struct Review {
    pub view: JournalView,
    pub conditions: Vec<Condition>,
    /// When one of the waits ends.
    pub next_look: Option<Moment>,
    pub to_save: Document,
    /// The journal's entries that the agent's files lack, and may have.
    pub to_carry: Vec<Arc<Entry>>,
    /// The entries that only the journal has, and that may yet be needed.
    pub awaited: BTreeSet<String>,
    /// Since when each entry has looked dead, and its file's time then.
    dead_since: BTreeMap<String, (Moment, Option<Timestamp>)>,
}

/// One review in the making.
pub struct Reviewing<'a> {
    pub next: Review,
    earlier: &'a Review,
    pub facts: &'a Facts<'a>,
    pub now: Moment,
}

impl Review {
    /// Drops all that the next review does not need, so that there are never two in memory.
    pub fn into_clocks(self) -> Self {
        Self { dead_since: self.dead_since, ..Self::default() }
    }

    pub fn next(&self, facts: &Facts, now: Moment) -> Self {
        let view = JournalView { complete: facts.pods.is_complete(), judged: true, ..JournalView::default() };
        let mut review = Reviewing { next: Self { view, ..Self::default() }, earlier: self, facts, now };
        let mut mistakes = Mistakes::default();
        for (id, found) in facts.disk.found.iter().filter(|(_, found)| found.service.is_some()) {
            if let Some(seen) = facts.history.services.get(id) {
                review.held(&entry(id, found, None, facts), found, seen, &mut mistakes);
            }
        }
        review.journal();
        review.next.conditions.extend(mistakes.finish(facts));
        review.next
    }
}

impl Reviewing<'_> {
    /// Starts or continues an entry's clock.
    pub fn looks_dead(&mut self, id: &str, modified: Option<Timestamp>) -> (Moment, Option<Timestamp>) {
        let since = self.earlier.dead_since.get(id).copied().unwrap_or((self.now, modified));
        *self.next.dead_since.entry(id.into()).or_insert(since)
    }

    /// Otherwise there is another look then.
    pub fn has_come(&mut self, due: Moment) -> bool {
        if due > self.now {
            self.next.next_look = Some(self.next.next_look.map_or(due, |next| next.min(due)));
        }
        due <= self.now
    }

    /// By the wall clock, which a step backwards must not turn into a long wait.
    fn has_never_passed(&mut self, found: &Found, seen: &SeenService) -> bool {
        let is_known = found.checks.keys().all(|check| self.facts.notes.health.contains_key(check));
        let Some(since) = seen.unproven_since.filter(|_| is_known) else { return false };
        let ttls = found.checks.values().filter_map(|check| check.fields()?.get("TTL")?.as_u64());
        let patience = ttls.map(Duration::from_nanos).fold(TIME_TO_PASS, Duration::max);
        self.has_come(
            self.now + patience.saturating_sub(self.facts.time.duration_since(since).unsigned_abs()),
        )
    }

    fn held(&mut self, entry: &Entry, found: &Found, seen: &SeenService, mistakes: &mut Mistakes) {
        let pods = self.facts.pods;
        let gone = |why| End { why, stage: PodStage::Gone, may_return: false, lacks_mirror: false };
        mistakes.look_at_address(entry, self.facts);
        let End { why, stage, may_return, lacks_mirror } = match (judge(entry, pods), &seen.superseded_by) {
            _ if seen.has_lost_parent => {
                gone("the service that it is the proxy of has been deregistered".into())
            }
            (_, Some(other)) => {
                gone(format!("the next pod at its address has registered it as {}", quoted(other)))
            }
            (Verdict::Lives(None), _) if self.has_never_passed(found, seen) => {
                gone("its pod has moved to another node, and its checks have not passed since".into())
            }
            (Verdict::Lives(pod), _) => {
                mistakes.look_at(entry, pod);
                let gated = pod.filter(|pod| pod.shut_gate.is_some());
                self.next.view.of_gated_pods.extend(gated.map(|pod| (pod.uid.clone(), entry.id.clone())));
                // What its own token cannot bring into the catalog, no setting of ours can.
                let vouched_for = found.token.is_some() && found.token == self.facts.own_token;
                let awaited = seen.is_inherited()
                    && (vouched_for || found.token.is_none() || self.facts.own_token.is_none());
                if self.will_be_carried(entry, pod, seen) {
                    self.next.view.kept.push(Wanted { awaited, vouched_for, ..wanted(entry, pod) });
                }
                return;
            }
            // Stock Consul would have dropped it with the last pod, so we must not leave it to pass.
            (Verdict::Taken(why), _) if seen.is_inherited() => gone(why),
            (Verdict::Taken(_), _) if seen.is_in_doubt(pods) => return,
            (Verdict::Taken(why), _) => return self.withhold(entry, why, WithheldCause::Definition),
            (Verdict::Ended(end), _) => end,
        };
        let is_gone = stage == PodStage::Gone;
        let (since, modified) =
            if is_gone { self.looks_dead(&entry.id, Some(found.modified)) } else { (self.now, None) };
        if lacks_mirror && !self.has_come(since + MIRROR_WITHIN) {
            return;
        }
        let is_certain = pods.is_complete() && (seen.has_lost_parent || !seen.is_in_doubt(pods));
        let ended = Ended {
            id: entry.id.clone(),
            why,
            stage,
            may_return: may_return && !(is_gone && self.has_come(since + NEXT_POD_WITHIN)),
            is_certain,
            is_ghost: is_gone && is_certain && self.has_come(since + GHOST_AFTER),
            may_hide: !is_gone || modified == Some(found.modified) && entry.owner.is_some(),
            has_lost_parent: seen.has_lost_parent,
        };
        self.next.view.ended.push(ended);
    }
}

pub fn wanted(entry: &Entry, pod: Option<&Pod>) -> Wanted {
    let service = entry.service.as_ref().and_then(Json::fields).unwrap_or_default();
    Wanted {
        id: entry.id.clone(),
        name: text(&service, "Name").into(),
        source: Source::SelfRegistered,
        pod: pod.map(|pod| pod.name.to_string()),
        service: None,
        address: text(&service, "Address").into(),
        port: service.get("Port").and_then(|port| port.as_i64()).unwrap_or_default(),
        health: Health::Passing,
        awaited: true,
        vouched_for: false,
        has_role: service.contains_key("EnableTagOverride"),
    }
}

/// The last look before a deregistration, with `facts` freshly read. `modified` is its file's time from before
/// the pods were read: a newer file may be by a pod that they lack.
pub fn has_ended(id: &str, modified: Timestamp, facts: &Facts) -> bool {
    if facts.disk.found.get(id).is_none_or(|found| found.modified != modified) {
        return false;
    }
    let history = &facts.history.after(facts.disk, facts.pods, Some(facts.stored), facts.time);
    // The caller has waited for as long as any wait takes.
    let waited = Review { dead_since: [(id.into(), (Moment::ZERO, None))].into(), ..Review::default() };
    let review = waited.next(&Facts { history, ..*facts }, NEXT_POD_WITHIN);
    review.view.ended.iter().any(|ended| ended.id == id && ended.is_certain)
}
