//! Blocking reads that say when this node's catalog entry has changed. They carry no data.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::consul::{Consul, Feed};
use crate::util::clock::{Backoff, millis, secs};

#[derive(Clone)]
pub struct CatalogWatch {
    pub consul: Rc<Consul>,
    /// The node's name, while the catalog can be read. The passes find out when it can be again.
    pub node: watch::Receiver<Option<String>>,
    pub changed: Rc<Notify>,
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
        let (hasher, mut content, mut gist, mut index) = (RandomState::new(), None, None, 0);
        let mut backoff = Backoff::new(millis(200), secs(55));
        while self.node.borrow_and_update().as_deref() == Some(node) {
            let began = Instant::now();
            match self.consul.await_change(feed, node, index, wait).await {
                Ok((next, body)) => {
                    // The index falls when the node is deleted, and 0 would not block.
                    index = next.max(1);
                    let hash = Some(hasher.hash_one(&body));
                    if std::mem::replace(&mut content, hash) != hash {
                        let now = feed.statuses(&body).map(|statuses| hasher.hash_one(statuses));
                        if std::mem::replace(&mut gist, now) != now || now.is_none() {
                            self.changed.notify_one();
                        }
                        backoff.reset();
                    } else if began.elapsed() >= wait {
                        backoff.reset();
                        continue;
                    }
                }
                Err(_) => {
                    (index, content, gist) = (0, None, None);
                    self.ping_now.notify_one();
                    self.changed.notify_one();
                }
            }
            // Other nodes' changes wake a node that has no services, so idle wakes must slow us down.
            if timeout(backoff.next_pause(), self.await_other_node()).await.is_ok() {
                return;
            }
        }
    }
}
