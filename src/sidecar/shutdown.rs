//! After SIGTERM: exactly one leave happens, and it sticks.

mod bridge;
mod confirmation;
mod context;
mod signs;

use std::cell::{OnceCell, RefCell};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use self::bridge::Bridge;
use self::confirmation::{LeaveConfirmation, Verdict};
use self::context::POLL;
pub use self::context::Shutdown;
use crate::disk::{hand_to_stock, say_port_is_closed};
use crate::kubernetes;
use crate::model::consul::ConnectionFault::ClosedPort;
use crate::model::consul::{ConsulError, ErrorKind};
use crate::model::kubernetes::OwnPod;
use crate::model::{Ending, ExitNote};
use crate::plan::leave::Next;
use crate::plan::restart;
use crate::plan::successor::Successor;
use crate::util::clock::{millis, secs};
use crate::util::text::escape_control;

/// An agent answers for 3 s after it has left.
const AGENT_LINGERS: Duration = millis(2500);
const LOGOUT_TAKES: Duration = millis(700);
const SAVE_TAKES: Duration = millis(300);

impl Shutdown<'_> {
    pub async fn run(&self) {
        // The exit itself must fit too.
        let (began, deadline) =
            (Timestamp::now(), Instant::now() + self.config.leave_timeout.saturating_sub(millis(200)));
        let Some(journal) = &self.watchers.journal else {
            self.end_the_agent(deadline).await;
            return;
        };
        // The files are still followed meanwhile: applications can deregister until the agent exits.
        journal.depart(None);
        if let Some(farewell) = self.end_the_agent(deadline).await {
            journal.depart(Some(began));
            // A pod that was never Ready leaves the word of the last one that was.
            if self.planner.persisted.was_ready || self.config.attached.is_some() {
                journal.note_exit(farewell);
            }
            if timeout_at(deadline, self.successor()).await.is_ok_and(Successor::needs_the_journal) {
                journal.save_for_successor();
            }
            if let Some(data_dir) = self.config.pod.data_dir.as_deref().filter(|_| self.hands_back()) {
                match hand_to_stock(data_dir, self.planner.wanted()) {
                    Ok(()) => info!("the next pod has no sidecar, and its agent will start on our files"),
                    Err(error) => warn!("cannot leave the files fit for a stock agent: {error}"),
                }
            }
        }
        journal.save_last(deadline.saturating_duration_since(Instant::now())).await;
    }

    /// Sees the agent to its end, and returns how it ended. `None` if the pod goes on, as far as we know.
    async fn end_the_agent(&self, deadline: Instant) -> Option<ExitNote> {
        let for_logout = if self.credentials.has_login() { LOGOUT_TAKES } else { Duration::ZERO };
        let for_journal =
            self.config.features.journal_namespace.as_ref().map_or(Duration::ZERO, |_| SAVE_TAKES);
        let farewell =
            self.leave(deadline - (for_logout + for_journal).min(self.config.leave_timeout / 4)).await;
        // Services that carry our login need it under a stock agent, which could not give them another.
        if self.credentials.has_login() && !self.hands_back() {
            self.log_out(farewell.is_some(), deadline).await;
        }
        // An agent that leaves exits by itself. If our leave was refused, its hook runs out and makes it leave.
        if farewell.as_ref().is_some_and(|farewell| farewell.ended == Ending::Stayed) {
            self.release_the_hook();
        }
        if farewell.is_some() {
            self.see_the_agent_stop(deadline).await;
        }
        farewell.or((self.pods.borrow().own == OwnPod::Deleted).then(ExitNote::default))
    }

    fn hands_back(&self) -> bool {
        !self.config.features.observe && self.successor.get().is_some_and(Successor::is_stock_on_our_files)
    }

    async fn log_out(&self, left: bool, deadline: Instant) {
        let log_out = async {
            let (known, own) = (self.pods.borrow().clone(), self.config.own_pod());
            // A node that shuts down ends its pods without deleting them.
            let pod_ends = match own.filter(|_| !left) {
                Some(own) => kubernetes::is_being_deleted(self.api, &own, &known).await == Some(true),
                None => left,
            };
            if pod_ends {
                self.credentials.log_out().await;
            }
        };
        if timeout_at(deadline, log_out).await.is_err() {
            warn!("there was no time left to log out");
        }
    }

    /// Runs the leave, and prepares the bridge beside it without waiting for that. `None` if the agent goes on.
    async fn leave(&self, deadline: Instant) -> Option<ExitNote> {
        let bridge = OnceCell::new();
        let prepare = async {
            if self.config.bridges() {
                match Bridge::prepare(self).await {
                    Ok(prepared) => match bridge.get_or_init(|| prepared).follow_agent(self).await {},
                    Err(why) => info!("no bridge: {}", escape_control(&why)),
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            left = self.leave_once(deadline, &bridge) => left,
            never = prepare => never,
        }
    }

    async fn leave_once(&self, deadline: Instant, bridge: &OnceCell<Bridge>) -> Option<ExitNote> {
        let agent = RefCell::new(self.planner.agent().cloned());
        let next = self.decide(&agent).await;
        match next {
            Next::Exit(why) => {
                info!("exiting: {why}");
                return None;
            }
            Next::Stay => {
                info!("the next pod takes its place, so the agent stops without a leave");
                return Some(restart::exit_note_of_agent(
                    Ending::Stayed,
                    self.planner.entry(),
                    Timestamp::now(),
                ));
            }
            Next::CallLeave => info!("calling leave, since the agent stays"),
            _ => info!("the agent is leaving by itself"),
        }
        let (agent, call_leave) = (agent.into_inner()?, next == Next::CallLeave);
        // With no server to turn to, the logout needs the agent's last moments.
        let needs_agent = self.credentials.has_login() && self.config.server_api.api_hosts().is_empty();
        let deadline = if needs_agent { deadline.min(Instant::now() + AGENT_LINGERS) } else { deadline };
        let mut confirmation = LeaveConfirmation::new(&agent, bridge);
        let watched = timeout_at(deadline, async {
            let call = async { if call_leave { self.call_leave().await } else { Ok(()) } };
            let watch = async {
                confirmation.keep(self.consul, || self.consul.server_as_us(&self.config.server_api)).await;
                Ok(())
            };
            tokio::try_join!(call, watch)
        })
        .await;
        let farewell = confirmation.farewell();
        match (watched, confirmation.verdict) {
            (Ok(Err(refusal)), _) => {
                warn!("leave unconfirmed: {}", escape_control(&refusal.condition().message))
            }
            (_, Verdict::Unconfirmed(why)) => warn!("leave unconfirmed: {}", escape_control(&why)),
            (_, Verdict::Gone) => info!("leave confirmed: the catalog no longer has this agent"),
            (_, Verdict::Bridged) => info!("leave confirmed: the catalog has only the bridge"),
        }
        Some(farewell)
    }

    /// Applications can register until the agent has stopped, and the ledger and the journal must have that.
    async fn see_the_agent_stop(&self, deadline: Instant) {
        let closed = async {
            while !self.consul.ping().await.is_err_and(|error| error.fault == Some(ClosedPort)) {
                sleep(POLL).await;
            }
        };
        // Consul closes its port last of all. If the word cannot be written, the agent exits a second later.
        if timeout_at(deadline.min(Instant::now() + secs(2)), closed).await.is_ok() {
            let _ = self.config.pod.state_dir.as_deref().map(say_port_is_closed);
        }
    }

    /// Asks the agent to leave. Never retried, since a second request slows the first. Only a refusal is an
    /// error: the agent often exits without answering.
    async fn call_leave(&self) -> Result<(), ConsulError> {
        match self.consul.leave().await {
            Err(error) if error.kind == ErrorKind::Forbidden => Err(error),
            _ => Ok(()),
        }
    }
}
