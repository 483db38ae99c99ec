//! Why a write to the Node or to a pod fails. These conditions never keep the client pod from turning Ready.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Notify;

use crate::model::Condition;
use crate::model::kubernetes::KubeError;
use crate::util::clock::Backoff;

#[derive(Clone)]
pub struct Faults {
    by_task: Rc<RefCell<BTreeMap<&'static str, Condition>>>,
    /// Wakes the reconciler, which reports them.
    changed: Rc<Notify>,
}

impl Faults {
    pub fn new(changed: Rc<Notify>) -> Self {
        Self { by_task: Rc::default(), changed }
    }

    /// Takes the outcome of a task's turn, and returns whether that has worked. A first failure is not reported,
    /// since it may only have lost a race with another writer.
    pub fn note(&self, task: &'static str, error: Option<KubeError>, retries: &mut Backoff) -> bool {
        let condition = error.as_ref().filter(|_| retries.is_retrying()).map(KubeError::condition);
        let mut all = self.by_task.borrow_mut();
        if all.remove(task) != condition {
            self.changed.notify_one();
        }
        all.extend(condition.map(|condition| (task, condition)));
        if error.is_none() {
            retries.reset();
        }
        error.is_none()
    }

    pub fn conditions(&self) -> Vec<Condition> {
        self.by_task.borrow().values().cloned().collect()
    }
}
