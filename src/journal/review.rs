//! Puts journal, data directory and pods side by side: what to save, to restore and to report. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::format::{Document, Entry, MAX_ENTRY, MAX_JOURNAL};
use super::history::{SeenService, settle_entry};
use super::judge::{Approved, End, Refusal, Verdict, judge};
use super::merge::{Facts, Merged, merge};
use super::mistakes::Mistakes;
use crate::disk::{Contents, Found};
use crate::model::consul::{Definition, Health, hurry, maintained_by, maintenance_check};
use crate::model::kubernetes::Pod;
use crate::model::{Condition, Reason, Wanted};
use crate::plan::{
    CheckNeed, CheckToRegister, Dropped, Ended, JournalView, Kept, PodStage, SavedMaintenance, TOO_MANY,
    ToRestore, Withheld,
};
use crate::util::clock::{Moment, millis, secs};
use crate::util::text::{excerpt, quoted, some_of};

/// Time for the application to deregister by itself.
const GHOST_AFTER: Duration = secs(5);
/// How long a service at a lasting address waits for the next pod to have that address.
const NEXT_POD_WITHIN: Duration = secs(24 * 3600);
/// How long the kubelet has to make a static pod's mirror pod again.
const MIRROR_WITHIN: Duration = secs(120);
/// How long an entry that cannot come back is reported before it is dropped.
const WITHHELD_FOR: Duration = secs(600);
/// How long a restored service with no owner has to pass its checks, unless their TTL is longer.
const TIME_TO_PASS: Duration = secs(600);
/// No more are restored, so that the agent's services stay within what we read.
const MAX_OWN: usize = 2000;
/// How many are reported. The dead get half of that at most.
const MAX_WITHHELD: usize = 1000;
/// Long enough for a hurried check to run twice.
const HURRIED_FOR: Duration = millis(2500);

#[derive(Default)]
pub struct Review {
    pub to_save: Document,
    pub view: JournalView,
    pub conditions: Vec<Condition>,
    /// When one of the waits ends.
    pub next_look: Option<Moment>,
    /// Since when each entry has looked dead, and its file's time then.
    dead_since: BTreeMap<String, (Moment, Option<Timestamp>)>,
    /// What we have had to bring back, as opposed to what was there.
    restored: BTreeSet<String>,
}

/// One review in the making.
struct Reviewing<'a> {
    next: Review,
    earlier: &'a Review,
    facts: &'a Facts<'a>,
    now: Moment,
}

impl Review {
    pub fn next(&self, facts: &Facts, now: Moment) -> Self {
        let Merged { document, left_out } = merge(facts);
        let next = Self {
            conditions: faults(&document, facts.disk, &left_out),
            restored: self.restored.iter().filter(|id| document.entries.contains_key(*id)).cloned().collect(),
            view: JournalView {
                complete: facts.pods.is_complete(),
                judged: true,
                served: facts.stored.served.clone(),
                farewell: facts.stored.farewell,
                ..JournalView::default()
            },
            to_save: document.clone(),
            ..Self::default()
        };
        let (mut review, mut mistakes) = (Reviewing { next, earlier: self, facts, now }, Mistakes::default());
        for entry in document.entries.values().map(AsRef::as_ref).chain(&left_out) {
            match facts.disk.found.get(&entry.id).zip(facts.history.services.get(&entry.id)) {
                Some((found, seen)) if entry.service.is_some() => {
                    review.held(entry, found, seen, &mut mistakes)
                }
                None if facts.pods.is_complete() => {
                    review.missing(settle_entry(entry, facts.pods, facts.time).as_ref().unwrap_or(entry))
                }
                _ => {}
            }
        }
        review.next.conditions.extend(mistakes.finish(facts));
        review.next
    }
}

