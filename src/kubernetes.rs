//! The Kubernetes edge. The `kube` crate's types stop here.

mod event;
mod injected;
mod node;
mod operator;
mod pod;
mod pods;
mod secret;
mod services;
mod watch;

use futures_util::{AsyncBufRead, AsyncReadExt};
use hyper::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;

pub use self::event::Event;
pub use self::injected::{Injected, MESH_PREFIX};
pub use self::node::Node;
pub use self::pod::{Pod, PodName};
pub use self::pods::{OwnPod, Pods, is_being_deleted, live_pod, watch_pods};
pub use self::secret::{Secret, SecretHead, SecretName};
#[cfg(test)]
pub use self::services::Named;
pub use self::services::{Followed, Namespace, Service, ServicePort};
pub use self::watch::Change;
use crate::clock::secs;
use crate::condition::{Condition, Reason};
use crate::config::{BadSetting, variable};
use crate::text::{excerpt, json_fault, root_cause};

/// The most that one reply, or one watch event, may hold.
const LARGEST_REPLY: u64 = 16 << 20;
const DEADLINE: std::time::Duration = secs(10);

/// A verb on a resource, as RBAC names them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub verb: &'static str,
    pub resource: &'static str,
}

/// A call to the API server that failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub access: Access,
    /// The HTTP status, if the server answered with one.
    pub code: Option<u16>,
    pub detail: String,
}

impl Trouble {
    fn new(access: Access, detail: impl Into<String>) -> Self {
        Self { access, code: None, detail: detail.into() }
    }

    fn too_large(access: Access, limit: u64) -> Self {
        Self { code: Some(413), ..Self::new(access, format!("the reply is over {} MiB", limit >> 20)) }
    }

    fn answered(access: Access, code: u16, message: &str) -> Self {
        Self { access, code: Some(code), detail: format!("HTTP {code}: {}", excerpt(message, 300)) }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    pub fn condition(&self) -> Condition {
        let Access { verb, resource } = self.access;
        if self.is_forbidden() {
            let message = format!("Kubernetes does not let us {verb} {resource} ({})", self.detail);
            Condition::new(Reason::Forbidden, message).about(format!("{verb} {resource}"))
        } else {
            let message = format!("cannot {verb} {resource}: {}", self.detail);
            Condition::new(Reason::KubernetesUnreachable, message).about(resource)
        }
    }
}

#[derive(Clone)]
pub struct Kubernetes(kube::Client);

impl Kubernetes {
    /// Through `KUBECONFIG`, else in-cluster. Makes no network call.
    pub async fn from_environment() -> Result<Self, BadSetting> {
        let bad = |cause: String| BadSetting::new("KUBECONFIG", cause);
        let mut config = match variable("KUBECONFIG") {
            Some(paths) => {
                let mut merged = Kubeconfig::default();
                for path in std::env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()) {
                    merged = Kubeconfig::read_from(&path)
                        .and_then(|next| merged.merge(next))
                        .map_err(|error| bad(format!("{}: {}", path.display(), kubeconfig_fault(&error))))?;
                }
                kube::Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default())
                    .await
                    .map_err(|error| bad(kubeconfig_fault(&error)))?
            }
            None => kube::Config::incluster().map_err(|error| {
                bad(format!("is not set, and this is no pod with a service account token: {error}"))
            })?,
        };
        // As in-cluster: HTTPS_PROXY is for the world outside, and the API server is not there.
        config.proxy_url = None;
        Self::new(config).map_err(bad)
    }

    fn new(mut config: kube::Config) -> Result<Self, String> {
        // kube would retry 429, 503 and 504 in silence, and an outage must be reported.
        config.default_retry = false;
        kube::Client::try_from(config).map(Self).map_err(|error| root_cause(&error))
    }

    async fn open(
        &self,
        access: Access,
        request: Request<Vec<u8>>,
    ) -> Result<impl AsyncBufRead + Unpin, Trouble> {
        match within_deadline(access, self.0.request_stream(request)).await? {
            Ok(body) => Ok(Box::pin(body)),
            Err(kube::Error::Api(status)) => Err(Trouble::answered(access, status.code, &status.message)),
            Err(error) => Err(Trouble::new(access, root_cause(&error))),
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        access: Access,
        request: Request<Vec<u8>>,
    ) -> Result<T, Trouble> {
        self.call_up_to(LARGEST_REPLY, access, request).await
    }

    async fn call_up_to<T: DeserializeOwned>(
        &self,
        limit: u64,
        access: Access,
        request: Request<Vec<u8>>,
    ) -> Result<T, Trouble> {
        let mut body = self.open(access, request).await?.take(limit);
        let mut json = Vec::new();
        within_deadline(access, futures_util::io::copy_buf(&mut body, &mut json))
            .await?
            .map_err(|error| Trouble::new(access, root_cause(&error)))?;
        if body.limit() == 0 {
            return Err(Trouble::too_large(access, limit));
        }
        decode(access, &json)
    }
}

/// A YAML error quotes the lines around it, and those may hold a credential.
fn kubeconfig_fault(error: &kube::config::KubeconfigError) -> String {
    error.to_string().lines().next().map(|line| excerpt(line, 300)).unwrap_or_default()
}

async fn within_deadline<T>(access: Access, work: impl Future<Output = T>) -> Result<T, Trouble> {
    tokio::time::timeout(DEADLINE, work)
        .await
        .map_err(|_| Trouble::new(access, format!("no answer in {DEADLINE:?}")))
}

fn decode<T: DeserializeOwned>(access: Access, json: &[u8]) -> Result<T, Trouble> {
    serde_json::from_slice(json).map_err(|error| Trouble::new(access, json_fault(&error)))
}
