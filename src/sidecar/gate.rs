//! Prepares the agent's files while the start gate holds it, at every start of its container.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::config::Config;
use super::watchers::Watchers;
use crate::consul::Consul;
use crate::disk::{Gate, Naming};
use crate::journal::{Journal, Loader};
use crate::model::Action;
use crate::model::consul::{Fields, Registrations};
use crate::plan::Planner;
use crate::util::clock::{self, millis, secs};

/// How long the agent is held for the list of pods and for our login.
const PODS_TURN: Duration = secs(2);
/// The same where its files must first be made from the journal and the sources.
const SOURCES_TURN: Duration = secs(5);

pub async fn until_held(data_dir: &Path) {
    while Gate::read(data_dir) != Some(Gate::Held) {
        sleep(millis(40)).await;
    }
}

pub fn loader<'a>(
    config: &Config,
    consul: &Consul,
    planner: &Planner,
    loaded: &'a Registrations,
) -> Loader<'a> {
    Loader {
        loaded,
        naming: Naming::Md5,
        may_write: &|| true,
        is_new_pod: !planner.persisted.has_loaded,
        follow_pods: config.follow_pods,
        token: (!consul.awaits_login()).then(|| consul.token()),
        former_token: planner.persisted.token.filter(|_| !planner.persisted.has_loaded),
    }
}

/// Returns the IDs that the journal has brought back, or `None` if the agent has stopped waiting.
pub async fn prepare(
    config: &Config,
    consul: &Consul,
    journal: &Journal,
    watchers: &mut Watchers,
    planner: &mut Planner,
) -> Option<Vec<String>> {
    let is_held = || config.pod.data_dir.as_deref().and_then(Gate::read) == Some(Gate::Held);
    // An empty agent's first sync would delete what the last pod has left in the catalog.
    let needs_sources = !planner.persisted.has_loaded && !journal.is_whole();
    let deadline = Instant::now() + if needs_sources { SOURCES_TURN } else { PODS_TURN };
    let derived = loop {
        watchers.update_sources(planner, consul, None);
        let pods = watchers.pods.borrow().clone();
        let plan = needs_sources.then(|| planner.plan_for_empty_agent(&pods, clock::now()));
        let knows_enough = match &plan {
            Some((plan, _)) => {
                plan.findings.views.first_unread().is_none() || plan.findings.views.lacks_permission()
            }
            None => pods.is_complete() || pods.list.error.is_some(),
        };
        let is_logging_in = consul.awaits_login() && !config.server_api.api_hosts().is_empty();
        if knows_enough && !is_logging_in || !is_held() || Instant::now() >= deadline {
            break plan.map(|(_, derived)| derived).unwrap_or_default();
        }
        watchers.wait(deadline.saturating_duration_since(Instant::now()), planner).await;
    };
    let loaded = Registrations::default();
    let loader = Loader { may_write: &is_held, ..loader(config, consul, planner, &loaded) };
    is_held().then(|| journal.prepare(&loader, derived.into_iter().filter_map(body)))
}

fn body(action: Action) -> Option<Fields> {
    match action {
        Action::Register(registration) => match serde_json::to_value(registration) {
            Ok(Value::Object(body)) => Some(body),
            _ => None,
        },
        Action::FillIn { definition, .. } => definition.fields(),
        _ => None,
    }
}
