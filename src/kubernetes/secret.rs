//! The Secret that holds a node's journal.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::ByteString;
use kube::api::{DeleteParams, PostParams, Preconditions};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::Kubernetes;
use super::list::Selection;
use crate::model::kubernetes::{Access, Object, Result};

const TYPE: &str = "consul-tender/journal";
const KEY: &str = "journal.json";

const CREATE: Access = Access { verb: "create", resource: "secrets" };
const DELETE: Access = Access { verb: "delete", resource: "secrets" };
const UPDATE: Access = Access { verb: "update", resource: "secrets" };

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretName {
    pub namespace: String,
    /// A journal has the name of its node.
    pub name: String,
}

impl SecretName {
    pub fn selection(&self) -> Selection {
        Selection::named("secrets", &self.namespace, &self.name)
    }

    pub fn new_head(&self) -> SecretHead {
        let labels = [("app.kubernetes.io/managed-by".into(), "consul-tender".into())].into();
        SecretHead { name: self.name.clone(), labels, ..SecretHead::default() }
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The metadata that an update must carry over.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretHead {
    name: String,
    uid: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    owner_references: Vec<Value>,
}

impl SecretHead {
    pub fn has_owner(&self) -> bool {
        !self.owner_references.is_empty()
    }

    pub fn set_owner(&mut self, node: &str, uid: &str) {
        self.owner_references = vec![json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid})];
    }
}

#[derive(Deserialize)]
#[serde(from = "Wire")]
pub struct Secret {
    pub head: SecretHead,
    /// `None` if this Secret is not a journal.
    pub content: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct Wire {
    metadata: SecretHead,
    #[serde(default)]
    r#type: String,
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

impl From<Wire> for Secret {
    fn from(mut wire: Wire) -> Self {
        let content = wire.data.remove(KEY).filter(|_| wire.r#type == TYPE).map(|bytes| bytes.0);
        Self { head: wire.metadata, content }
    }
}

/// A save would overwrite the part that was not read.
impl Object for Secret {
    fn partial(self) -> Option<Self> {
        None
    }
}

/// The reply to a save repeats the journal, of which no byte is kept.
#[derive(Deserialize)]
struct Written {
    metadata: SecretHead,
}

impl Kubernetes {
    pub async fn read_secret(&self, name: &SecretName) -> Result<Option<Secret>> {
        Ok(self.list(&name.selection()).await?.0.pop())
    }

    /// Fails with 409 unless the Secret is still as `head` was read.
    pub async fn delete_secret(&self, name: &SecretName, head: &SecretHead) -> Result<()> {
        let as_read = Preconditions { resource_version: Some(head.resource_version.clone()), uid: None };
        let request =
            name.selection().request().delete(&name.name, &DeleteParams::default().preconditions(as_read));
        self.call(DELETE, request).await.map(|IgnoredAny| ())
    }

    /// Fails with 409 unless the Secret is still as `head` was read, or still absent.
    pub async fn write_secret(
        &self,
        name: &SecretName,
        head: SecretHead,
        json: Vec<u8>,
    ) -> Result<SecretHead> {
        let access = if head.resource_version.is_empty() { CREATE } else { UPDATE };
        // Room for its base64, so that the buffer is not doubled.
        let mut body = Vec::with_capacity(json.len() * 4 / 3 + 2048);
        let _ = serde_json::to_writer(
            &mut body,
            &Wire { metadata: head, r#type: TYPE.into(), data: [(KEY.into(), ByteString(json))].into() },
        );
        let (secrets, params) = (name.selection().request(), PostParams::default());
        let request = if access == CREATE {
            secrets.create(&params, body)
        } else {
            secrets.replace(&name.name, &params, body)
        };
        self.call(access, request).await.map(|written: Written| written.metadata)
    }
}
