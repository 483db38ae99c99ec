//! What the operator's commands ask of Kubernetes, with the operator's own credentials.

use std::time::Duration;

use hyper::Request;
use kube::api::{ListParams, PostParams};
use kube::core::request::Error::BuildRequest;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::client::{Kubernetes, MAX_REPLY};
use super::watch::Selection;
use crate::model::kubernetes::{Access, KubeError, Pod, PodName};
use crate::util::clock::secs;

const LIST_PODS: Access = Access { verb: "list", resource: "pods" };
const ASK_POD: Access = Access { verb: "get", resource: "pods/proxy" };
/// A laptop may be far from its cluster.
const LONG_DEADLINE: Duration = secs(20);

impl Kubernetes {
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
            let page: Page<T> = self.call_within(LONG_DEADLINE, MAX_REPLY, LIST_PODS, request).await?;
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
        self.call_within(
            deadline,
            MAX_REPLY,
            ASK_POD,
            Request::get(path).body(Vec::new()).map_err(BuildRequest),
        )
        .await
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
        let review: Value = self.call(Access { verb: "create", resource: reviews }, request).await?;
        Ok(review.pointer("/status/allowed") == Some(&Value::Bool(true)))
    }
}
