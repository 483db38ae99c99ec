//! The tasks that write nothing to Consul, and only wake the reconciler.

mod agent;
mod catalog;
mod members;
mod mesh;
mod node;
pub mod own_pod;
pub mod services;
mod siblings;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tokio::time::sleep;

use self::agent::AgentLiveness;
use self::catalog::CatalogWatch;
use self::members::MemberFacts;
use self::mesh::MeshWatch;
use self::node::NodeView;
use self::own_pod::OwnPodView;
use self::services::ServiceWatch;
use self::siblings::SiblingWatch;
use super::config::Config;
use super::credentials::Credentials;
use super::report::faults::Faults;
use super::report::freshness::Freshness;
use super::report::node::NodeWriter;
use super::report::readiness_gates::GateWriter;
use crate::consul::{Consul, Feed};
use crate::journal::Journal;
use crate::kubernetes::{self, Kubernetes, MemoryBudget};
use crate::model::consul::Registrations;
use crate::model::kubernetes::{KubeError, Pod, Pods};
use crate::model::{Condition, Feature};
use crate::plan::{GateConditions, Planner, injected};
use crate::util::clock;

pub struct Watchers {
    pub api: Kubernetes,
    pub pods: watch::Receiver<Pods>,
    pub journal: Option<Rc<Journal>>,
    pub mesh: Option<Rc<MeshWatch>>,
    pub services: Rc<ServiceWatch>,
    pub siblings: Rc<SiblingWatch>,
    pub members: MemberFacts,
    pub liveness: watch::Receiver<AgentLiveness>,
    sources_changed: Rc<Notify>,
    /// What is wrong with our token or the trusted roots. It also changes when those do.
    credentials: watch::Receiver<Vec<Condition>>,
    node: watch::Receiver<NodeView>,
    pub own_pod: watch::Receiver<OwnPodView>,
    /// Registrations need the Node's address or labels, so a failure to read it matters.
    registers_node_facts: bool,
    catalog_changed: Rc<Notify>,
    node_changed: Rc<Notify>,
    /// A read of the catalog is waiting for its turn.
    pub is_behind: Rc<Cell<bool>>,
    /// A pod's readiness gate waits for the next change in the catalog.
    pub is_urgent: watch::Sender<bool>,
    watched_node: watch::Sender<Option<String>>,
    pub node_writer: Rc<NodeWriter>,
    pub gates: watch::Sender<GateConditions>,
    pub write_faults: Faults,
}

impl Watchers {
    pub fn start(
        config: &Config,
        consul: &Rc<Consul>,
        api: &Kubernetes,
        credentials: &Credentials,
        freshness: Rc<Freshness>,
    ) -> Self {
        let ((pods_out, pods), room) = (watch::channel(Default::default()), MemoryBudget::default());
        let of_pods = freshness.clone();
        spawn_local(kubernetes::watch_pods(
            api.clone(),
            config.node_name.clone(),
            config.own_pod(),
            room.clone(),
            pods_out,
            move |pods| of_pods.pods.note(pods.list.watching),
        ));

        let [ping_now, catalog_changed, node_changed, changed]: [Rc<Notify>; 4] = Default::default();
        let (liveness_out, liveness) = watch::channel(Default::default());
        spawn_local(agent::ping_agent(consul.clone(), ping_now.clone(), liveness_out));

        let (watched_node, node) = watch::channel(None);
        let (is_behind, is_urgent) = (Rc::<Cell<bool>>::default(), watch::Sender::new(false));
        let watch = CatalogWatch {
            consul: consul.clone(),
            node,
            changed: catalog_changed.clone(),
            node_changed: node_changed.clone(),
            is_behind: is_behind.clone(),
            is_urgent: is_urgent.subscribe(),
            freshness,
            ping_now,
        };
        spawn_local(watch.clone().run(Feed::Services));
        spawn_local(watch.run(Feed::Checks));

        let new_journal =
            |settings| Rc::new(Journal::new(api.clone(), settings, pods.clone(), changed.clone()));
        let journal = config.journal().map(new_journal);
        let mesh =
            config.features.mesh.then(|| MeshWatch::start(api.clone(), consul.clone(), changed.clone()));
        let (of_mesh, of_services) = (mesh.is_some().then(|| config.mesh.clone()), config.services());
        let needs_services = move |pod: &Pod| {
            of_mesh.as_ref().is_some_and(|settings| injected(pod, settings).is_some())
                || of_services.as_ref().is_some_and(|settings| settings.covers(&pod.name.namespace))
        };
        let services = ServiceWatch::start(api.clone(), pods.clone(), needs_services, room, changed.clone());

        let (node_out, node) = watch::channel(NodeView::default());
        let registers_node_facts = config.features.registers_node_facts();
        if registers_node_facts || config.bridges() || config.features.asks_for_handover() {
            spawn_local(node::read_node(
                api.clone(),
                config.node_name.clone(),
                !registers_node_facts,
                node_out,
            ));
        }
        let (own_pod_out, own_pod) = watch::channel(OwnPodView::default());
        if let Some(name) = config.own_pod().filter(|_| journal.is_some()) {
            let tries_daemon_set = config.features.has(Feature::ReadingTheDaemonSet);
            spawn_local(own_pod::read_own_pod(api.clone(), name, tries_daemon_set, own_pod_out));
        }
        let (write_faults, (gates, wanted)) =
            (Faults::new(changed.clone()), watch::channel(Default::default()));
        if config.features.readiness_gate {
            spawn_local(
                GateWriter { api: api.clone(), pods: pods.clone(), wanted, faults: write_faults.clone() }
                    .run(),
            );
        }
        let node_writer =
            Rc::new(NodeWriter::new(api.clone(), config.node_name.clone(), write_faults.clone()));
        let (api, credentials, sources_changed) = (api.clone(), credentials.conditions(), changed);
        Self {
            api,
            pods,
            journal,
            mesh,
            siblings: SiblingWatch::new(consul.clone(), sources_changed.clone()),
            members: MemberFacts::new(consul.clone()),
            liveness,
            sources_changed,
            credentials,
            services,
            node,
            own_pod,
            registers_node_facts,
            catalog_changed,
            node_changed,
            is_behind,
            is_urgent,
            watched_node,
            node_writer,
            gates,
            write_faults,
        }
    }

