//! One HTTP exchange with the API server: deadline, size limit, and the sorting of errors.

use futures_util::{AsyncBufRead, AsyncReadExt};
use hyper::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;

use crate::model::kubernetes::{Access, KubeError};
use crate::util::clock::secs;
use crate::util::setting::{BadSetting, variable};
use crate::util::text::{excerpt, json_error, root_cause};

/// The most that one reply, or one watch event, may hold.
pub const MAX_REPLY: u64 = 16 << 20;
const DEADLINE: std::time::Duration = secs(10);

#[derive(Clone)]
pub struct Kubernetes(pub kube::Client);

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
                        .map_err(|error| bad(format!("{}: {}", path.display(), kubeconfig_error(&error))))?;
                }
                kube::Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default())
                    .await
                    .map_err(|error| bad(kubeconfig_error(&error)))?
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

    pub async fn open(
        &self,
        access: Access,
        request: Request<Vec<u8>>,
    ) -> Result<impl AsyncBufRead + Unpin, KubeError> {
        match within_deadline(access, self.0.request_stream(request)).await? {
            Ok(body) => Ok(Box::pin(body)),
            Err(kube::Error::Api(status)) => Err(KubeError::answered(access, status.code, &status.message)),
            Err(error) => Err(KubeError::new(access, root_cause(&error))),
        }
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        access: Access,
        request: Request<Vec<u8>>,
    ) -> Result<T, KubeError> {
        self.call_up_to(MAX_REPLY, access, request).await
    }

    pub async fn call_up_to<T: DeserializeOwned>(
        &self,
        limit: u64,
        access: Access,
        request: Request<Vec<u8>>,
    ) -> Result<T, KubeError> {
        let mut body = self.open(access, request).await?.take(limit);
        let mut json = Vec::new();
        within_deadline(access, futures_util::io::copy_buf(&mut body, &mut json))
            .await?
            .map_err(|error| KubeError::new(access, root_cause(&error)))?;
        if body.limit() == 0 {
            return Err(KubeError::too_large(access, limit));
        }
        decode(access, &json)
    }
}

/// A YAML error quotes the lines around it, and those may hold a credential.
pub fn kubeconfig_error(error: &kube::config::KubeconfigError) -> String {
    error.to_string().lines().next().map(|line| excerpt(line, 300)).unwrap_or_default()
}

async fn within_deadline<T>(access: Access, work: impl Future<Output = T>) -> Result<T, KubeError> {
    tokio::time::timeout(DEADLINE, work)
        .await
        .map_err(|_| KubeError::new(access, format!("no answer in {DEADLINE:?}")))
}

pub fn decode<T: DeserializeOwned>(access: Access, json: &[u8]) -> Result<T, KubeError> {
    serde_json::from_slice(json).map_err(|error| KubeError::new(access, json_error(&error)))
}
