//! The journal's part of a review: what to save, what to carry into the agent's files, and what it would lose. Pure.

use std::sync::Arc;
use std::time::Duration;

use super::format::{Document, Entry, limits};
use super::history::{SeenService, settle_entry};
use super::judge::{End, Verdict, judge};
use super::merge::{Facts, Merged, merge};
use super::owner::pods_of;
use super::replay::{Refusal, approve, loose_check};
use super::review::{NEXT_POD_WITHIN, Reviewing, wanted};
use crate::model::consul::text;
use crate::model::kubernetes::Pod;
use crate::model::{Condition, Reason};
use crate::plan::{Dropped, Setting, Withheld, WithheldCause};
use crate::util::clock::secs;
use crate::util::text::{excerpt, some_of};

/// How long an entry that cannot come back is reported before it is dropped.
const WITHHELD_FOR: Duration = secs(600);
/// No more are carried, so that the agent's services stay within what we read.
const MAX_OWN: usize = 2000;
/// How many are reported. The dead get half of that at most.
const MAX_WITHHELD: usize = 1000;

impl Reviewing<'_> {
    pub fn journal(&mut self) {
        let Facts { disk, pods, time, .. } = *self.facts;
        let Merged { document, left_out } = merge(self.facts);
        self.next.conditions.extend(faults(&document, self.facts, &left_out));
        let mut expired = Vec::new();
        for entry in document
            .entries
            .values()
            .filter(|entry| pods.is_complete() && !disk.found.contains_key(&entry.id))
        {
            let entry = settle_entry(entry, pods, time).map_or_else(|| entry.clone(), Arc::new);
            match if entry.service.is_some() {
                self.missing_service(&entry)
            } else {
                self.missing_check(&entry)
            } {
                Some(kept_for) => {
                    let since = self.looks_dead(&entry.id, None).0;
                    if self.has_come(since + kept_for) {
                        expired.push(entry.id.clone());
                    } else if kept_for > WITHHELD_FOR {
                        self.next.awaited.insert(entry.id.clone());
                    }
                }
                None => drop(self.next.awaited.insert(entry.id.clone())),
            }
        }
        self.next.to_save = document;
        expired.iter().for_each(|id| drop(self.next.to_save.entries.remove(id)));
    }

    pub fn withhold(&mut self, entry: &Entry, why: String, cause: WithheldCause) {
        let (withheld, is_dead) = (&mut self.next.view.withheld, cause == WithheldCause::PodEnded);
        if withheld.len() < if is_dead { MAX_WITHHELD / 2 } else { MAX_WITHHELD } {
            withheld.push(Withheld { id: entry.id.clone(), why, cause });
        }
    }

    /// Whether a service that lives will reach the next pod. Otherwise it is reported, once its owner is certain.
    pub fn will_be_carried(&mut self, entry: &Entry, pod: Option<&Pod>, seen: &SeenService) -> bool {
        let refusal = self.facts.is_saving.then(|| approve(entry, pod, self.facts.allow).err()).flatten();
        let Some(Refusal { why, cause, .. }) = refusal else { return true };
        if !seen.is_in_doubt(self.facts.pods) {
            self.withhold(entry, why, cause);
        }
        false
    }

    /// Returns how long the entry is kept, if nothing shows that its service lives.
    fn missing_service(&mut self, entry: &Arc<Entry>) -> Option<Duration> {
        let Facts { pods, allow, stored, disk, history, .. } = *self.facts;
        if entry.parent().is_some_and(|parent| history.was_deregistered(parent)) {
            return Some(Duration::ZERO);
        }
        let (why, kept_for) = match judge(entry, pods) {
            Verdict::Ended(End { why, may_return: true, .. }) => (why, NEXT_POD_WITHIN),
            Verdict::Ended(End { why, .. }) | Verdict::Taken(why) => (why, WITHHELD_FOR),
            Verdict::Lives(pod) => {
                let Refusal { why, forbidden_name, cause } = match approve(entry, pod, allow) {
                    Ok(_) if disk.found.len() + self.next.to_carry.len() >= MAX_OWN => Refusal::new(
                        format!("this node has {MAX_OWN} self-registered services"),
                        WithheldCause::TooMany,
                    ),
                    // It would be left without that check.
                    Ok(replay)
                        if replay.checks.iter().any(|check| self.is_anothers(text(check, "CheckID"))) =>
                    {
                        Refusal::new("the ID of one of its checks is in use", WithheldCause::Definition)
                    }
                    Ok(_) => {
                        self.next.view.to_restore.push(wanted(entry, pod));
                        self.next.to_carry.push(entry.clone());
                        return None;
                    }
                    Err(refusal) => refusal,
                };
                self.withhold(entry, why, cause);
                let holds_the_brake =
                    forbidden_name.as_ref().is_some_and(|name| stored.served.contains(name));
                self.next
                    .view
                    .dropped
                    .extend(forbidden_name.map(|name| Dropped { name, setting: Setting::Allow }));
                // While its pod runs, a change of settings or of release may yet bring it back.
                return (pod.is_none() && !holds_the_brake).then_some(WITHHELD_FOR);
            }
        };
        self.withhold(entry, why, WithheldCause::PodEnded);
        Some(kept_for)
    }

    fn is_anothers(&self, check: &str) -> bool {
        self.facts.disk.found.values().any(|found| found.checks.contains_key(check))
    }

    /// The same for a maintenance mode or another loose check.
    fn missing_check(&mut self, entry: &Arc<Entry>) -> Option<Duration> {
        let lives = pods_of(&entry.owner).any(|pod| pod.live(self.facts.pods).is_ok());
        match loose_check(entry) {
            Ok((service, _)) if lives || entry.owner.is_none() => {
                let is_needed =
                    lives || service.is_empty() || self.facts.stored.entries.contains_key(&service);
                self.next.view.checks_to_restore.push((entry.id.clone(), service));
                self.next.to_carry.push(entry.clone());
                (!is_needed).then_some(WITHHELD_FOR)
            }
            Ok(_) => Some(WITHHELD_FOR),
            Err(why) => {
                self.withhold(entry, why, WithheldCause::Definition);
                Some(WITHHELD_FOR)
            }
        }
    }
}

fn faults(document: &Document, facts: &Facts, left_out: &[String]) -> Vec<Condition> {
    let unreadable = document.unreadable.iter().map(|(id, _)| id.as_deref().unwrap_or("(no ID)"));
    let too_large = format!("not saved, being over {}", limits());
    let again = "Have the application register it again, without what the message names. Until then a rollout may lose it.";
    let smaller = "Make those registrations smaller, or annotate their pods. The next rollout loses them.";
    let on_disk = facts.disk.faults().into_iter().take(if facts.is_saving { usize::MAX } else { 1 });
    let faults = [
        (
            "the journal has unreadable entries, which are left as they are",
            some_of(unreadable),
            Reason::JournalError.hint(),
        ),
        (&*too_large, some_of(left_out), smaller),
    ];
    let faults = faults.into_iter().chain(on_disk.map(|(what, items)| (what, some_of(items), again)));
    let condition = |(what, items, hint): (&str, String, _)| {
        Condition::new(Reason::JournalError, format!("{what}: {}", excerpt(&items, 700)))
            .about(what)
            .next(hint)
    };
    faults.filter(|(_, items, _)| !items.is_empty()).map(condition).collect()
}
