//! Follows the Kubernetes Services of each namespace in which this node has a pod that needs them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, spawn_local};

use crate::kubernetes::{Kubernetes, MemoryBudget, Selection};
use crate::model::kubernetes::{Change, Pod, Pods, Service, Services, Watched};
use crate::model::{Condition, Reason};

pub struct ServiceWatch {
    api: Kubernetes,
    view: RefCell<Services>,
    room: MemoryBudget,
    changed: Rc<Notify>,
}

impl ServiceWatch {
    pub fn start(
        api: Kubernetes,
        pods: watch::Receiver<Pods>,
        needs_services: impl Fn(&Pod) -> bool + 'static,
        room: MemoryBudget,
        changed: Rc<Notify>,
    ) -> Rc<Self> {
        let watch = Rc::new(Self { api, view: RefCell::default(), room, changed });
        spawn_local(watch.clone().follow_pods(pods, needs_services));
        watch
    }

    pub fn view(&self) -> Services {
        self.view.borrow().clone()
    }

    pub fn uid(&self, namespace: &str, name: &str) -> Option<String> {
        self.view.borrow().get(namespace)?.by_key.as_ref()?.get(name)?.uid.as_deref().map(Into::into)
    }

    pub fn conditions(&self) -> Vec<Condition> {
        let describe = |(namespace, services): (&String, &Watched<_>)| match services.error.as_ref()? {
            error if error.is_about_room() => {
                let message = format!("the Services of {namespace} are not followed: {}", error.detail);
                Some(Condition::new(Reason::LimitExceeded, message).about(namespace))
            }
            error => Some(error.condition()),
        };
        self.view.borrow().iter().filter_map(describe).collect()
    }

    /// A pod is here before it has an address, so its Services are usually known by the time it needs them.
    async fn follow_pods(
        self: Rc<Self>,
        mut pods: watch::Receiver<Pods>,
        needs_services: impl Fn(&Pod) -> bool,
    ) {
        let mut tasks = BTreeMap::new();
        loop {
            let mut needed = BTreeSet::new();
            for pod in pods.borrow_and_update().live() {
                if !needed.contains(&pod.name.namespace) && needs_services(pod) {
                    needed.insert(pod.name.namespace.clone());
                }
            }
            self.view.borrow_mut().retain(|namespace, _| needed.contains(namespace));
            for (_, task) in tasks.extract_if(.., |namespace, _| !needed.contains(namespace)) {
                JoinHandle::abort(&task);
            }
            for namespace in needed {
                tasks
                    .entry(namespace)
                    .or_insert_with_key(|name| spawn_local(self.clone().follow(name.clone())));
            }
            if pods.changed().await.is_err() {
                return;
            }
        }
    }

    async fn follow(self: Rc<Self>, namespace: String) -> Infallible {
        let share = self.room.share();
        let admit = |service: Arc<Service>| {
            let known = self.view.borrow().get(&namespace).and_then(|all| all.equal_to(&service));
            known.or_else(|| share.take(service.bytes()).then_some(service))
        };
        let on = |change| {
            let mut view = self.view.borrow_mut();
            let services = view.entry(namespace.clone()).or_default();
            // A throttled list still has the pages that it has read.
            let is_paused = matches!(&change, Change::Failed(error) if error.is_throttled());
            if services.apply(change) {
                if !is_paused {
                    share.hold(services.values().map(|service| service.bytes()).sum());
                }
                self.changed.notify_one();
            }
        };
        self.api.follow(&Selection::services_in(&namespace), &admit, on).await
    }
}
