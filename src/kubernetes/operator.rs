//! What the operator's commands ask of Kubernetes, with the operator's own credentials.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::AsyncReadExt;
use hyper::Request;
use kube::api::{ListParams, PostParams};
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::client::{Kubernetes, MAX_REPLY, decode, kubeconfig_error};
use super::watch::Selection;
use crate::model::kubernetes::{Access, KubeError, Pod, PodName};
use crate::util::clock::secs;
use crate::util::setting::variable;
use crate::util::text::{excerpt, quoted, root_cause, some_of};

const LIST_PODS: Access = Access { verb: "list", resource: "pods" };
const ASK_POD: Access = Access { verb: "get", resource: "pods/proxy" };
/// A laptop may be far from its cluster.
const DEADLINE: Duration = secs(20);

impl Kubernetes {
    /// As kubectl finds a cluster: `file`, else `KUBECONFIG`, else `~/.kube/config`, else in-cluster.
    pub async fn for_operator(file: Option<PathBuf>, context: Option<String>) -> Result<Self, String> {
        let usual = || match variable("KUBECONFIG") {
            Some(paths) => std::env::split_paths(&paths).collect(),
            None => Vec::from_iter(variable("HOME").map(|home| PathBuf::from(home).join(".kube/config"))),
        };
        let paths =
            file.map_or_else(|| usual().into_iter().filter(|p| p.exists()).collect(), |file| vec![file]);
        let mut config = if paths.is_empty() && context.is_none() {
            kube::Config::incluster()
                .map_err(|_| "no file is at KUBECONFIG or ~/.kube/config, and this is no pod".to_owned())?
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
        config.default_retry = false;
        kube::Client::try_from(config).map(Self).map_err(|error| harmless_cause(&error))
    }

    pub fn default_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    pub async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, KubeError> {
        let fields = Some(format!("spec.nodeName={node}"));
        Ok(self.list(&Selection { resource: "pods", fields, ..Selection::default() }).await?.0)
    }

    /// In larger pages than the sidecar's, since here round trips cost more than memory.
    pub async fn pods_labelled<T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<T>, KubeError> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: kube::core::ListMeta,
            items: Option<Vec<T>>,
        }
        let path = namespace.map_or("/api/v1/pods".into(), |name| format!("/api/v1/namespaces/{name}/pods"));
        let (mut params, mut pods) = (ListParams::default().labels(selector).limit(250), Vec::new());
        loop {
            let request = kube::core::Request::new(&path).list(&params);
            let page: Page<T> = self.ask(LIST_PODS, request, DEADLINE).await?;
            pods.extend(page.items.into_iter().flatten());
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(pods);
            }
        }
    }

    /// A pod's `/status`, through the API server.
    pub async fn status_of<T: DeserializeOwned>(
        &self,
        PodName { namespace, name }: &PodName,
        port: u16,
        deadline: Duration,
    ) -> Result<T, KubeError> {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/status");
        self.ask(ASK_POD, Request::get(path).body(Vec::new()), deadline).await
    }

    /// Whether `account`, or else the caller, has that access. The API server stores nothing.
    pub async fn allows(
        &self,
        account: Option<&(String, String)>,
        Access { verb, resource }: Access,
        namespace: Option<&str>,
    ) -> Result<bool, KubeError> {
        let attributes = json!({"verb": verb, "resource": resource, "namespace": namespace});
        let (reviews, spec) = match account {
            None => ("selfsubjectaccessreviews", json!({"resourceAttributes": attributes})),
            Some((home, name)) => {
                let user = format!("system:serviceaccount:{home}:{name}");
                let groups = [
                    "system:authenticated",
                    "system:serviceaccounts",
                    &format!("system:serviceaccounts:{home}"),
                ];
                (
                    "subjectaccessreviews",
                    json!({"resourceAttributes": attributes, "user": user, "groups": groups}),
                )
            }
        };
        let request = kube::core::Request::new(format!("/apis/authorization.k8s.io/v1/{reviews}"))
            .create(&PostParams::default(), json!({"spec": spec}).to_string().into());
        let review: Value = self.ask(Access { verb: "create", resource: reviews }, request, secs(10)).await?;
        Ok(review.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }

    /// One deadline covers the whole exchange.
    async fn ask<T: DeserializeOwned>(
        &self,
        access: Access,
        request: Result<Request<Vec<u8>>, impl Error>,
        deadline: Duration,
    ) -> Result<T, KubeError> {
        let request = request.map_err(|error| KubeError::new(access, error.to_string()))?;
        let exchange = async {
            let body = self.0.request_stream(request).await.map_err(|error| match error {
                kube::Error::Api(status) => KubeError::answered(access, status.code, &status.message),
                error => KubeError::new(access, harmless_cause(&error)),
            })?;
            let mut json = Vec::new();
            match Box::pin(body).take(MAX_REPLY).read_to_end(&mut json).await {
                Ok(length) if length as u64 == MAX_REPLY => Err(KubeError::too_large(access, MAX_REPLY)),
                Ok(_) => decode(access, &json),
                Err(error) => Err(KubeError::new(access, root_cause(&error))),
            }
        };
        let late = || KubeError::new(access, format!("no answer in {deadline:?}"));
        tokio::time::timeout(deadline, exchange).await.map_err(|_| late())?
    }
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
