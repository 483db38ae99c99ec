//! Gathers the signs from which `plan::leave::next` decides whether the agent leaves.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;

use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::confirmation::own_row;
use super::context::{POLL, Shutdown};
use crate::kubernetes;
use crate::model::consul::Agent;
use crate::model::kubernetes::OwnPod;
use crate::plan::leave::{self, AgentState, Next, Signs};
use crate::util::clock::{millis, secs};
use crate::util::text::escape_control;

impl Shutdown<'_> {
    /// Returns the final decision. `agent` is kept as the agent last described itself.
    pub(super) async fn decide(&self, agent: &RefCell<Option<Agent>>) -> Next {
        let (state, is_deleted) = (Cell::new(None), Cell::new(None));
        let (began, mode, obstacle) = (Instant::now(), self.config.leave_mode(), self.planner.cannot_stay());
        let decide = async {
            let mut may_stay = obstacle.as_ref().map(|obstacle| Err(obstacle.message.as_str()));
            loop {
                let signs = Signs {
                    mode,
                    waited: began.elapsed(),
                    leave_after: self.config.leave_after(),
                    agent: state.get(),
                    leaves_by_itself: agent.borrow().as_ref().is_some_and(|agent| agent.leaves_on_terminate),
                    is_held: self.hook_has_begun(),
                    pod_is_deleted: (self.pods.borrow().own == OwnPod::Deleted)
                        .then_some(true)
                        .or(is_deleted.get()),
                    may_stay,
                };
                if signs.is_held && signs.leaves_by_itself {
                    self.release_the_hook();
                }
                match (leave::next(signs), may_stay) {
                    (Next::Wait, _) => sleep(POLL / 4).await,
                    (Next::AskAboutSuccessor, _) => {
                        may_stay = Some(self.successor().await.lets_the_agent_stay(mode))
                    }
                    (Next::CallLeave, Some(Err(why))) => {
                        info!("the agent must leave: {}", escape_control(why));
                        return Next::CallLeave;
                    }
                    (last, _) => return last,
                }
            }
        };
        tokio::select! {
            biased;
            next = decide => next,
            never = self.follow_agent(agent, &state) => match never {},
            never = self.follow_own_pod(&is_deleted) => match never {},
        }
    }

    async fn follow_agent(
        &self,
        agent: &RefCell<Option<Agent>>,
        state: &Cell<Option<AgentState>>,
    ) -> Infallible {
        loop {
            // Without a leader `self` can block for seconds, while the member list stays quick.
            let known = agent.borrow().clone();
            let leaving = match (timeout(millis(300), self.consul.agent_self()).await, known) {
                (Ok(Ok(now)), _) => Some(agent.borrow_mut().insert(now).leaving),
                (_, Some(known)) => own_row(self.consul, &known).await,
                (_, None) => None,
            };
            state.set(Some(match leaving {
                Some(true) => AgentState::Leaving,
                Some(false) => AgentState::Staying,
                None => AgentState::Silent,
            }));
            sleep(POLL).await;
        }
    }

    async fn follow_own_pod(&self, is_deleted: &Cell<Option<bool>>) -> Infallible {
        while let Some(own) = self.config.own_pod().filter(|_| is_deleted.get() != Some(true)) {
            let known = self.pods.borrow().clone();
            is_deleted.set(kubernetes::is_being_deleted(self.api, &own, &known).await.or(is_deleted.get()));
            sleep(secs(1)).await;
        }
        std::future::pending().await
    }
}
