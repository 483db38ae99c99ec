//! Reads a reply of Consul's: a small one whole, and a list item by item.

use std::error::Error;
use std::io;
use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use crate::model::consul::{ConnectionFault, ConsulError, ErrorKind, Purpose, Result};
use crate::util::json::{Item, Splitter};
use crate::util::text::{json_error, root_cause};

const MAX_REPLY: usize = 2 << 20;
/// Of one service, check or member. The servers take no larger write by default.
const MAX_ITEM: usize = 512 << 10;

pub struct Reply {
    pub purpose: Purpose,
    pub body: Vec<u8>,
    pub index: u64,
    /// Consul 1.11 and later say when ACLs hid part of a result. Its absence proves nothing.
    pub filtered: bool,
}

impl Reply {
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|e| ConsulError::new(ErrorKind::Failed, self.purpose, &json_error(&e)))
    }
}

/// A reply whose body is still to come. It is read to its end even if nobody wants it any more: hanging up
/// earns the agent a SIGPIPE, and one that is leaving takes any signal as an order to exit at once.
pub struct Incoming {
    pub status: u16,
    index: u64,
    filtered: bool,
    /// `None` once it has ended.
    response: Option<Response>,
    failure: Failure,
}

/// What it takes to say why an exchange broke.
#[derive(Clone, Copy)]
struct Failure {
    purpose: Purpose,
    deadline: Duration,
    if_broken: ErrorKind,
}

impl Failure {
    fn of(self, kind: ErrorKind, detail: &str) -> ConsulError {
        ConsulError::new(kind, self.purpose, detail)
    }

    fn broken(self, error: reqwest::Error) -> ConsulError {
        let fault = connection_fault(&error);
        let broken = match (error.is_connect(), error.is_timeout()) {
            (true, _) => self.of(ErrorKind::Unreachable, &root_cause(&error.without_url())),
            (false, true) => self.of(ErrorKind::TimedOut, &format!("no answer in {:.0?}", self.deadline)),
            (false, false) => self.of(self.if_broken, &root_cause(&error.without_url())),
        };
        ConsulError { fault, ..broken }
    }
}

fn connection_fault(error: &(dyn Error + 'static)) -> Option<ConnectionFault> {
    use rustls::CertificateError::{BadSignature, UnknownIssuer};
    match (error.downcast_ref::<io::Error>(), error.downcast_ref::<rustls::Error>()) {
        (Some(io), _) if io.kind() == io::ErrorKind::ConnectionRefused => Some(ConnectionFault::ClosedPort),
        // Its `source` would skip the error that it wraps.
        (Some(io), _) => connection_fault(io.get_ref()?),
        // A rotated root can keep its name, and then the signature is what fails.
        (_, Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature))) => {
            Some(ConnectionFault::UnknownIssuer)
        }
        (_, Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_))) => {
            Some(ConnectionFault::Certificate)
        }
        (_, Some(_)) => Some(ConnectionFault::Handshake),
        (None, None) => connection_fault(error.source()?),
    }
}

impl Incoming {
    pub async fn of(
        request: RequestBuilder,
        purpose: Purpose,
        deadline: Duration,
        if_broken: ErrorKind,
    ) -> Result<Self> {
        let failure = Failure { purpose, deadline, if_broken };
        let head = tokio::spawn(async move {
            let response = request.timeout(deadline).send().await.map_err(|error| failure.broken(error))?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
            Ok(Self {
                status: response.status().as_u16(),
                index: header("x-consul-index").and_then(|index| index.parse().ok()).unwrap_or(0),
                filtered: header("x-consul-results-filtered-by-acls") == Some("true"),
                response: Some(response),
                failure,
            })
        });
        head.await.unwrap_or_else(|error| Err(failure.of(ErrorKind::Failed, &error.to_string())))
    }

    pub async fn whole(mut self) -> Result<Reply> {
        let (mut body, failure) = (Vec::new(), self.failure);
        self.read(|chunk| {
            if body.len() + chunk.len() > MAX_REPLY {
                return Err(
                    failure.of(ErrorKind::Refused, &format!("the reply is over {} MiB", MAX_REPLY >> 20))
                );
            }
            body.extend_from_slice(chunk);
            Ok(())
        })
        .await?;
        Ok(self.with(body))
    }

    /// Hands over the items of the reply, or of its `field`. The body that is returned has that list empty.
    pub async fn split(
        mut self,
        field: Option<&str>,
        each: &mut dyn FnMut(Item) -> Result<(), String>,
    ) -> Result<Reply> {
        let (mut splitter, failure) = (Splitter::new(field, MAX_ITEM), self.failure);
        self.read(|chunk| splitter.feed(chunk, each).map_err(|cause| failure.of(ErrorKind::Failed, &cause)))
            .await?;
        let reply = self.with(splitter.finish());
        // Only an empty list, `null` or the object around the list may be left.
        match reply.json::<&RawValue>()?.get().starts_with(['[', '{', 'n']) {
            true => Ok(reply),
            false => Err(failure.of(ErrorKind::Failed, "the reply is not a list")),
        }
    }

    async fn read(&mut self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while let Some(response) = &mut self.response {
            match response.chunk().await.map_err(|error| self.failure.broken(error))? {
                Some(chunk) => take(&chunk)?,
                None => self.response = None,
            }
        }
        Ok(())
    }

    fn with(&self, body: Vec<u8>) -> Reply {
        Reply { purpose: self.failure.purpose, body, index: self.index, filtered: self.filtered }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some((mut response, runtime)) = self.response.take().zip(Handle::try_current().ok()) {
            runtime.spawn(async move { while let Ok(Some(_)) = response.chunk().await {} });
        }
    }
}
