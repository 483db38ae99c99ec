//! The tasks that write nothing to Consul, and only wake the reconciler.

mod agent;
mod catalog;
mod mesh;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tokio::time::sleep;

use self::agent::AgentLiveness;
use self::catalog::CatalogWatch;
use self::mesh::MeshWatch;
use super::config::Config;
use super::credentials::Credentials;
use crate::consul::{Consul, Feed};
use crate::journal::Journal;
use crate::kubernetes::{self, Kubernetes, SecretName};
use crate::model::Condition;
use crate::model::consul::Registrations;
use crate::model::kubernetes::{KubeError, Pods};
use crate::plan::Planner;
use crate::util::clock::{Backoff, secs};

pub struct Watchers {
    pub api: Kubernetes,
    pub pods: watch::Receiver<Pods>,
    pub journal: Option<Rc<Journal>>,
    pub mesh: Option<Rc<MeshWatch>>,
    pub liveness: watch::Receiver<AgentLiveness>,
    sources_changed: Rc<Notify>,
    /// What is wrong with our token or the trusted roots. It also changes when those do.
    credentials: watch::Receiver<Vec<Condition>>,
    /// What keeps a bridge from reading the Node.
    node_error: watch::Receiver<Option<KubeError>>,
    catalog_changed: Rc<Notify>,
    watched_node: watch::Sender<Option<String>>,
}

impl Watchers {
    pub fn start(config: &Config, consul: &Rc<Consul>, api: &Kubernetes, credentials: &Credentials) -> Self {
        let (pods_out, pods) = watch::channel(Default::default());
        spawn_local(kubernetes::watch_pods(
            api.clone(),
            config.node_name.clone(),
            config.own_pod(),
            pods_out,
        ));

        let [ping_now, catalog_changed, changed]: [Rc<Notify>; 3] = Default::default();
        let (liveness_out, liveness) = watch::channel(Default::default());
        spawn_local(agent::ping_agent(consul.clone(), ping_now.clone(), liveness_out));

        let (watched_node, node) = watch::channel(None);
        let watch = CatalogWatch { consul: consul.clone(), node, changed: catalog_changed.clone(), ping_now };
        spawn_local(watch.clone().run(Feed::Services));
        spawn_local(watch.run(Feed::Checks));

        let new_journal = |(namespace, data_dir): (String, &PathBuf)| {
            let (secret, allow) =
                (SecretName { namespace, name: config.node_name.clone() }, config.policy().allow);
            Rc::new(Journal::new(api.clone(), secret, data_dir, allow, pods.clone(), changed.clone()))
        };
        let journal =
            config.features.journal_namespace.clone().zip(config.data_dir.as_ref()).map(new_journal);
        let start_mesh = || {
            MeshWatch::start(api.clone(), consul.clone(), config.mesh.clone(), pods.clone(), changed.clone())
        };
        let mesh = config.features.mesh.then(start_mesh);

        let (node_error_out, node_error) = watch::channel(None);
        if config.features.bridges() {
            spawn_local(try_reading_node(api.clone(), config.node_name.clone(), node_error_out));
        }
        let (api, credentials, sources_changed) = (api.clone(), credentials.conditions(), changed);
        Self {
            api,
            pods,
            journal,
            mesh,
            liveness,
            sources_changed,
            credentials,
            node_error,
            catalog_changed,
            watched_node,
        }
    }

    /// Until `pause` is over, or anything changes that a pass should see.
    pub async fn wait(&mut self, pause: Duration, planner: &mut Planner) {
        tokio::select! {
            () = sleep(pause) => {}
            Ok(()) = self.pods.changed() => {}
            () = self.sources_changed.notified() => {}
            Ok(()) = self.liveness.changed() => {}
            Ok(()) = self.node_error.changed() => {}
            Ok(()) = self.credentials.changed() => planner.catalog_changed(),
            () = self.catalog_changed.notified() => planner.catalog_changed(),
        }
    }

    pub fn update_sources(&mut self, planner: &mut Planner, on_agent: &Registrations) {
        self.pods.mark_unchanged();
        planner.optional.journal = self.journal.as_ref().map(|journal| journal.view(on_agent));
        if let (Some(source), Some(watch)) = (&mut planner.optional.mesh, &self.mesh) {
            source.view = watch.view();
        }
    }

    /// `None` stops the watch.
    pub fn watch_catalog(&self, node: Option<String>) {
        self.watched_node.send_if_modified(|watched| std::mem::replace(watched, node.clone()) != node);
    }

    pub fn conditions(&self, agent_answers: bool) -> Vec<Condition> {
        let mut conditions = self.credentials.borrow().clone();
        conditions.extend(self.liveness.borrow().down.clone());
        conditions.extend(self.journal.iter().flat_map(|journal| journal.conditions(agent_answers)));
        conditions.extend(self.mesh.iter().flat_map(|watch| watch.conditions()));
        conditions.extend(self.node_error.borrow().iter().map(KubeError::condition));
        conditions
    }
}

/// Reads the Node until that has worked once, so that a missing verb is named before a rollout needs it.
async fn try_reading_node(api: Kubernetes, node: String, out: watch::Sender<Option<KubeError>>) {
    let mut backoff = Backoff::new(secs(1), secs(30));
    while let Some(error) = api.node(&node).await.err().filter(|error| error.code != Some(404)) {
        out.send_replace(Some(error));
        sleep(backoff.next_pause()).await;
    }
    out.send_replace(None);
}
