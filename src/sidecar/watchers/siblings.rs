//! Watches the services of which this node has a terminating instance, for as long as that instance serves.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::debug;

use crate::consul::Consul;
use crate::plan::{SiblingLookups, Siblings};
use crate::util::clock::{Backoff, millis, secs, times};

/// A drain can end a hundred services at once, and the agent takes 200 connections from one address. Services
/// past this number are polled.
const MAX_BLOCKING: usize = 32;
const MAX_POLLING: usize = 4;
/// Short, because a read is never abandoned and so outlives its instance.
const WAIT: Duration = secs(5);
/// A large service changes often, each reply has all of it, and its siblings do not all fail at once.
const PAUSE_PER_SIBLING: Duration = millis(5);

pub struct SiblingWatch {
    consul: Rc<Consul>,
    lookups: watch::Sender<SiblingLookups>,
    /// Each service that has a task, with that task's last answer.
    answers: RefCell<BTreeMap<String, Siblings>>,
    blocking: Semaphore,
    polling: Semaphore,
    changed: Rc<Notify>,
}

impl SiblingWatch {
    pub fn new(consul: Rc<Consul>, changed: Rc<Notify>) -> Rc<Self> {
        let (lookups, answers) = Default::default();
        let (blocking, polling) = (Semaphore::new(MAX_BLOCKING), Semaphore::new(MAX_POLLING));
        Rc::new(Self { consul, lookups, answers, blocking, polling, changed })
    }

    pub fn view(&self) -> Siblings {
        self.answers.borrow().values().flatten().map(|(id, has_one)| (id.clone(), *has_one)).collect()
    }

    /// Replaces what is watched. `node` is the agent's name.
    pub fn ask(self: &Rc<Self>, node: &str, lookups: &SiblingLookups) {
        self.lookups.send_if_modified(|open| std::mem::replace(open, lookups.clone()) != *lookups);
        for service in lookups.keys() {
            self.answers.borrow_mut().entry(service.clone()).or_insert_with(|| {
                spawn_local(self.clone().follow(node.into(), service.clone()));
                Siblings::new()
            });
        }
    }

    async fn follow(self: Rc<Self>, node: String, service: String) {
        let (mut lookups, mut index) = (self.lookups.subscribe(), 0);
        let mut backoff = Backoff::new(millis(50), secs(1));
        while lookups.borrow().contains_key(&service) {
            let blocking = self.blocking.try_acquire().ok();
            let polling = if blocking.is_none() { self.polling.acquire().await.ok() } else { None };
            let after = if blocking.is_some() { index } else { 0 };
            let read = self.consul.await_siblings(&node, &service, after, WAIT).await;
            let has_blocked = blocking.is_some() && read.is_ok();
            drop((blocking, polling));

            let counts;
            (index, counts) = read.inspect_err(|error| debug!("{error}")).unwrap_or_default();
            self.publish(&service, counts.iter().map(|(id, count)| (id.clone(), *count > 0)).collect());
            let ids = lookups.borrow_and_update().get(&service).cloned().unwrap_or_default();
            let fewest = ids.iter().map(|id| counts.get(id).copied().unwrap_or(0)).min().unwrap_or(0);
            let pause =
                if has_blocked { times(PAUSE_PER_SIBLING, fewest.min(400)) } else { backoff.next_pause() };
            if !pause.is_zero() {
                let _ = timeout(pause, lookups.wait_for(|now| now.get(&service) != Some(&ids))).await;
            }
        }
        self.answers.borrow_mut().remove(&service);
    }

    fn publish(&self, service: &str, answer: Siblings) {
        if self.answers.borrow_mut().insert(service.into(), answer.clone()) != Some(answer) {
            self.changed.notify_one();
        }
    }
}
