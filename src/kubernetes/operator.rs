//! What the operator's commands ask of Kubernetes, with the operator's own credentials.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::Request;
use k8s_openapi::ByteString;
use kube::api::{GetParams, Patch, PatchParams, PostParams};
use kube::core::request::Error::BuildRequest;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::client::Kubernetes;
use super::list::{Listing, Selection};
use super::reply::within;
use super::secret::SecretName;
use crate::model::consul::Token;
use crate::model::kubernetes::{Access, KubeError, Object, Pod, PodName, Result, api_group};
use crate::util::clock::secs;
use crate::util::text::json_error;

const ASK_POD: Access = Access { verb: "get", resource: "pods/proxy" };
const GET_SECRET: Access = Access { verb: "get", resource: "secrets" };
const ATTACH: Access = Access { verb: "patch", resource: "pods/ephemeralcontainers" };
const MAX_ANSWER: usize = 16 << 20;
/// A laptop may be far from its cluster.
const LONG_DEADLINE: Duration = secs(20);

/// An HTTP port of a pod.
pub struct PodPort {
    pub pod: PodName,
    pub port: u16,
    pub is_https: bool,
}

impl Kubernetes {
    pub async fn pods_on(&self, node: &str) -> Result<Vec<Pod>> {
        Ok(self.list(&Selection::pods_on(node)).await?.0)
    }

    pub async fn pods_labelled<T: Object>(&self, namespace: Option<&str>, selector: &str) -> Result<Vec<T>> {
        let (namespace, labels) = (namespace.map(Into::into), Some(selector.into()));
        let selection = Selection { resource: "pods", namespace, labels, fields: None };
        Ok(self.read_pages(&selection, &mut Listing::consistent(&selection), LONG_DEADLINE, &Some).await?.0)
    }

    /// From the cache, since etcd would be scanned for them.
    pub async fn pods_with_field<T: Object>(
        &self,
        namespace: Option<String>,
        field: String,
    ) -> Result<Vec<T>> {
        self.list_cached(&Selection { resource: "pods", namespace, fields: Some(field), labels: None }, &Some)
            .await
    }

    /// Empty if the Secret lacks that key.
    pub async fn secret_value(&self, secret: &SecretName, key: &str) -> Result<Vec<u8>> {
        #[derive(Deserialize)]
        struct Content {
            #[serde(default)]
            data: BTreeMap<String, ByteString>,
        }
        let request = secret.selection().request().get(&secret.name, &GetParams::default());
        let mut content: Content = self.call(GET_SECRET, request).await?;
        Ok(content.data.remove(key).unwrap_or_default().0)
    }

    /// Gets JSON from a pod, through the API server. That verifies no certificate of the pod's.
    pub async fn ask_pod<T: DeserializeOwned>(
        &self,
        PodPort { pod: PodName { namespace, name }, port, is_https }: &PodPort,
        path: &str,
        token: Option<(&str, &Token)>,
        deadline: Duration,
    ) -> Result<T> {
        let scheme = if *is_https { "https:" } else { "" };
        let mut request =
            Request::get(format!("/api/v1/namespaces/{namespace}/pods/{scheme}{name}:{port}/proxy/{path}"));
        if let Some((header, token)) = token {
            request = request.header(header, token.expose());
        }
        let request = request.body(Vec::new()).map_err(BuildRequest);
        let read = async { self.open(deadline, ASK_POD, request).await?.bytes(MAX_ANSWER).await };
        let json = within(deadline, ASK_POD, read).await?;
        serde_json::from_slice(&json).map_err(|error| KubeError::new(ASK_POD, json_error(&error)))
    }

    /// Adds them to those that the pod has.
    pub async fn add_ephemeral_containers(&self, pod: &PodName, containers: &[Value]) -> Result<()> {
        let patch = Patch::Strategic(json!({"spec": {"ephemeralContainers": containers}}));
        let pods = Selection::named("pods", &pod.namespace, &pod.name).request();
        let request =
            pods.patch_subresource("ephemeralcontainers", &pod.name, &PatchParams::default(), &patch);
        self.call::<IgnoredAny>(ATTACH, request).await.map(drop)
    }

    /// Whether `account`, or else the caller, has that access. The API server stores nothing.
    pub async fn allows(
        &self,
        account: Option<&(String, String)>,
        Access { verb, resource }: Access,
        namespace: Option<&str>,
    ) -> Result<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({"verb": verb, "group": api_group(resource), "resource": resource,
            "subresource": subresource, "namespace": namespace});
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
