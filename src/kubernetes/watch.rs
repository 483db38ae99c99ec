//! List, then watch, for ever.
//!
//! kube's own watcher does not say when a watch is open again, and without that a quiet node could
//! not tell a current list from a stale one.

use std::convert::Infallible;
use std::time::Duration;

use kube::api::WatchParams;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::client::{DEADLINE, Kubernetes};
use super::list::{ANY_VERSION, Admit, Listing, Position, Selection};
use super::reply::{PART_DEPTH, marked};
use crate::model::kubernetes::{Access, Change, KubeError, Object, Result};
use crate::util::clock::{Backoff, millis, secs};
use crate::util::sieve::{Sieve, reads};

/// Bookmarks come about once a minute, so a longer silence may be a dead connection.
const MAX_SILENCE: Duration = secs(90);

/// After etcd is restored from a backup, a watch from a version in its future is accepted and stays silent.
const MAX_STANDSTILL: Duration = secs(900);

/// A list that had no room is large, and will have none for a while.
const PAUSE_WHEN_FULL: Duration = secs(300);

#[derive(Deserialize)]
struct Event<T> {
    r#type: String,
    object: T,
}

/// What every event's object has, be it a bookmark or an error.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    metadata: Position,
    code: u16,
    message: String,
}

impl Kubernetes {
    pub async fn follow<T: Object>(
        &self,
        selection: &Selection,
        admit: Admit<'_, T>,
        mut on: impl FnMut(Change<T>),
    ) -> Infallible {
        let mut backoff = Backoff::new(millis(250), secs(15));
        let (mut version, mut moved_at) = (None, Instant::now());
        // The next list must be no older than this. Any will do at first.
        let mut floor = ANY_VERSION.to_owned();
        let mut throttled = None;
        loop {
            let (began, before) = (Instant::now(), version.clone());
            let mut listing = throttled.take().unwrap_or_else(|| Listing::cheap(selection, &floor));
            let ended = self.list_and_watch(selection, &mut listing, &mut version, admit, &mut on).await;
            // Starting over would add to the load that the API server is shedding.
            throttled = Some(listing).filter(|listing| {
                version.is_none() && listing.has_begun() && ended.as_ref().is_err_and(KubeError::is_throttled)
            });
            if version != before {
                (moved_at, floor) = (Instant::now(), version.clone().unwrap_or(floor));
            } else if moved_at.elapsed() > MAX_STANDSTILL
                || ended.as_ref().is_err_and(|error| error.detail.contains("Too large resource version"))
            {
                (version, floor) = (None, ANY_VERSION.into());
            }
            if ended.is_ok() && began.elapsed() > secs(5) {
                backoff.reset();
                continue;
            }
            if began.elapsed() > secs(30) {
                backoff.reset();
            }
            let is_full = ended.as_ref().is_err_and(KubeError::is_about_room);
            if let Err(error) = ended {
                // Our position has expired: routine once, and worth reporting if it goes on.
                let expired = error.code == Some(410) && version.take().is_some();
                if !expired || backoff.is_retrying() {
                    on(Change::Failed(error));
                }
            }
            version.take_if(|_| is_full);
            sleep(if is_full { PAUSE_WHEN_FULL } else { backoff.next_pause() }).await;
        }
    }

    /// Lists only when there is no version to go on from, since a list is what costs the API server.
    async fn list_and_watch<T: Object>(
        &self,
        selection: &Selection,
        listing: &mut Listing<T>,
        version: &mut Option<String>,
        admit: Admit<'_, T>,
        on: &mut impl FnMut(Change<T>),
    ) -> Result<()> {
        let version = match version {
            Some(version) => version,
            None => {
                let (objects, listed_at) = self.read_pages(selection, listing, DEADLINE, admit).await?;
                on(Change::Listed(objects));
                version.insert(listed_at)
            }
        };
        self.watch(selection, version, admit, on).await
    }

    async fn watch<T: Object>(
        &self,
        selection: &Selection,
        version: &mut String,
        admit: Admit<'_, T>,
        on: &mut impl FnMut(Change<T>),
    ) -> Result<()> {
        let access = selection.access("watch");
        let params = WatchParams {
            field_selector: selection.fields.clone(),
            label_selector: selection.labels.clone(),
            timeout: Some(fastrand::u32(200..290)),
            ..WatchParams::default()
        };
        let request = selection.request().watch(&params, version);
        let mut reply = self.open(DEADLINE, access, request).await?;
        on(Change::Watching);
        let mut line =
            Sieve::new(|path| reads::<Event<T>>(path) || reads::<Event<Envelope>>(path), PART_DEPTH + 1);
        while let Some(chunk) = timeout(MAX_SILENCE, reply.chunk()).await.unwrap_or(Ok(None))? {
            for text in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.feed(text).map_err(|cause| reply.error(cause))?;
                if text.ends_with(b"\n") {
                    let (change, Position { resource_version, .. }) = read_event(access, line.take(), admit)?;
                    on(change);
                    if !resource_version.is_empty() {
                        *version = resource_version;
                    }
                }
            }
        }
        if line.is_empty() { Ok(()) } else { Err(reply.error("the watch broke off inside an event")) }
    }
}

fn read_event<T: Object>(
    access: Access,
    mut line: Sieve,
    admit: Admit<'_, T>,
) -> Result<(Change<T>, Position)> {
    let unreadable = |cause| KubeError::new(access, cause);
    let Event::<Envelope> { r#type, object: envelope } = line.decode().map_err(unreadable)?;
    let mut object =
        || line.decode().and_then(|event: Event<T>| marked(event.object, &line)).map_err(unreadable);
    let change = match r#type.as_str() {
        "ADDED" | "MODIFIED" => Change::Applied(admit(object()?).ok_or_else(|| KubeError::no_room(access))?),
        "DELETED" => Change::Deleted(object()?),
        "ERROR" => return Err(KubeError::answered(access, envelope.code, &envelope.message)),
        _ => Change::Watching,
    };
    Ok((change, envelope.metadata))
}
