//! Puts journal, data directory and pods side by side: what to save, to restore and to report. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::format::{Document, Entry, MAX_ENTRY, MAX_JOURNAL};
use super::history::DataDirHistory;
use super::judge::{self, Approved};
use super::merge::{Merged, merge};
use crate::disk::Contents;
use crate::model::consul::{Definition, Fields, Health, maintained_by, maintenance_check};
use crate::model::kubernetes::Pods;
use crate::model::{Allow, Condition, GonePod, Reason, Wanted};
use crate::plan::{Ghost, JournalView, Kept, SavedMaintenance, ToRestore};
use crate::util::clock::{Moment, secs};
use crate::util::text::{excerpt, some_of};

/// Time for the pod list to catch up, and for the application to deregister by itself.
const GHOST_AFTER: Duration = secs(5);
/// How long an entry that cannot come back is reported before it is dropped.
const WITHHELD_FOR: Duration = secs(600);

pub struct Facts<'a> {
    pub stored: &'a Document,
    pub disk: &'a Contents,
    pub history: &'a DataDirHistory,
    pub health: &'a BTreeMap<String, Health>,
    pub pods: &'a Pods,
    pub allow: &'a Allow,
}

#[derive(Default)]
pub struct Review {
    pub to_save: Document,
    pub view: JournalView,
    pub conditions: Vec<Condition>,
    /// When a ghost's grace ends.
    pub next_look: Option<Moment>,
    /// Since when each entry has looked dead.
    dead_since: BTreeMap<String, Moment>,
    /// What we have had to bring back, as opposed to what was there.
    restored: BTreeSet<String>,
}

impl Review {
    pub fn next(&self, facts: &Facts, now: Moment) -> Self {
        let Merged { document, left_out } = merge(facts.stored, facts.disk, facts.history, facts.health);
        let mut next = Self { conditions: faults(&document, facts.disk, &left_out), ..Self::default() };
        next.restored =
            self.restored.iter().filter(|id| document.entries.contains_key(*id)).cloned().collect();
        let to_restore: Vec<_> =
            document.entries.values().filter(|e| !facts.disk.found.contains_key(&e.id)).cloned().collect();
        next.to_save = document;
        next.view.complete = facts.pods.is_complete();
        if next.view.complete {
            next.judge_missing(&to_restore, self, facts, now);
        }
        next.judge_present(self, facts, now);
        next
    }

    /// Starts or continues an entry's clock, and returns when it started.
    fn looks_dead(&mut self, id: &str, earlier: &Self, now: Moment) -> Moment {
        *self.dead_since.entry(id.into()).or_insert(earlier.dead_since.get(id).copied().unwrap_or(now))
    }

    fn judge_missing(&mut self, to_restore: &[Arc<Entry>], earlier: &Self, facts: &Facts, now: Moment) {
        let mut approved = BTreeMap::new();
        for entry in to_restore {
            let worth_keeping = match (&entry.maintenance, maintained_by(&entry.id)) {
                (Some(reason), Some(service)) => {
                    let pod = entry.pod.as_ref().map(|pod| judge::live_pod(pod, facts.pods).is_ok());
                    if pod != Some(false) {
                        self.view
                            .maintenance
                            .push(SavedMaintenance { service: service.into(), reason: reason.clone() });
                    }
                    pod.unwrap_or(service.is_empty() || facts.stored.entries.contains_key(service))
                }
                _ => match judge::may_restore(entry, facts.pods, facts.allow) {
                    Ok(verdict) => approved.insert(entry.id.as_str(), (entry.as_ref(), verdict)).is_none(),
                    Err(withheld) => {
                        self.view.withheld.push((entry.id.clone(), withheld.why));
                        withheld.worth_keeping
                    }
                },
            };
            if !worth_keeping && now >= self.looks_dead(&entry.id, earlier, now) + WITHHELD_FOR {
                self.to_save.entries.remove(&entry.id);
            }
        }
        for (id, (entry, verdict)) in &approved {
            let replay = &verdict.replay;
            if replay.parent().is_some_and(|parent| facts.history.was_deregistered(parent)) {
                self.to_save.entries.remove(*id);
                continue;
            }
            // Nesting registers the parent again, so that must be allowed too.
            let parent = replay.parent().filter(|parent| {
                let verdict =
                    self.to_save.entries.get(*parent).map(|e| judge::may_restore(e, facts.pods, facts.allow));
                verdict.is_some_and(|verdict| verdict.is_ok_and(|parent| parent.replay.takes_a_sidecar()))
            });
            let definition = Definition::new(id, &self.body(entry, verdict)).within(parent).into();
            let wanted = Wanted {
                id: entry.id.clone(),
                name: replay.text("Name").into(),
                source: JournalView::SOURCE,
                pod: verdict.pod.as_ref().map(ToString::to_string),
                address: replay.text("Address").into(),
                port: replay.port(),
                health: Health::Critical,
                awaited: true,
                vouched_for: false,
            };
            let checks = replay.check_ids().map(Into::into).collect();
            let is_proxy = !replay.text("Kind").is_empty();
            self.view.to_restore.push(ToRestore { wanted, definition, checks, is_proxy });
            self.restored.insert(entry.id.clone());
        }
    }

