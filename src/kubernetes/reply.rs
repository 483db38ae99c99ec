//! Reads the body of a reply from the API server, in bounded memory.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::client::Body;
use serde::de::DeserializeOwned;

use crate::model::kubernetes::{Access, KubeError, Object, Result};
use crate::util::sieve::{Sieve, reads};
use crate::util::text::root_cause;

/// An object's parts are the fields of its `metadata`, `spec` and `status`.
pub const PART_DEPTH: usize = 2;
const UNREADABLE: &str = "an object is too large, or has a field of an unexpected type";

pub struct Reply {
    pub access: Access,
    pub body: Body,
}

impl Reply {
    /// Returns the next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let frame = self.body.frame().await.transpose().map_err(|error| self.error(root_cause(&error)))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub async fn bytes(mut self, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if bytes.len() + chunk.len() > limit {
                return Err(self.error(format!("the reply is over {} MiB", limit >> 20)));
            }
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    /// Decodes one object, which must have all the fields that `T` reads.
    pub async fn object<T: DeserializeOwned>(mut self) -> Result<T> {
        let mut sieve = Sieve::new(reads::<T>, PART_DEPTH);
        while let Some(chunk) = self.chunk().await? {
            sieve.feed(&chunk).map_err(|cause| self.error(cause))?;
        }
        let object = sieve.decode().map_err(|cause| self.error(cause))?;
        if sieve.is_partial() { Err(self.error(UNREADABLE)) } else { Ok(object) }
    }

    pub fn error(&self, cause: impl Into<String>) -> KubeError {
        KubeError::new(self.access, cause)
    }
}

/// Marks an object of a list or a watch as partial, if its sieve has left out a part.
pub fn marked<T: Object>(object: T, sieve: &Sieve) -> Result<T, String> {
    if sieve.is_partial() { object.partial().ok_or_else(|| UNREADABLE.into()) } else { Ok(object) }
}

pub async fn within<T>(
    deadline: Duration,
    access: Access,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| KubeError::new(access, format!("no answer in {deadline:?}"));
    tokio::time::timeout(deadline, work).await.map_err(late)?
}
