//! Finding the API server, and one HTTP exchange with it: deadline, throttling, and the sorting of errors.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use hyper::body::Bytes;
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{AuthError, Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::Status;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};
use tower::{BoxError, ServiceBuilder};

use super::reply::{Reply, within};
use super::throttle::{Throttles, retry_after};
use crate::model::kubernetes::{Access, KubeError, Result};
use crate::util::clock::secs;
use crate::util::setting::{BadSetting, variable};
use crate::util::text::{excerpt, quoted, root_cause, some_of};

const READ_BUFFER: usize = 16 << 10;
const MAX_REFUSAL: usize = 1 << 20;
pub const DEADLINE: Duration = secs(10);

/// As kube's builders return it.
pub type Request = Result<hyper::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone)]
pub struct Kubernetes {
    client: kube::Client,
    throttles: Throttles,
}

impl Kubernetes {
    /// For the sidecar: through `KUBECONFIG`, else in-cluster. Makes no network call.
    pub async fn from_environment() -> Result<Self, BadSetting> {
        let paths = kubeconfig_paths().unwrap_or_default();
        let client = Self::new(
            paths,
            None,
            "is not set, and this is no pod with a service account token",
            lean_client,
        );
        client.await.map_err(|cause| BadSetting::new("KUBECONFIG", cause))
    }

    /// As kubectl finds a cluster: `file`, else `KUBECONFIG`, else `~/.kube/config`, else in-cluster.
    pub async fn for_operator(file: Option<PathBuf>, context: Option<String>) -> Result<Self, String> {
        let home = || Vec::from_iter(variable("HOME").map(|home| PathBuf::from(home).join(".kube/config")));
        let usual =
            || kubeconfig_paths().unwrap_or_else(home).into_iter().filter(|path| path.exists()).collect();
        let paths = file.map_or_else(usual, |file| vec![file]);
        Self::new(
            paths,
            context,
            "no file is at KUBECONFIG or ~/.kube/config, and this is no pod",
            kube::Client::try_from,
        )
        .await
    }

    /// In-cluster if there are no `paths`.
    async fn new(
        paths: Vec<PathBuf>,
        context: Option<String>,
        if_no_pod: &str,
        connect: fn(kube::Config) -> kube::Result<kube::Client>,
    ) -> Result<Self, String> {
        let mut config = if paths.is_empty() && context.is_none() {
            kube::Config::incluster().map_err(|error| format!("{if_no_pod}: {error}"))?
        } else {
            let mut merged = Kubeconfig::default();
            for path in paths {
                let next = Kubeconfig::read_from(&path).and_then(|next| merged.merge(next));
                merged = next.map_err(|error| format!("{}: {}", path.display(), kubeconfig_error(&error)))?;
            }
            let known = || merged.contexts.iter().map(|context| &context.name);
            if let Some(name) = context.as_ref().filter(|name| !known().any(|known| known == *name)) {
                return Err(format!("no context is named {}; there are: {}", quoted(name), some_of(known())));
            }
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(|e| kubeconfig_error(&e))?
        };
        // kube would retry 429, 503 and 504 for minutes in silence, and an outage must be reported.
        config.default_retry = false;
        let client = connect(config).map_err(|error| harmless_cause(&error))?;
        Ok(Self { client, throttles: Throttles::default() })
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Returns a successful reply whose body is still to be read. A throttled request is sent again when the
    /// API server asks, or fails at once if that is past the deadline. Each sending has the whole deadline for
    /// its answer, or one that followed a pause would be given up while the API server worked on it.
    pub(super) async fn open(&self, deadline: Duration, access: Access, request: Request) -> Result<Reply> {
        let request = request.map_err(|error| KubeError::new(access, error.to_string()))?.map(Bytes::from);
        let (path, end) = (request.uri().path(), Instant::now() + deadline);
        loop {
            match self.throttles.of(path) {
                Some((until, refusal)) if until >= end => return Err(KubeError { access, ..refusal }),
                Some((until, _)) => sleep_until(until).await,
                None => {}
            }
            if let Some(reply) = within(deadline, access, self.send(access, &request)).await? {
                return Ok(reply);
            }
        }
    }

    /// `None` if the request was throttled.
    async fn send(&self, access: Access, request: &hyper::Request<Bytes>) -> Result<Option<Reply>> {
        let sent = self.client.send(request.clone().map(Body::from)).await;
        let (head, body) = sent.map_err(|error| KubeError::new(access, harmless_cause(&error)))?.into_parts();
        let reply = Reply { access, body };
        if head.status.is_success() {
            return Ok(Some(reply));
        }
        let message = refusal_message(&reply.bytes(MAX_REFUSAL).await.unwrap_or_default());
        let refusal = KubeError::answered(access, head.status.as_u16(), &message);
        let Some(pause) = retry_after(head.status, &head.headers) else { return Err(refusal) };
        self.throttles.note(request.uri().path(), pause, refusal);
        Ok(None)
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, access: Access, request: Request) -> Result<T> {
        let reply = self.open(DEADLINE, access, request).await?;
        within(DEADLINE, access, reply.object()).await
    }
}

/// kube's own client lets each connection's buffer grow to 400 KB, and the sidecar has a connection for each
/// namespace. This one also ignores HTTPS_PROXY, which in a pod leads to the world outside.
fn lean_client(config: kube::Config) -> kube::Result<kube::Client> {
    let http = HttpClient::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(READ_BUFFER)
        .build(config.rustls_https_connector()?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}

/// Flow control, and proxies in front of the API server, answer in plain text.
fn refusal_message(body: &[u8]) -> String {
    serde_json::from_slice(body)
        .map_or_else(|_| String::from_utf8_lossy(body).into(), |status: Status| status.message)
}

fn kubeconfig_paths() -> Option<Vec<PathBuf>> {
    Some(
        std::env::split_paths(&variable("KUBECONFIG")?).filter(|path| !path.as_os_str().is_empty()).collect(),
    )
}

/// A YAML error quotes the lines around it, and those may hold a credential.
fn kubeconfig_error(error: &KubeconfigError) -> String {
    error.to_string().lines().next().map(|line| excerpt(line, 300)).unwrap_or_default()
}

/// kube's own words for a credential plugin's failure quote its environment and its output.
fn harmless_cause(error: &kube::Error) -> String {
    let mut chain = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    match chain.find_map(|error| error.downcast_ref::<AuthError>()) {
        Some(AuthError::AuthExecRun { out, .. }) => {
            let said = excerpt(&String::from_utf8_lossy(&out.stderr), 300);
            format!("the credential plugin failed with {} {said}", out.status).trim_end().into()
        }
        Some(AuthError::AuthExecParse(_)) => "the credential plugin printed no ExecCredential".into(),
        Some(AuthError::AuthExecStart(cause)) => format!("cannot start the credential plugin: {cause}"),
        _ => root_cause(error),
    }
}