    fn body(&self, entry: &Entry, verdict: &Approved) -> Fields {
        // Maintenance mode takes a second call, and until then nothing may be routed to it.
        let drained = [entry.id.as_str(), ""]
            .iter()
            .any(|id| self.to_save.entries.contains_key(&maintenance_check(id)));
        let last = |check: &str| entry.health.get(check).copied().filter(|_| verdict.serves && !drained);
        verdict.replay.body(|check| last(check).unwrap_or(Health::Critical))
    }

    fn judge_present(&mut self, earlier: &Self, facts: &Facts, now: Moment) {
        for (id, found) in facts.disk.found.iter().filter(|(_, found)| found.service.is_some()) {
            let Some(seen) = facts.history.seen(id) else { continue };
            if let Some(why) =
                facts.pods.is_complete().then(|| judge::ghost_reason(found, seen, facts.pods)).flatten()
            {
                match self.looks_dead(id, earlier, now) + GHOST_AFTER {
                    due if due <= now => {
                        let gone = seen.pod.as_ref().filter(|pod| judge::live_pod(pod, facts.pods).is_err());
                        let pod = gone.map(|pod| GonePod::new(&pod.namespace, &pod.name, &pod.uid));
                        self.view.ghosts.push(Ghost { id: id.clone(), why, pod });
                    }
                    due => self.next_look = Some(self.next_look.map_or(due, |next| next.min(due))),
                }
            } else if facts.stored.entries.contains_key(id) {
                let pod = seen.pod.as_ref().map(ToString::to_string);
                self.view.kept.push(Kept { id: id.clone(), pod, restored: self.restored.contains(id) });
            }
        }
    }
}

fn faults(document: &Document, disk: &Contents, left_out: &[String]) -> Vec<Condition> {
    let unreadable = document.unreadable.iter().map(|(id, _)| id.as_deref().unwrap_or("(no ID)"));
    let limits = format!("{} KiB for an entry, {} KiB in all", MAX_ENTRY >> 10, MAX_JOURNAL >> 10);
    [
        ("the journal has unreadable entries, which are left as they are", some_of(unreadable)),
        (&format!("not saved, being over the journal's limits ({limits})"), some_of(left_out)),
        ("damaged files in the agent's data directory", some_of(&disk.damaged)),
        ("not saved, being in a Consul Enterprise namespace", some_of(&disk.namespaced)),
        ("saved without a field that this release does not know", some_of(&disk.unknown_fields)),
    ]
    .into_iter()
    .filter(|(_, items)| !items.is_empty())
    .map(|(what, items)| {
        Condition::new(Reason::JournalError, format!("{what}: {}", excerpt(&items, 700))).about(what)
    })
    .collect()
}
