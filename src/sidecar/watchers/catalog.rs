//! Blocking reads that say when this node's catalog entry has changed. They carry no data.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::consul::{Consul, Feed, Fingerprint};
use crate::sidecar::report::freshness::Freshness;
use crate::util::clock::{Backoff, millis, secs};

const URGENT_PAUSE: Duration = millis(50);

#[derive(Clone)]
pub struct CatalogWatch {
    pub consul: Rc<Consul>,
    /// The node's name, while the catalog can be read. The passes find out when it can be again.
    pub node: watch::Receiver<Option<String>>,
    pub changed: Rc<Notify>,
    /// The node itself or one of its own checks has changed, or the read has failed.
    pub node_changed: Rc<Notify>,
    /// A read of the whole entry is coming anyway, so until then its services need no watching.
    pub is_behind: Rc<Cell<bool>>,
    /// A pod's readiness gate waits for the next change, so no read waits long, and each wakes a pass.
    pub is_urgent: watch::Receiver<bool>,
    pub freshness: Rc<Freshness>,
    /// A held connection is the first thing to notice that the agent has died.
    pub ping_now: Rc<Notify>,
}

impl CatalogWatch {
    pub async fn run(mut self, feed: Feed) -> Infallible {
        loop {
            let node = self.node.borrow_and_update().clone();
            match node {
                Some(node) => self.follow(feed, &node).await,
                None => self.await_other_node().await,
            }
        }
    }

    async fn await_other_node(&mut self) {
        if self.node.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Until the name changes. A read is never abandoned, since its connection would stay open.
    async fn follow(&mut self, feed: Feed, node: &str) {
        // The shorter wait finds within a minute what wakes neither read, and a lost quorum.
        let wait = match feed {
            Feed::Services => secs(50),
            Feed::Checks => secs(300),
        };
        let (mut last, mut index, mut was_brief) = (None::<Fingerprint>, 0, false);
        let mut backoff = Backoff::new(millis(200), secs(55));
        while self.node.borrow_and_update().as_deref() == Some(node) {
            let (began, is_brief) = (Instant::now(), self.is_behind.get());
            // What woke a brief read has gone unseen, so the first full one does not wait.
            let after = if std::mem::replace(&mut was_brief, is_brief) && !is_brief { 0 } else { index };
            match self.consul.await_change(feed, node, is_brief, after, wait).await {
                Ok((next, mut now)) => {
                    // The index falls when the node is deleted, and 0 would not block.
                    index = next.max(1);
                    now =
                        last.filter(|_| is_brief).map_or(now, |last| Fingerprint { node: now.node, ..last });
                    let is_new = last != Some(now);
                    match last.replace(now) {
                        Some(before) if before.node != now.node => self.node_changed.notify_one(),
                        Some(_) if is_brief && *self.is_urgent.borrow() => self.changed.notify_one(),
                        Some(_) if is_brief => {}
                        Some(before) if before.digest == now.digest => self.freshness.catalog.confirm(),
                        _ => self.changed.notify_one(),
                    }
                    if is_brief || is_new {
                        backoff.reset();
                    } else if began.elapsed() >= wait {
                        backoff.reset();
                        continue;
                    }
                }
                Err(_) => {
                    (index, last) = (0, None);
                    self.freshness.catalog.note(false);
                    self.ping_now.notify_one();
                    self.node_changed.notify_one();
                }
            }
            // Other nodes' changes wake a node that has no services, so idle wakes must slow us down.
            let mut is_urgent = self.is_urgent.clone();
            let urgency = async {
                sleep(URGENT_PAUSE).await;
                is_urgent.wait_for(|is_urgent| *is_urgent && last.is_some()).await.is_ok()
            };
            tokio::select! {
                () = sleep(backoff.next_pause()) => {}
                true = urgency => {}
                () = self.await_other_node() => return,
            }
        }
    }
}
