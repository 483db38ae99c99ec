//! Which Event to write, and when: one object for each kind of news, and a limit on how often. No I/O.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::model::{Condition, Reason, Step, Subject};
use crate::util::clock::{Budget, Moment, secs};
use crate::util::text::excerpt;

/// One Event is written at most this often.
const SOONEST_REPEAT: Duration = secs(60);
/// The API server forgets an Event after an hour, and a lasting condition must stay in sight.
const REFRESH_EVERY: Duration = secs(1800);
const FORGOTTEN_AFTER: Duration = secs(3600);
/// All Events together: so many at once, and then one in each interval.
const BURST: u32 = 25;
const INTERVAL: Duration = secs(30);
const MAX_PODS: usize = 250;
const MAX_MESSAGE: usize = 700;

/// How long a condition must last to be news. Every pod starts and leaves, and its agent is down at first.
fn patience(reason: Reason) -> Duration {
    match reason {
        Reason::Starting | Reason::Leaving => secs(30),
        Reason::AgentDown => secs(10),
        _ => secs(3),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum About {
    OwnPod,
    /// As `NAMESPACE/NAME`.
    Pod(String),
    Service(String),
}

/// In the order in which Events are written when the limit holds them back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub about: About,
    pub reason: Reason,
    /// The action, if this is a repair of that reason and not the condition itself.
    pub repair: Option<&'static str>,
}

pub struct Notice {
    pub key: Key,
    /// Of the Event that this repeats.
    pub name: Option<String>,
    pub message: String,
    pub count: u32,
    news: u32,
}

#[derive(Default)]
struct Series {
    name: Option<String>,
    message: String,
    count: u32,
    written_at: Option<Moment>,
    /// How often it has happened since the last write, and from when that may be told.
    news: u32,
    news_from: Moment,
    /// The condition holds.
    lasts: bool,
}

impl Series {
    fn due(&self) -> Option<Moment> {
        match (self.news, self.written_at) {
            (0, written_at) => Some(written_at.filter(|_| self.lasts)? + REFRESH_EVERY),
            (_, written_at) => Some(self.news_from).max(written_at.map(|at| at + SOONEST_REPEAT)),
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    series: BTreeMap<Key, Series>,
    budget: Budget,
    pub changed: Rc<Notify>,
}

impl Outbox {
    /// Takes all that hold now.
    pub fn note_conditions(&mut self, conditions: &[Condition], now: Moment) {
        let mut current: BTreeMap<_, (&Condition, usize)> = BTreeMap::new();
        for condition in conditions {
            let object = match &condition.subject {
                Subject::Pod { name, .. } => Some(About::Pod(name.clone())),
                Subject::KubernetesService(name) => Some(About::Service(name.clone())),
                Subject::Node | Subject::Other(_) => None,
            };
            for about in object.into_iter().chain([About::OwnPod]) {
                let key = Key { about, reason: condition.reason, repair: None };
                current.entry(key).and_modify(|(_, more)| *more += 1).or_insert((condition, 0));
            }
        }
        self.series.retain(|key, series| {
            if series.lasts && !current.contains_key(key) {
                series.lasts = false;
                series.news = series.news.saturating_sub((now < series.news_from).into());
            }
            // A pod's name may come back on another pod, which needs an Event of its own.
            let remembered =
                series.news > 0 || series.written_at.is_some_and(|at| now < at + FORGOTTEN_AFTER);
            series.lasts || key.about == About::OwnPod && remembered
        });
        for (key, (first, more)) in current.into_iter().take(Reason::ALL.len() + MAX_PODS) {
            let more = if more > 0 { format!(" (and {more} more)") } else { String::new() };
            let message = format!("{}{more}. Next: {}", excerpt(&first.message, MAX_MESSAGE), first.hint());
            let series = self.series.entry(key).or_default();
            if !series.lasts || series.news == 0 && series.message != message {
                series.news = series.news.saturating_add(1);
                series.news_from = now + patience(first.reason);
                self.changed.notify_one();
            }
            (series.lasts, series.message) = (true, message);
        }
    }

    /// Takes a step that has succeeded. Routine work is no news.
    pub fn note_step(&mut self, step: &Step) {
        let Some(reason) = step.reason else { return };
        let action = step.action.name();
        let series =
            self.series.entry(Key { about: About::OwnPod, reason, repair: Some(action) }).or_default();
        let what = format!("{}: {action} {}", reason.name(), step.action.target());
        series.message = excerpt(&format!("{}: {}", what.trim_end(), step.evidence), MAX_MESSAGE);
        series.news = series.news.saturating_add(1);
        self.changed.notify_one();
    }

    /// What to write now, or else when to ask again.
    pub fn next(&self, now: Moment) -> Result<Notice, Option<Moment>> {
        let allowed_at = self.budget.allowed_at();
        let due = |series: &Series| Some(series.due()?.max(allowed_at));
        let Some((key, series)) =
            self.series.iter().find(|(_, series)| due(series).is_some_and(|at| at <= now))
        else {
            return Err(self.series.values().filter_map(due).min());
        };
        let Series { name, message, count, news, .. } = series;
        let count = count.saturating_add(*news.max(&1));
        // A limit or an outage may have held it back until now.
        let over = if series.lasts || key.repair.is_some() { "" } else { "Now over: " };
        Ok(Notice {
            key: key.clone(),
            name: name.clone(),
            message: format!("{over}{message}"),
            count,
            news: *news,
        })
    }

    /// The notice has been written under `name`, or given up.
    pub fn settle(&mut self, notice: &Notice, name: Option<String>, now: Moment) {
        self.budget.spend(INTERVAL, BURST, now);
        if let Some(series) = self.series.get_mut(&notice.key) {
            series.news = series.news.saturating_sub(notice.news);
            (series.count, series.written_at) = (notice.count, Some(now));
            series.name = name.or(series.name.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Action;

    /// What is written, and in which second, while `happen` is called every second.
    fn written(seconds: u64, happen: impl Fn(&mut Outbox, u64)) -> Vec<(u64, Notice)> {
        let (mut outbox, mut written) = (Outbox::default(), Vec::new());
        for second in 0..seconds {
            happen(&mut outbox, second);
            while let Ok(notice) = outbox.next(secs(second)) {
                outbox.settle(&notice, Some("event".into()), secs(second));
                written.push((second, notice));
            }
        }
        written
    }

    fn no_leader_while(seconds: u64, holds: impl Fn(u64) -> bool) -> Vec<(u64, u32, bool)> {
        let happen = |outbox: &mut Outbox, second| {
            let condition = holds(second).then(|| Condition::new(Reason::NoLeader, "none"));
            outbox.note_conditions(condition.as_slice(), secs(second));
        };
        written(seconds, happen)
            .iter()
            .map(|(at, notice)| (*at, notice.count, notice.name.is_some()))
            .collect()
    }

    #[test]
    fn a_condition_is_one_event_for_as_long_as_it_lasts() {
        assert_eq!(no_leader_while(9000, |second| second < 2), []);
        assert_eq!(
            no_leader_while(9000, |second| second < 4000),
            [(3, 1, false), (1803, 2, true), (3603, 3, true)]
        );
    }

    #[test]
    fn flapping_is_counted_and_written_once_a_minute() {
        assert_eq!(
            no_leader_while(130, |second| second % 10 < 5),
            [(3, 1, false), (63, 7, true), (123, 13, true)]
        );
    }

    #[test]
    fn news_that_was_held_back_says_that_it_is_over() {
        let mut outbox = Outbox::default();
        outbox.note_conditions(&[Condition::new(Reason::KubernetesUnreachable, "refused")], secs(0));
        outbox.note_conditions(&[], secs(100));
        assert!(outbox.next(secs(101)).unwrap().message.starts_with("Now over: refused."));
    }

    #[test]
    fn a_hundred_repairs_are_one_event_and_routine_work_is_none() {
        let written = written(200, |outbox, second| {
            let action = Action::CopyToCatalog { id: "web".into(), checks_only: false, vouched_for: true };
            outbox.note_step(&Step::new(action.clone(), "routine"));
            for _ in (0..100).filter(|_| second == 0) {
                outbox.note_step(&Step::repair(action.clone(), Reason::CatalogDrift, "it was lost"));
            }
        });
        let written: Vec<_> = written.iter().map(|(_, notice)| (&*notice.message, notice.count)).collect();
        assert_eq!(written, [("CatalogDrift: copy-to-catalog web: it was lost", 100)]);
    }

    #[test]
    fn many_bad_pods_are_rationed_and_do_not_hold_back_a_fault_of_the_node() {
        let written = written(100, |outbox, second| {
            let bad = |n| {
                Condition::new(Reason::InvalidPod, "bad")
                    .about(Subject::Pod { name: format!("shop/web-{n}"), aspect: "web".into() })
            };
            let error = (second >= 10).then(|| Condition::new(Reason::NameReserved, "taken"));
            outbox.note_conditions(&(0..100).map(bad).chain(error).collect::<Vec<_>>(), secs(second));
        });
        assert_eq!(written.len(), 25 + 3);
        assert_eq!(written[0].1.message, "bad (and 99 more). Next: Correct the pod's annotations.");
        assert_eq!(written[1].1.key.about, About::Pod("shop/web-0".into()));
        assert_eq!((written[25].0, written[25].1.key.reason), (33, Reason::NameReserved));
    }
}
