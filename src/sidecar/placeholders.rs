//! Replaces the placeholders that the agent has started with by the real proxies and checks, each under its own token.
//!
//! It works from the files alone, so it needs neither Kubernetes nor a token of ours.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;
use tracing::info;

use crate::consul::{Author, Consul};
use crate::disk::{Placeholder, Real, marked_proxy_files, placeholder_files};
use crate::model::consul::ErrorKind;
use crate::model::{Condition, Reason};
use crate::util::clock::{Backoff, millis, secs};
use crate::util::text::{count, quoted};

/// Then a pass gets its turn. Passes can take seconds while the guards run out, so a turn is as long as the wait so far.
const SHORTEST_TURN: Duration = millis(250);
const LONGEST_TURN: Duration = secs(10);
/// An agent that has just started knows no token until it has found a server.
const REPORTED_AFTER: Duration = secs(10);

pub struct Placeholders {
    /// When to look for them next. `None` once none is left.
    due: Option<Instant>,
    since: Instant,
    backoff: Backoff,
    /// What is left of this round, last first.
    files: Vec<String>,
    /// The services that keep their guard in this round.
    stuck: BTreeSet<String>,
    /// A proxy needs another round.
    proxies_wait: bool,
    replaced: usize,
    failure: Option<String>,
}

impl Placeholders {
    pub fn new() -> Self {
        let (files, stuck, proxies_wait, replaced, failure) = Default::default();
        let (now, backoff) = (Instant::now(), Backoff::new(millis(100), secs(5)));
        Self { due: Some(now), since: now, backoff, files, stuck, proxies_wait, replaced, failure }
    }

    /// Returns how soon it needs another turn. `may_write` is asked before each write.
    pub async fn replace_some(
        &mut self,
        consul: &Consul,
        data_dir: &Path,
        may_write: impl Fn() -> bool,
    ) -> Option<Duration> {
        if !may_write() {
            return None;
        }
        let (began, turn) = (Instant::now(), self.since.elapsed().clamp(SHORTEST_TURN, LONGEST_TURN));
        if self.files.is_empty() && self.due? <= began {
            self.begin_round(consul, data_dir).await;
        } else if self.files.is_empty() {
            return Some(self.due? - began);
        }
        while let Some(file) = self.files.pop() {
            // Read only now, since its owner may have registered it again.
            if let Some(placeholder) = Placeholder::read(data_dir, &file) {
                self.replace(consul, placeholder).await;
            }
            if (began.elapsed() >= turn || !may_write()) && !self.files.is_empty() {
                return Some(Duration::ZERO);
            }
        }
        if self.replaced > 0 {
            info!(
                "started {} in place of their placeholders",
                count(std::mem::take(&mut self.replaced), "check")
            );
        }
        self.failure.take_if(|_| self.stuck.is_empty());
        let pause = (self.proxies_wait || !self.stuck.is_empty()).then(|| self.backoff.next_pause());
        self.due = pause.map(|pause| Instant::now() + pause);
        pause
    }

    /// The proxies go first, since the agent's first back-off ends after 2 s. They are in vain without a server.
    async fn begin_round(&mut self, consul: &Consul, data_dir: &Path) {
        let proxies = marked_proxy_files(data_dir);
        self.proxies_wait = !proxies.is_empty() && consul.require_leader().await.is_err();
        let proxies = proxies.into_iter().filter(|_| !self.proxies_wait);
        self.files = proxies.chain(placeholder_files(data_dir)).rev().collect();
        self.stuck.clear();
    }

    async fn replace(&mut self, consul: &Consul, Placeholder { id, service_id, token, real }: Placeholder) {
        let outcome = match real {
            // A proxy works with its mark too, so a refusal calls for no further round.
            Real::Proxy(real) => {
                let outcome = consul.register_service(&real, Author::Owner(token)).await;
                self.proxies_wait |= outcome.is_err_and(|error| error.kind != ErrorKind::Refused);
                return;
            }
            Real::Check(real) => {
                consul.register_check(&real, Author::Owner(token)).await.inspect(|()| self.replaced += 1)
            }
            Real::Nothing if self.stuck.contains(&service_id) => return,
            Real::Nothing => consul.drop_own_check(&id, || token).await,
        };
        if let Err(error) = outcome {
            self.failure = Some(format!(
                "cannot start the check {}, so its service turns critical: {}",
                quoted(&id),
                error.detail
            ));
            self.stuck.insert(service_id);
        }
    }

    pub fn condition(&self) -> Option<Condition> {
        let message = self.failure.as_ref().filter(|_| self.since.elapsed() >= REPORTED_AFTER)?;
        let hint = "Have the application register the service again, with a token that may.";
        Some(Condition::new(Reason::ServiceRefused, message).about("placeholders").next(hint))
    }
}
