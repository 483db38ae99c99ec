//! Reading a Node.

use kube::api::GetParams;

use super::client::Kubernetes;
use crate::model::kubernetes::{Access, KubeError, Node};

const GET: Access = Access { verb: "get", resource: "nodes" };
impl Kubernetes {
    pub async fn node(&self, name: &str) -> Result<Node, KubeError> {
        let request = kube::core::Request::new("/api/v1/nodes").get(name, &GetParams::default());
        self.call(GET, request).await
    }
}
