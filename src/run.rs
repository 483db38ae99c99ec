//! `consul-tender run`: the wiring, the signals, and the order of start and end.

mod apply;
mod catalog_watch;
mod pulse;
mod sow;
mod tender;

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::StreamExt;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tracing::{info, warn};

use self::catalog_watch::CatalogWatch;
use self::tender::{Senses, Tender};
use crate::board::Board;
use crate::condition::{Condition, Reason};
use crate::config::{BadSetting, Config};
use crate::consul::{Consul, Feed, Tls};
use crate::credentials::Credentials;
use crate::events::Reporter;
use crate::identity::Identity;
use crate::journal::Journal;
use crate::kubernetes::{self, Kubernetes, SecretName};
use crate::leave::Departure;
use crate::mesh_watch::MeshWatch;
use crate::plan::Planner;
use crate::sources::mesh::Mesh;
use crate::state_dir::StateDir;
use crate::{admin, bridge, clock, logging};

pub async fn run(config: Config) -> Result<(), BadSetting> {
    let mut signals = Signals::new([SIGTERM, SIGINT]).map_err(|error| BadSetting::new("signals", error))?;
    config.validate()?;
    let listener = admin::bind(config.listen).await?;
    let consul = Rc::new(Consul::from_environment()?);
    let api = Kubernetes::from_environment().await?;
    let credentials = Credentials::new(&config, &consul)?;
    logging::init(config.log_format, config.log_level);
    info!(
        node = config.node_name,
        agent = consul.address(),
        listen = %listener.local_addr().unwrap_or(config.listen),
        leave = config.leave_summary(),
        observe = config.features.observe,
        "consul-tender {} is starting",
        env!("CARGO_PKG_VERSION")
    );

    if consul.tls() == Tls::Unverified {
        warn!("CONSUL_HTTP_SSL_VERIFY is false, so Consul's certificates are not verified");
    }

    let board = Rc::new(RefCell::new(Board::new(&config)));
    let senses = start_senses(&config, &consul, &api, &credentials);
    let (pods, journal) = (senses.pods.clone(), senses.journal.clone());
    let state = StateDir::open(config.state_dir.clone());
    let identity = Identity::new(&config, &state);
    let mut planner =
        Planner::new(config.policy(), state.memory().clone(), clock::now(), fastrand::Rng::new());
    planner.optional.prune_ghosts = config.prune_ghosts;
    planner.optional.mesh = config.features.mesh.then(|| Mesh::new(config.mesh.clone()));
    let mut tender = Tender::new(consul.clone(), board.clone(), senses, planner, state, identity);
    tender.seeds = config.features.bridges();
    spawn_local(admin::serve(listener, board.clone()));
    let (node, own_pod) = (config.node_name.clone(), config.own_pod());
    spawn_local(Reporter { api: api.clone(), board: board.clone(), pods: pods.clone(), node, own_pod }.run());

    // The tender is never polled again, so no pass can write once the leave has begun.
    tokio::select! {
        biased;
        _ = signals.next() => {}
        never = tender.run() => match never {},
        never = credentials.keep() => match never {},
    }
    tender.stop_watching();
    let stopping = Condition::new(Reason::Leaving, "the sidecar was told to stop");
    board.borrow_mut().set_conditions(vec![stopping], true);
    let departure = Departure {
        config: &config,
        consul: &consul,
        api: &api,
        credentials: &credentials,
        pods,
        planner: &tender.planner,
    };
    let end = async {
        let deadline = clock::now() + config.leave_timeout.saturating_sub(clock::millis(200));
        // The journal goes on saving meanwhile: applications can deregister until the agent exits.
        journal.iter().for_each(|journal| journal.depart());
        departure.see_through().await;
        if let Some(journal) = &journal {
            journal.save_last(deadline.saturating_sub(clock::now())).await;
        }
    };
    tokio::select! {
        () = end => {}
        _ = signals.next() => warn!("a second signal ends the wait; the leave, if any, is unconfirmed"),
    }
    Ok(())
}

/// Starts the tasks that write nothing to Consul.
fn start_senses(config: &Config, consul: &Rc<Consul>, api: &Kubernetes, credentials: &Credentials) -> Senses {
    let (pods_out, pods) = watch::channel(Default::default());
    spawn_local(kubernetes::watch_pods(api.clone(), config.node_name.clone(), config.own_pod(), pods_out));

    let (pulse_out, pulse) = watch::channel(Default::default());
    let suspect_agent = Rc::new(Notify::new());
    spawn_local(pulse::feel(consul.clone(), suspect_agent.clone(), pulse_out));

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
    let node_trouble = Rc::new(RefCell::new(None));
    if config.features.bridges() {
        let (known, changed) = (node_trouble.clone(), sources_changed.clone());
        spawn_local(bridge::try_permission(api.clone(), config.node_name.clone(), move |trouble| {
            known.replace(trouble);
            changed.notify_one();
        }));
    }
    Senses {
        api: api.clone(),
        pods,
        node_trouble,
        mesh,
        credentials: credentials.troubles(),
        data_dir: config.data_dir.clone(),
        journal,
        sources_changed,
        pulse,
        catalog_changed,
        watched_node,
    }
}