    /// Until `pause` is over, or anything changes that a pass should see.
    pub async fn wait(&mut self, pause: Duration, planner: &mut Planner) {
        tokio::select! {
            () = sleep(pause) => {}
            Ok(()) = self.pods.changed() => {}
            () = self.sources_changed.notified() => {}
            Ok(()) = self.liveness.changed() => {}
            Ok(()) = self.node.changed() => {}
            Ok(()) = self.credentials.changed() => planner.node_changed(),
            () = self.node_changed.notified() => planner.node_changed(),
            () = self.catalog_changed.notified() => planner.catalog_changed(clock::now()),
        }
    }

    /// Gives the planner all that the watchers have seen. Call it after `on_agent` has been read.
    pub fn update_sources(
        &mut self,
        planner: &mut Planner,
        consul: &Consul,
        on_agent: Option<&Registrations>,
    ) {
        self.pods.mark_unchanged();
        let (NodeView { node, error }, observed) =
            (self.node.borrow_and_update().clone(), planner.observed());
        observed.journal = None; // so that there are never three in memory
        observed.journal =
            self.journal.as_ref().map(|journal| journal.view(on_agent, consul.token_fingerprint()));
        observed.services = self.services.view();
        observed.siblings = self.siblings.view();
        observed.node = node;
        observed.node_is_forbidden =
            self.registers_node_facts && error.is_some_and(|error| error.is_forbidden());
        if let (Some(source), Some(watch)) = (&mut planner.services.sources.mesh, &self.mesh) {
            source.view = watch.view();
        }
    }

    /// `None` stops the watch.
    pub fn watch_catalog(&self, node: Option<String>) {
        publish(&self.watched_node, node);
    }

    pub fn conditions(&self, agent_answers: bool) -> Vec<Condition> {
        let mut conditions = self.credentials.borrow().clone();
        conditions.extend(self.liveness.borrow().down.clone());
        conditions.extend(self.journal.iter().flat_map(|journal| journal.conditions(agent_answers)));
        conditions.extend(self.mesh.iter().flat_map(|watch| watch.conditions()));
        conditions.extend(self.services.conditions());
        conditions.extend(self.node.borrow().error.iter().map(KubeError::condition));
        conditions.extend(self.own_pod.borrow().error.iter().map(KubeError::condition));
        conditions
    }
}

/// Wakes the receivers only if the value is another.
pub fn publish<T: PartialEq>(to: &watch::Sender<T>, value: T) {
    to.send_if_modified(|last| std::mem::replace(last, value) != *last);
}
