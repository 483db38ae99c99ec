//! Watches the catalog until the agent exits, because a sync in its last seconds can write the node back.

use std::cell::OnceCell;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::info;

use super::bridge::{Bridge, REVIEW_EVERY};
use crate::consul::Consul;
use crate::model::consul::{Agent, BRIDGE_MARK, ConsulError, ErrorKind, Node, Result};
use crate::model::{Ending, ExitNote};
use crate::plan::leave;
use crate::util::clock::{millis, secs};

/// How long the servers are tried for a bridge that the agent's port has closed on. The successor waits meanwhile.
const LAST_TRY: Duration = secs(1);
/// For what wakes no blocking read.
const LOOK_EVERY: Duration = millis(100);
/// Other nodes' changes wake the read of a node that has no checks.
const SHORTEST_ROUND: Duration = millis(10);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Gone,
    Bridged,
    Unconfirmed(String),
}

pub struct LeaveConfirmation<'a> {
    agent: &'a Agent,
    /// Filled if and when there is to be one.
    bridge: &'a OnceCell<Bridge>,
    pub verdict: Verdict,
    began: Instant,
    bridged_at: Instant,
    sees_node: bool,
    /// When the entry was first found gone, or we removed it.
    gone_at: Option<Timestamp>,
    /// How long after that the bridge first stood.
    gap: Option<SignedDuration>,
    /// The catalog's, when the bridge was last seen.
    bridge_index: Option<u64>,
    was_gone: bool,
}

impl<'a> LeaveConfirmation<'a> {
    pub fn new(agent: &'a Agent, bridge: &'a OnceCell<Bridge>) -> Self {
        let verdict = Verdict::Unconfirmed("the catalog did not answer".into());
        Self {
            agent,
            bridge,
            verdict,
            began: Instant::now(),
            bridged_at: Instant::now(),
            sees_node: false,
            gone_at: None,
            gap: None,
            bridge_index: None,
            was_gone: false,
        }
    }

    pub fn farewell(&self) -> ExitNote {
        let left = ExitNote { at: self.gone_at.or(Some(Timestamp::now())), ..ExitNote::of(Ending::Left) };
        let gap_ms = self.gap.and_then(|gap| gap.as_millis().try_into().ok());
        match self.verdict {
            Verdict::Bridged => ExitNote { ended: Ending::Bridged, index: self.bridge_index, gap_ms, ..left },
            Verdict::Unconfirmed(_) if self.gone_at.is_none() => ExitNote { ended: Ending::Unknown, ..left },
            _ => left,
        }
    }

    /// `server` is a path to the catalog that outlasts the agent.
    pub async fn keep(&mut self, consul: &Consul, server: impl FnOnce() -> Option<Consul>) {
        self.follow(consul).await;
        if let Some(server) = self.writable_bridge().and_then(|_| server()) {
            // A bridge that stands needs only a look, for the agent's last sync.
            let limit = if self.verdict == Verdict::Bridged { LOOK_EVERY } else { LAST_TRY };
            let _ = timeout(limit, self.follow(&server)).await;
        }
    }

    async fn follow(&mut self, consul: &Consul) {
        let mut index = 0;
        loop {
            let asked_at = Instant::now();
            // First, so that no change falls between a look and the next wait.
            let changed = consul.await_checks(&self.agent.name, index, LOOK_EVERY).await;
            let has_failed;
            (index, has_failed) = changed.clone().unwrap_or_default();
            let found = consul.catalog_node(&self.agent.name).await;
            match found {
                Err(error) if error.kind == ErrorKind::Unreachable => return,
                // An agent that has left loses its servers just before it exits.
                Err(_) if !matches!(self.verdict, Verdict::Unconfirmed(_)) => {}
                Err(error) => self.verdict = unconfirmed(error),
                Ok(found) => self.act_on(consul, found, has_failed).await,
            }
            if self.verdict == Verdict::Bridged {
                self.bridge_index = self.bridge_index.max(Some(index));
            }
            let is_urgent = changed.is_ok() && self.bridge.get().is_some();
            sleep_until(asked_at + if is_urgent { SHORTEST_ROUND } else { LOOK_EVERY / 2 }).await;
        }
    }

    fn writable_bridge(&self) -> Option<&'a Bridge> {
        self.bridge.get().filter(|bridge| bridge.may_write())
    }

    async fn act_on(&mut self, consul: &Consul, found: Option<Node>, has_failed: bool) {
        let node = match found {
            Some(node) if leave::is_ours(&node, self.agent) => node,
            other => {
                self.sees_node =
                    self.sees_node || other.is_some() || own_row(consul, self.agent).await.is_some();
                self.was_gone = true;
                self.gone_at.get_or_insert_with(Timestamp::now);
                self.verdict = match self.sees_node {
                    true => Verdict::Gone,
                    false => Verdict::Unconfirmed("the token cannot see this node".into()),
                };
                if let Some(bridge) = self.writable_bridge().filter(|_| other.is_none() && self.sees_node) {
                    self.note_bridge(bridge.write(consul, None).await);
                }
                return;
            }
        };
        self.sees_node = true;
        if self.bridge.get().is_some() && node.meta.contains_key(BRIDGE_MARK) {
            let is_due = self.verdict != Verdict::Bridged || self.bridged_at.elapsed() >= REVIEW_EVERY;
            match self.writable_bridge() {
                Some(bridge) if is_due => match bridge.repair(consul, &node).await {
                    // An agent that has left loses its servers just before it exits.
                    Err(_) if self.verdict == Verdict::Bridged => {}
                    repaired => self.note_bridge(repaired),
                },
                _ => self.verdict = Verdict::Bridged,
            }
            return;
        }
        self.verdict = Verdict::Unconfirmed("the catalog still has this agent".into());
        // Only while this very agent is leaving: the port may be a successor's by now.
        if let Some(why) = leave::why_remove(self.was_gone, has_failed, self.began.elapsed())
            && own_row(consul, self.agent).await == Some(true)
        {
            self.remove(consul, &node, why).await;
        }
    }

    async fn remove(&mut self, consul: &Consul, node: &Node, why: &str) {
        self.gone_at.get_or_insert_with(Timestamp::now);
        match self.writable_bridge() {
            Some(bridge) => self.note_bridge(bridge.write(consul, Some(node)).await),
            None => {
                self.verdict = consul.remove_node(node).await.map_or_else(unconfirmed, |()| Verdict::Gone)
            }
        }
        if !matches!(self.verdict, Verdict::Unconfirmed(_)) {
            info!("removed our entry, which {why}");
        }
    }

    fn note_bridge(&mut self, written: Result<()>) {
        let gap = self.gone_at.map(|at| Timestamp::now().duration_since(at));
        self.gap = self.gap.or(gap.filter(|_| written.is_ok()));
        self.verdict = written.map_or_else(unconfirmed, |()| Verdict::Bridged);
        self.bridged_at = Instant::now();
    }
}

fn unconfirmed(error: ConsulError) -> Verdict {
    Verdict::Unconfirmed(error.condition().message)
}

/// Whether the member list has the agent as leaving. `None` also if the token cannot see the node.
pub async fn own_row(consul: &Consul, agent: &Agent) -> Option<bool> {
    Some(consul.members(|member| member.name == agent.name).await.ok()?.kept.first()?.leaving)
}
