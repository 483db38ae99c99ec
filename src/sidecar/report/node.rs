//! Keeps the Node's condition, and removes its start-up taint. Each fails, and heals, apart from the other.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::faults::Faults;
use crate::kubernetes::Kubernetes;
use crate::model::kubernetes::{KubeCondition, Node, Result, STARTUP_TAINT, Truth};
use crate::util::clock::{self, Backoff, Budget, millis, secs};

/// Every kubelet and controller that watches Nodes gets each write, so a node that flaps is rationed.
const WRITES_AT_ONCE: u32 = 5;
const WRITE_EVERY: Duration = secs(3);
/// How long a change of the message alone waits.
const REWORD_AFTER: Duration = secs(30);

pub struct NodeWriter {
    api: Kubernetes,
    name: String,
    /// What the Node's condition should say. `None` while the Node may not be ours.
    pub wanted: watch::Sender<Option<KubeCondition>>,
    /// What it says, as far as we know.
    written: RefCell<Option<KubeCondition>>,
    faults: Faults,
}

/// A Node may be made again, or get its taint late, so it is read now and then even at rest.
fn rests() -> Backoff {
    Backoff::new(secs(2), secs(300))
}

fn retries() -> Backoff {
    Backoff::new(millis(100), secs(15))
}

impl NodeWriter {
    pub fn new(api: Kubernetes, name: String, faults: Faults) -> Self {
        Self { api, name, wanted: Default::default(), written: RefCell::default(), faults }
    }

    pub async fn keep_condition(&self) -> Infallible {
        let (mut wanted, mut budget) = (self.wanted.subscribe(), Budget::default());
        let (mut rests, mut retries) = (rests(), retries());
        loop {
            sleep(budget.allowed_at().saturating_sub(clock::now())).await;
            let mut current = None;
            let outcome = async {
                self.written.replace(self.api.node(&self.name).await?.consul_ready);
                current.clone_from(&wanted.borrow_and_update());
                let Some(new) = current.as_ref().filter(|_| current != *self.written.borrow()) else {
                    return Ok(());
                };
                self.write(new).await.inspect(|()| budget.spend(WRITE_EVERY, WRITES_AT_ONCE, clock::now()))
            };
            let outcome = outcome.await;
            if !self.faults.note("condition", outcome.err(), &mut retries) {
                sleep(retries.next_pause()).await;
                continue;
            }
            let verdict = |condition: &Option<KubeCondition>| {
                condition.as_ref().map(|it| (it.status, it.reason.clone()))
            };
            if timeout(rests.next_pause(), wanted.wait_for(|now| *now != current)).await.is_ok() {
                let _ = timeout(REWORD_AFTER, wanted.wait_for(|now| verdict(now) != verdict(&current))).await;
            }
        }
    }

    pub async fn write(&self, new: &KubeCondition) -> Result<()> {
        let old = self.written.borrow().clone();
        self.api.set_node_condition(&self.name, old.as_ref(), new).await?;
        self.written.replace(Some(new.clone()));
        Ok(())
    }

    pub async fn keep_untainted(&self) -> Infallible {
        let (mut wanted, mut rests, mut retries) = (self.wanted.subscribe(), rests(), retries());
        loop {
            let _ = wanted.wait_for(|now| now.as_ref().is_some_and(|it| it.status == Truth::True)).await;
            let outcome = async { self.untaint(&self.api.node(&self.name).await?).await };
            let is_done = self.faults.note("taint", outcome.await.err(), &mut retries);
            sleep(if is_done { rests.next_pause() } else { retries.next_pause() }).await;
        }
    }

    async fn untaint(&self, node: &Node) -> Result<()> {
        if node.taints.iter().any(|taint| taint.key == STARTUP_TAINT) {
            self.api.remove_startup_taint(&self.name, node).await?;
            info!("removed the taint {STARTUP_TAINT}: this node is Ready");
        }
        Ok(())
    }
}