impl Reviewing<'_> {
    /// Starts or continues an entry's clock.
    fn looks_dead(&mut self, id: &str, modified: Option<Timestamp>) -> (Moment, Option<Timestamp>) {
        let since = self.earlier.dead_since.get(id).copied().unwrap_or((self.now, modified));
        *self.next.dead_since.entry(id.into()).or_insert(since)
    }

    /// Otherwise there is another look then.
    fn has_come(&mut self, due: Moment) -> bool {
        if due > self.now {
            self.next.next_look = Some(self.next.next_look.map_or(due, |next| next.min(due)));
        }
        due <= self.now
    }

    /// By the wall clock, which a step backwards must not turn into a long wait.
    fn has_lasted(&mut self, since: Timestamp, span: Duration) -> bool {
        self.has_come(self.now + span.saturating_sub(self.facts.time.duration_since(since).unsigned_abs()))
    }

    fn withhold(&mut self, entry: &Entry, why: String, is_dead: bool) {
        let withheld = &mut self.next.view.withheld;
        if withheld.len() < if is_dead { MAX_WITHHELD / 2 } else { MAX_WITHHELD } {
            withheld.push(Withheld { id: entry.id.clone(), why, is_dead });
        }
    }

    fn held(&mut self, entry: &Entry, found: &Found, seen: &SeenService, mistakes: &mut Mistakes) {
        let Facts { pods, allow, stored, .. } = *self.facts;
        let gone = |why| End { why, stage: PodStage::Gone, may_return: false, lacks_mirror: false };
        mistakes.look_at_address(entry, self.facts);
        let End { why, stage, may_return, lacks_mirror } = match (
            judge(entry, pods, allow),
            &seen.superseded_by,
        ) {
            (_, Some(other)) => {
                gone(format!("the next pod at its address has registered it as {}", quoted(other)))
            }
            (Verdict::Lives(approved), _) => {
                mistakes.look_at(&entry.id, &approved);
                self.tend_checks(found, &approved);
                let patience = TIME_TO_PASS.max(approved.replay.longest_ttl());
                let is_known = found.checks.keys().all(|check| self.facts.heard.health.contains_key(check));
                let unproven_since = seen.unproven_since.filter(|_| is_known && approved.pod.is_none());
                if !unproven_since.is_some_and(|since| self.has_lasted(since, patience)) {
                    self.next.view.kept.extend(stored.entries.contains_key(&entry.id).then(|| Kept {
                        id: entry.id.clone(),
                        pod: approved.pod.map(|pod| pod.name.to_string()),
                        restored: self.next.restored.contains(&entry.id),
                        has_role: approved.replay.has_role(),
                    }));
                    return;
                }
                gone("it has no pod on this node, and has not passed its checks since it was restored or its pod moved".into())
            }
            // Stock Consul would have dropped it, so we must not leave it to pass.
            (Verdict::Taken(why), _) if seen.restored_from.is_some() => gone(why),
            (Verdict::Taken(_) | Verdict::Refused(_), _) if seen.is_in_doubt(pods) => return,
            (Verdict::Taken(why) | Verdict::Refused(Refusal { why, .. }), _) => {
                return self.withhold(entry, why, false);
            }
            (Verdict::Ended(end), _) => end,
        };
        let is_gone = stage == PodStage::Gone;
        let (since, modified) =
            if is_gone { self.looks_dead(&entry.id, Some(found.modified)) } else { (self.now, None) };
        if lacks_mirror && !self.has_come(since + MIRROR_WITHIN) {
            return;
        }
        let is_certain = pods.is_complete() && !seen.is_in_doubt(pods);
        let ended = Ended {
            id: entry.id.clone(),
            why,
            stage,
            may_return: may_return && !(is_gone && self.has_come(since + NEXT_POD_WITHIN)),
            is_certain,
            is_ghost: is_gone && is_certain && self.has_come(since + GHOST_AFTER),
            may_hide: !is_gone || modified == Some(found.modified) && !entry.owner.is_none(),
        };
        self.next.view.ended.push(ended);
    }

    fn tend_checks(&mut self, found: &Found, Approved { replay, .. }: &Approved) {
        for id in replay.check_ids().filter(|_| !found.is_abridged) {
            let need = match found.hurried.get(id) {
                Some(since) if self.has_lasted(*since, HURRIED_FOR) => CheckNeed::OwnInterval,
                None if !found.checks.contains_key(id) => CheckNeed::PutBack,
                None if self.facts.heard.health.get(id) == Some(&Health::Critical) => CheckNeed::Hurry,
                _ => continue,
            };
            let Some(mut body) = replay.check_body(id) else { continue };
            if need == CheckNeed::OwnInterval || hurry(&mut body) || need == CheckNeed::PutBack {
                let (service, check) = (replay.text("ID").into(), Definition::new(id, &body).into());
                self.next.view.checks.push(CheckToRegister { service, check, need });
            }
        }
    }

    fn missing(&mut self, entry: &Entry) {
        let Facts { pods, allow, stored, .. } = *self.facts;
        let mut kept_for = WITHHELD_FOR;
        let worth_keeping = match (&entry.maintenance, maintained_by(&entry.id)) {
            (Some(reason), Some(service)) => {
                let lives = entry.owner.pods().any(|pod| pod.live(pods).is_ok());
                if lives || entry.owner.is_none() {
                    let maintenance = SavedMaintenance { service: service.into(), reason: reason.clone() };
                    self.next.view.maintenance.push(maintenance);
                }
                lives || entry.owner.is_none() && (service.is_empty() || stored.entries.contains_key(service))
            }
            _ => match judge(entry, pods, allow) {
                Verdict::Lives(_)
                    if self.facts.disk.found.len() + self.next.view.to_restore.len() >= MAX_OWN =>
                {
                    return self.withhold(entry, format!("this node has {MAX_OWN} {TOO_MANY}"), false);
                }
                Verdict::Lives(approved) => return self.restore(entry, &approved),
                Verdict::Ended(End { why, may_return, .. }) => {
                    kept_for = if may_return { NEXT_POD_WITHIN } else { kept_for };
                    (self.withhold(entry, why, true), false).1
                }
                Verdict::Taken(why) => (self.withhold(entry, why, true), false).1,
                Verdict::Refused(Refusal { why, worth_keeping, forbidden_name }) => {
                    self.withhold(entry, why, false);
                    let holds_the_brake =
                        forbidden_name.as_ref().is_some_and(|name| stored.served.contains(name));
                    self.next
                        .view
                        .dropped
                        .extend(forbidden_name.map(|name| Dropped { name, setting: Dropped::ALLOW }));
                    worth_keeping || holds_the_brake
                }
            },
        };
        if !worth_keeping && self.looks_dead(&entry.id, None).0 + kept_for <= self.now {
            self.next.to_save.entries.remove(&entry.id);
        }
    }

    fn restore(&mut self, entry: &Entry, Approved { replay, pod }: &Approved) {
        let (Facts { pods, allow, history, .. }, saved) = (*self.facts, &mut self.next.to_save.entries);
        if replay.parent().is_some_and(|parent| history.was_deregistered(parent)) {
            return drop(saved.remove(&entry.id));
        }
        // Nesting registers the parent again, so that must be allowed too.
        let parent = replay.parent().filter(|parent| {
            let verdict = saved.get(*parent).map(|parent| judge(parent, pods, allow));
            matches!(verdict, Some(Verdict::Lives(parent)) if parent.replay.takes_a_sidecar())
        });
        // Maintenance mode takes a second call, and until then nothing may be routed to it.
        let drained = [entry.id.as_str(), ""].iter().any(|id| saved.contains_key(&maintenance_check(id)));
        let is_as_it_was = pod.is_some_and(Pod::serves) && !drained && !replay.has_role();
        let last = |check: &str| entry.health.get(check).copied().filter(|_| is_as_it_was);
        let body = replay.hurried().body(|check| last(check).unwrap_or(Health::Critical));
        let wanted = Wanted {
            id: entry.id.clone(),
            name: replay.text("Name").into(),
            source: JournalView::SOURCE,
            pod: pod.map(|pod| pod.name.to_string()),
            service: None,
            address: replay.text("Address").into(),
            port: replay.port(),
            health: Health::Critical,
            awaited: true,
            vouched_for: false,
            has_role: replay.has_role(),
        };
        self.next.view.to_restore.push(ToRestore {
            wanted,
            definition: Definition::new(&entry.id, &body).within(parent).into(),
            checks: replay.check_ids().map(Into::into).collect(),
            is_proxy: !replay.text("Kind").is_empty(),
        });
        self.next.restored.insert(entry.id.clone());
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

pub fn limits() -> String {
    format!("the journal's limits ({} KiB for an entry, {} KiB in all)", MAX_ENTRY >> 10, MAX_JOURNAL >> 10)
}

fn faults(document: &Document, disk: &Contents, left_out: &[Entry]) -> Vec<Condition> {
    let unreadable = document.unreadable.iter().map(|(id, _)| id.as_deref().unwrap_or("(no ID)"));
    let left_out = some_of(left_out.iter().map(|entry| &entry.id));
    let hint_on_disk = "Have the application register it again, without what the message names. Until then a rollout may lose it.";
    [
        (
            "the journal has unreadable entries, which are left as they are",
            some_of(unreadable),
            Reason::JournalError.hint(),
        ),
        (
            &format!("not saved, being over {}", limits()),
            left_out,
            "Make those registrations smaller, or annotate their pods. The next rollout loses them.",
        ),
    ]
    .into_iter()
    .chain(disk.faults().map(|(what, items)| (what, some_of(items), hint_on_disk)))
    .filter(|(_, items, _)| !items.is_empty())
    .map(|(what, items, hint)| {
        Condition::new(Reason::JournalError, format!("{what}: {}", excerpt(&items, 700)))
            .about(what)
            .next(hint)
    })
    .collect()
}
