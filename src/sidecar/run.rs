//! `consul-tender run`: the wiring, the signals, and the order of start and end.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::{info, warn};

use super::attached::Attached;
use super::config::Config;
use super::credentials::Credentials;
use super::reconciler::Reconciler;
use super::report::board::Board;
use super::report::events::Reporter;
use super::report::http;
use super::shutdown::Shutdown;
use super::watchers::Watchers;
use crate::consul::Consul;
use crate::disk::health_token_files;
use crate::kubernetes::Kubernetes;
use crate::model::consul::Tls;
use crate::model::{Condition, Reason};
use crate::plan::node_condition;
use crate::util::clock::secs;
use crate::util::logging;
use crate::util::setting::BadSetting;

pub async fn run(config: Config) -> Result<(), BadSetting> {
    let mut signals = Signals::new([SIGTERM, SIGINT]).map_err(|error| BadSetting::new("signals", error))?;
    let config = config.adapted_to_its_pod();
    config.validate().and_then(|()| config.create_directories())?;
    let attached = Attached::of(&config);
    let listener = match &attached {
        Some(attached) => attached.take_over().await?,
        None => http::bind(config.listen).await?,
    };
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

    if config.follow_pods && config.journal().is_none() {
        warn!("--follow-pods does nothing without --registrations-dir or --journal-namespace");
    }

    let board = Rc::new(RefCell::new(Board::new(&config)));
    let watchers = Watchers::start(&config, &consul, &api, &credentials, board.borrow().freshness.clone());
    let (pods, services) = (watchers.pods.clone(), watchers.services.clone());
    let node_writer = watchers.node_writer.clone();
    let mut reconciler = Reconciler::new(&config, &consul, &board, watchers);
    let token_files =
        health_token_files(config.health_token_file.as_deref(), config.pod.state_dir.as_deref());
    spawn_local(http::serve(listener, board.clone(), token_files.into()));
    let (node, own_pod) = (config.node_name.clone(), config.own_pod());
    spawn_local(
        Reporter { api: api.clone(), board: board.clone(), pods: pods.clone(), services, node, own_pod }
            .run(),
    );

    let unwanted = attached.as_ref().map(|attached| attached.until_unwanted(pods.clone(), &credentials));
    // After a signal the reconciler is never polled again, so it starts no write during the leave.
    tokio::select! {
        biased;
        _ = signals.next() => {}
        Some(()) = OptionFuture::from(unwanted) => return Ok(()),
        never = reconciler.run() => match never {},
        never = credentials.keep() => match never {},
        never = node_writer.keep_condition(), if config.features.node_condition => match never {},
        never = node_writer.keep_untainted(), if config.features.startup_taint => match never {},
    }
    // Its replies are large, and would compete with the leave.
    reconciler.watchers.watch_catalog(None);
    let stopping = Condition::new(Reason::Leaving, "the sidecar was told to stop");
    let last_word = node_condition(std::slice::from_ref(&stopping), true);
    board.borrow_mut().set_conditions(vec![stopping], true);
    // No sidecar may follow, and the Node must not say for good that Consul is ready.
    let has_spoken = config.features.node_condition && node_writer.wanted.borrow().is_some();
    let tell_the_node = has_spoken.then(|| timeout(secs(1), node_writer.write(&last_word)));
    let shutdown = Shutdown {
        config: &config,
        consul: &consul,
        api: &api,
        credentials: &credentials,
        pods,
        planner: &reconciler.planner,
        watchers: &reconciler.watchers,
        successor: Default::default(),
    };
    tokio::select! {
        _ = join(shutdown.run(), OptionFuture::from(tell_the_node)) => {}
        _ = signals.next() => warn!("a second signal ends the wait; the leave, if any, is unconfirmed"),
    }
    Ok(())
}
