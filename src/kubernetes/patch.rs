//! The sidecar's writes to its Node and to pods. Each names only what it changes, so other writers lose nothing.

use hyper::header::{CONTENT_TYPE, HeaderValue};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::Kubernetes;
use crate::model::kubernetes::{Access, KubeCondition, Node, Pod, Result, STARTUP_TAINT, Truth};

const PATCH_NODE: Access = Access { verb: "patch", resource: "nodes" };
const PATCH_NODE_STATUS: Access = Access { verb: "patch", resource: "nodes/status" };
const PATCH_POD_STATUS: Access = Access { verb: "patch", resource: "pods/status" };

fn params() -> PatchParams {
    PatchParams { field_manager: Some("consul-tender".into()), ..PatchParams::default() }
}

/// A strategic merge patch, which merges conditions by their type. `times` are the fields to set to the present.
fn with_condition(metadata: Value, condition: &KubeCondition, times: &[&str]) -> Patch<Value> {
    let (mut condition, now) =
        (json!(condition), json!(Timestamp::from_second(Timestamp::now().as_second()).ok()));
    if let Some(fields) = condition.as_object_mut() {
        fields.extend(times.iter().map(|key| (key.to_string(), now.clone())));
    }
    Patch::Strategic(json!({"metadata": metadata, "status": {"conditions": [condition]}}))
}

fn transition(old: Option<&KubeCondition>, new: &KubeCondition) -> Option<&'static str> {
    old.is_none_or(|old| old.status != new.status).then_some("lastTransitionTime")
}

impl Kubernetes {
    pub async fn set_node_condition(
        &self,
        name: &str,
        old: Option<&KubeCondition>,
        new: &KubeCondition,
    ) -> Result<()> {
        let times = Vec::from_iter(transition(old, new).into_iter().chain(["lastHeartbeatTime"]));
        let patch = with_condition(json!({}), new, &times);
        let request =
            kube::core::Request::new("/api/v1/nodes").patch_subresource("status", name, &params(), &patch);
        self.call(PATCH_NODE_STATUS, request).await.map(|IgnoredAny| ())
    }

    /// Fails with 422 if the taint has moved since `node` was read.
    pub async fn remove_startup_taint(&self, name: &str, node: &Node) -> Result<()> {
        let ours = node.taints.iter().enumerate().rev().filter(|(_, taint)| taint.key == STARTUP_TAINT);
        let operations = Vec::from_iter(ours.flat_map(|(at, _)| {
            [
                json!({"op": "test", "path": format!("/spec/taints/{at}/key"), "value": STARTUP_TAINT}),
                json!({"op": "remove", "path": format!("/spec/taints/{at}")}),
            ]
        }));
        // kube's own JSON patch would cost another crate.
        let request =
            kube::core::Request::new("/api/v1/nodes").patch(name, &params(), &Patch::Merge(operations));
        let request = request.map(|mut request| {
            request
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
            request
        });
        self.call(PATCH_NODE, request).await.map(|IgnoredAny| ())
    }

    /// Never reaches a later pod of the same name. A gate is written as shut only if the pod is still as it was read.
    pub async fn set_gate(&self, pod: &Pod, new: &KubeCondition) -> Result<()> {
        let Some(gate) = &pod.shut_gate else { return Ok(()) };
        let metadata = match new.status {
            Truth::True => json!({"uid": pod.uid}),
            _ => json!({"resourceVersion": gate.version}),
        };
        let patch = with_condition(metadata, new, transition(gate.condition.as_ref(), new).as_slice());
        let pods = kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", pod.name.namespace));
        let request = pods.patch_subresource("status", &pod.name.name, &params(), &patch);
        self.call(PATCH_POD_STATUS, request).await.map(|IgnoredAny| ())
    }
}
