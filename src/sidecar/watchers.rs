//! The tasks that write nothing to Consul, and only wake the reconciler.

mod agent;
mod catalog;
mod mesh;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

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
use crate::model::kubernetes::{KubeError, Pods};
use crate::util::clock::{Backoff, secs};

/// What wakes the tender, and what it tells the catalog watch.
pub struct Watchers {
    pub api: Kubernetes,
    pub pods: watch::Receiver<Pods>,
    pub journal: Option<Rc<Journal>>,
    pub mesh: Option<Rc<MeshWatch>>,
    pub sources_changed: Rc<Notify>,
    pub liveness: watch::Receiver<AgentLiveness>,
    /// What is wrong with our token or the trusted roots. It also changes when those do.
    pub credentials: watch::Receiver<Vec<Condition>>,
    /// What keeps a bridge from reading the Node.
    pub node_error: Rc<RefCell<Option<KubeError>>>,
    pub data_dir: Option<PathBuf>,
    pub catalog_changed: Rc<Notify>,
    pub watched_node: watch::Sender<Option<String>>,
}

/// Starts the tasks that write nothing to Consul.
pub fn start_watchers(
    config: &Config,
    consul: &Rc<Consul>,
    api: &Kubernetes,
    credentials: &Credentials,
) -> Watchers {
    let (pods_out, pods) = watch::channel(Default::default());
    spawn_local(kubernetes::watch_pods(api.clone(), config.node_name.clone(), config.own_pod(), pods_out));

    let (liveness_out, liveness) = watch::channel(Default::default());
    let suspect_agent = Rc::new(Notify::new());
    spawn_local(agent::ping_agent(consul.clone(), suspect_agent.clone(), liveness_out));

    let (watched_node, node) = watch::channel(None);
    let catalog_changed = Rc::new(Notify::new());
    let watch =
        CatalogWatch { consul: consul.clone(), node, changed: catalog_changed.clone(), suspect_agent };
    for feed in [Feed::Services, Feed::Checks] {
        spawn_local(watch.clone().run(feed));
    }

    let sources_changed = Rc::new(Notify::new());
    let journal = config.features.journal_namespace.clone().zip(config.data_dir.as_ref()).map(
        |(namespace, data_dir)| {
            let (secret, allow) =
                (SecretName { namespace, name: config.node_name.clone() }, config.policy().allow);
            let journal = Rc::new(Journal::new(
                api.clone(),
                secret,
                data_dir,
                allow,
                pods.clone(),
                sources_changed.clone(),
            ));
            spawn_local(journal.clone().run());
            journal
        },
    );
    let mesh = config.features.mesh.then(|| {
        MeshWatch::start(
            api.clone(),
            consul.clone(),
            config.mesh.clone(),
            pods.clone(),
            sources_changed.clone(),
        )
    });
    let node_error = Rc::new(RefCell::new(None));
    if config.features.bridges() {
        let (known, changed) = (node_error.clone(), sources_changed.clone());
        spawn_local(try_permission(api.clone(), config.node_name.clone(), move |error| {
            known.replace(error);
            changed.notify_one();
        }));
    }
    Watchers {
        api: api.clone(),
        pods,
        node_error,
        mesh,
        credentials: credentials.conditions(),
        data_dir: config.data_dir.clone(),
        journal,
        sources_changed,
        liveness,
        catalog_changed,
        watched_node,
    }
}

/// Reads the Node until that has worked once, so that a missing verb is named before a rollout needs it.
pub async fn try_permission(api: Kubernetes, node: String, report: impl Fn(Option<KubeError>)) {
    let mut backoff = Backoff::new(secs(1), secs(30));
    while let Some(error) = api.node(&node).await.err().filter(|error| error.code != Some(404)) {
        report(Some(error));
        sleep(backoff.next_pause()).await;
    }
    report(None);
}
