//! Reads what mesh pods need beyond themselves. A pass takes the latest view, and never waits for it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::consul::Consul;
use crate::kubernetes::{self, Kubernetes, Selection};
use crate::model::Condition;
use crate::model::consul::FaultKind;
use crate::model::kubernetes::{Pod, Pods, Trouble};
use crate::plan::{Instance, MeshSettings, MeshView, Questions, injected};
use crate::util::clock::{self, Backoff, millis, secs};

/// For a question that stays open.
const ASK_AGAIN_AFTER: Duration = secs(30);

pub struct MeshWatch {
    api: Kubernetes,
    view: RefCell<MeshView>,
    questions: watch::Sender<Questions>,
    inquiry_trouble: RefCell<Option<Trouble>>,
    changed: Rc<Notify>,
}

impl MeshWatch {
    pub fn start(
        api: Kubernetes,
        consul: Rc<Consul>,
        settings: MeshSettings,
        pods: watch::Receiver<Pods>,
        changed: Rc<Notify>,
    ) -> Rc<Self> {
        let (view, questions, inquiry_trouble) = Default::default();
        let watch = Rc::new(Self { api, view, questions, inquiry_trouble, changed });
        spawn_local(watch.clone().follow_namespaces());
        spawn_local(watch.clone().follow_pods(settings, pods));
        spawn_local(watch.clone().inquire_after_suspects());
        spawn_local(watch.clone().read_gateway_mode(consul));
        watch
    }

    pub fn view(&self) -> MeshView {
        self.view.borrow().clone()
    }

    /// Replaces the open questions, and forgets the answers to the others.
    pub fn ask(&self, questions: &Questions) {
        let mut view = self.view.borrow_mut();
        view.dead.retain(|instance, _| questions.suspects.contains(instance));
        view.has_gateway_mode = view.has_gateway_mode.filter(|_| questions.gateway_mode);
        self.questions.send_if_modified(|open| std::mem::replace(open, questions.clone()) != *questions);
    }

    pub fn conditions(&self) -> Vec<Condition> {
        let (view, inquiry) = (self.view.borrow(), self.inquiry_trouble.borrow());
        let troubles = view.services.values().map(|services| &services.trouble);
        troubles.chain([&view.namespaces.trouble, &inquiry]).flatten().map(Trouble::condition).collect()
    }

    fn update(&self, change: impl FnOnce(&mut MeshView) -> bool) {
        if change(&mut self.view.borrow_mut()) {
            self.changed.notify_one();
        }
    }

    async fn follow_namespaces(self: Rc<Self>) -> Infallible {
        self.api
            .follow(&Selection::mesh_namespaces(), |change| self.update(|view| view.namespaces.apply(change)))
            .await
    }

    /// A pod is here before it has an address, so its Services are usually known by the time it needs them.
    async fn follow_pods(self: Rc<Self>, settings: MeshSettings, mut pods: watch::Receiver<Pods>) {
        let mut tasks = BTreeMap::new();
        loop {
            let needed: BTreeSet<_> = (pods.borrow_and_update().live())
                .filter(|pod| injected(pod, &settings).is_some())
                .map(|pod| pod.name.namespace.clone())
                .collect();
            self.view.borrow_mut().services.retain(|namespace, _| needed.contains(namespace));
            for (_, task) in tasks.extract_if(.., |namespace, _| !needed.contains(namespace)) {
                tokio::task::JoinHandle::abort(&task);
            }
            for namespace in needed {
                tasks
                    .entry(namespace)
                    .or_insert_with_key(|name| spawn_local(self.clone().follow_services(name.clone())));
            }
            if pods.changed().await.is_err() {
                return;
            }
        }
    }

    async fn follow_services(self: Rc<Self>, namespace: String) -> Infallible {
        let on =
            |change| self.update(|view| view.services.entry(namespace.clone()).or_default().apply(change));
        self.api.follow(&Selection::services_in(&namespace), on).await
    }

    /// A read that begins after an entry was seen cannot be older than that entry, as the watch can.
    async fn inquire_after_suspects(self: Rc<Self>) -> Infallible {
        let (mut questions, mut backoff) =
            (self.questions.subscribe(), Backoff::new(millis(250), ASK_AGAIN_AFTER));
        loop {
            let suspects = questions.borrow_and_update().suspects.clone();
            let trouble = self.inquire(suspects).await.err();
            let pause = if trouble.is_some() { backoff.next_pause() } else { ASK_AGAIN_AFTER };
            if trouble.is_none() {
                backoff.reset();
            }
            self.update(|_| self.inquiry_trouble.replace(trouble.clone()) != trouble);
            let _ = timeout(pause, questions.changed()).await;
        }
    }

    async fn inquire(&self, suspects: BTreeSet<Instance>) -> Result<(), Trouble> {
        for suspect in suspects {
            let known = self.view.borrow().dead.contains_key(&suspect);
            let is_elsewhere = |pod: Pod| pod.ip.as_ref() != Some(&suspect.ip);
            if !known && kubernetes::live_pod(&self.api, &suspect.pod).await?.is_none_or(is_elsewhere) {
                self.update(|view| view.dead.insert(suspect, clock::now()).is_none());
            }
        }
        Ok(())
    }

    async fn read_gateway_mode(self: Rc<Self>, consul: Rc<Consul>) -> Infallible {
        let mut questions = self.questions.subscribe();
        loop {
            let mut pause = ASK_AGAIN_AFTER;
            if questions.borrow_and_update().gateway_mode {
                match consul.mesh_gateway_mode().await {
                    Err(fault) if fault.kind == FaultKind::Unreachable => pause = secs(1),
                    // As in the controller, only a clear answer stands in a pod's way.
                    mode => {
                        let usable =
                            Some(mode.map_or(true, |mode| matches!(mode.as_str(), "local" | "remote")));
                        self.update(|view| std::mem::replace(&mut view.has_gateway_mode, usable) != usable);
                    }
                }
            }
            let _ = timeout(pause, questions.changed()).await;
        }
    }
}
