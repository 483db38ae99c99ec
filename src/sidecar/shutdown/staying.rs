//! An agent that does not leave by itself can stop without a word, for its successor to carry on.
//!
//! Such an agent exits at once on SIGTERM. So its preStop hook holds it until we have chosen.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::context::{POLL, Shutdown};
use crate::disk::{Gate, let_the_agent_stop};
use crate::kubernetes;
use crate::model::LeaveMode;
use crate::util::clock::secs;
use crate::util::text::escape_control;

/// For Kubernetes to answer, for the hook to begin, and for the agent to stop.
const EACH_STEP: Duration = secs(2);

pub enum Choice {
    /// Only the sidecar is stopping.
    Exit,
    Stay,
    LeaveNow,
    /// The agent has its turn to leave by itself.
    AsUsual,
}

impl Shutdown<'_> {
    pub(super) async fn choose(&self, mode: LeaveMode) -> Choice {
        let is_silent = self.planner.agent().is_some_and(|agent| !agent.leaves_on_terminate);
        let pod_ends = match mode {
            // Without the hook, the agent may have a preStop hook of its own that leaves.
            LeaveMode::Auto if is_silent => {
                timeout(EACH_STEP.min(self.config.leave_after()), self.hook_begins()).await
            }
            LeaveMode::WithNode => timeout(EACH_STEP, self.pod_ends()).await,
            _ => return Choice::AsUsual,
        };
        if pod_ends.is_err() && mode == LeaveMode::WithNode {
            info!("exiting: only the sidecar is known to be stopping, so the agent stays");
            return Choice::Exit;
        } else if pod_ends.is_err() {
            return Choice::AsUsual;
        } else if self.planner.agent().is_some_and(|agent| agent.leaves_on_terminate) {
            self.let_the_agent_stop();
            return Choice::AsUsual;
        }
        let misfit = self.planner.misfit();
        match misfit
            .as_ref()
            .map_or(self.successor().await.lets_the_agent_stay(mode), |misfit| Err(&misfit.message))
        {
            Ok(()) => {
                (info!("the next pod takes its place, so the agent stops without a leave"), Choice::Stay).1
            }
            Err(why) => (info!("the agent must leave: {}", escape_control(why)), Choice::LeaveNow).1,
        }
    }

    pub(super) fn hook_has_begun(&self) -> bool {
        self.config.data_dir.as_deref().and_then(Gate::read) == Some(Gate::Stopping)
    }

    async fn hook_begins(&self) {
        while !self.hook_has_begun() {
            sleep(POLL).await;
        }
    }

    /// A node that shuts down ends its pods without deleting them, and then only the hook tells.
    async fn pod_ends(&self) {
        let known = self.pods.borrow().clone();
        let is_deleted = async {
            match self.config.own_pod() {
                Some(own) if kubernetes::is_being_deleted(self.api, &own, &known).await == Some(true) => {}
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            () = is_deleted => {}
            () = self.hook_begins() => {}
        }
    }

    fn let_the_agent_stop(&self) {
        if let Some(Err(error)) = self.config.state_dir.as_deref().map(let_the_agent_stop) {
            warn!("the agent's preStop hook must run out, since we cannot end it: {error}");
        }
    }

    /// Applications can register until then, and the ledger and the journal are to have that.
    pub(super) async fn see_the_agent_stop(&self, deadline: Instant) {
        self.let_the_agent_stop();
        let stopped = async {
            while self.consul.ping().await.is_ok() {
                sleep(POLL).await;
            }
        };
        let _ = timeout_at(deadline.min(Instant::now() + EACH_STEP), stopped).await;
    }
}
