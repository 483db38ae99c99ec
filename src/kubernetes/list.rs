//! Lists of objects, decoded one by one as they arrive.

use std::time::Duration;

use kube::api::{ListParams, VersionMatch};
use serde::Deserialize;

use super::client::{DEADLINE, Kubernetes};
use super::reply::{PART_DEPTH, marked, within};
use crate::model::kubernetes::{Access, KubeError, MESH_PREFIX, NO_ROOM, Namespace, Object, Result};
use crate::util::clock::secs;
use crate::util::json::{Cutter, Piece};
use crate::util::sieve::{Sieve, reads};
use crate::util::text::json_error;

/// As in client-go and kubectl.
const PAGE_SIZE: u32 = 500;
pub const ANY_VERSION: &str = "0";
/// The usual deadline is for a silence. The cache gives no pages, and a thousand pods take seconds under a CPU limit.
const WHOLE_PAGE: Duration = secs(60);

/// Sees each object before it is kept, and may make it smaller. `None` says that there is no room for the list.
pub type Admit<'a, T> = &'a dyn Fn(T) -> Option<T>;

/// Which objects to list or to follow.
#[derive(Default)]
pub struct Selection {
    pub resource: &'static str,
    pub namespace: Option<String>,
    pub fields: Option<String>,
    pub labels: Option<String>,
}

impl Selection {
    pub fn pods_on(node: &str) -> Self {
        Self { resource: "pods", fields: Some(format!("spec.nodeName={node}")), ..Self::default() }
    }

    pub fn services_in(namespace: &str) -> Self {
        Self { resource: "services", namespace: Some(namespace.into()), ..Self::default() }
    }

    /// Those that set the default for transparent proxy. One watch serves, since each costs only its name.
    pub fn mesh_namespaces() -> Self {
        Self {
            resource: "namespaces",
            labels: Some(format!("{MESH_PREFIX}{}", Namespace::LABEL)),
            ..Self::default()
        }
    }

    /// One object. A list by name needs no `get` permission.
    pub fn named(resource: &'static str, namespace: &str, name: &str) -> Self {
        let fields = Some(format!("metadata.name={name}"));
        Self { resource, namespace: Some(namespace.into()), fields, labels: None }
    }

    pub fn request(&self) -> kube::core::Request {
        let scope = self.namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        kube::core::Request::new(format!("/api/v1{scope}/{}", self.resource))
    }

    fn list_params(&self) -> ListParams {
        ListParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            ..ListParams::default()
        }
    }

    pub(super) fn access(&self, verb: &'static str) -> Access {
        Access { verb, resource: self.resource }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Position {
    pub resource_version: String,
    r#continue: String,
}

impl Position {
    fn version(self, access: Access) -> Result<String> {
        Some(self.resource_version)
            .filter(|version| !version.is_empty())
            .ok_or_else(|| KubeError::new(access, "the reply is not a list"))
    }
}

/// A list in progress: the objects so far, and the request for the next page.
pub struct Listing<T> {
    params: ListParams,
    objects: Vec<T>,
}

impl<T> Listing<T> {
    pub fn consistent(selection: &Selection) -> Self {
        Self { params: selection.list_params().limit(PAGE_SIZE), objects: Vec::new() }
    }

    /// Across namespaces it is from the API server's cache, since a list of one node's pods would otherwise scan
    /// all pods in etcd. The cache may lag, so whoever acts on a pod's absence asks for it by name first.
    pub fn cheap(selection: &Selection, floor: &str) -> Self {
        if selection.namespace.is_some() {
            return Self::consistent(selection);
        }
        let params = selection.list_params().at(floor).matching(VersionMatch::NotOlderThan);
        Self { params, objects: Vec::new() }
    }

    pub fn has_begun(&self) -> bool {
        self.params.continue_token.is_some()
    }
}

impl Kubernetes {
    /// As the API server's cache has them now, whatever has become of our watch.
    pub async fn list_cached<T: Object>(&self, selection: &Selection, admit: Admit<'_, T>) -> Result<Vec<T>> {
        Ok(self.read_pages(selection, &mut Listing::cheap(selection, ANY_VERSION), DEADLINE, admit).await?.0)
    }

    /// A consistent read.
    pub async fn list<T: Object>(&self, selection: &Selection) -> Result<(Vec<T>, String)> {
        self.read_pages(selection, &mut Listing::consistent(selection), DEADLINE, &Some).await
    }

    /// Returns every object, and the list's version. If a page is refused, `listing` can go on from that page.
    pub(super) async fn read_pages<T: Object>(
        &self,
        selection: &Selection,
        listing: &mut Listing<T>,
        silence: Duration,
        admit: Admit<'_, T>,
    ) -> Result<(Vec<T>, String)> {
        let access = selection.access("list");
        loop {
            let position =
                within(WHOLE_PAGE, access, self.read_page(selection, listing, silence, admit)).await?;
            if position.r#continue.is_empty() {
                return Ok((std::mem::take(&mut listing.objects), position.version(access)?));
            }
            listing.params.continue_token = Some(position.r#continue);
        }
    }

    async fn read_page<T: Object>(
        &self,
        selection: &Selection,
        Listing { params, objects }: &mut Listing<T>,
        silence: Duration,
        admit: Admit<'_, T>,
    ) -> Result<Position> {
        #[derive(Deserialize)]
        struct Outline {
            metadata: Position,
            /// It must be there, if only as `null`.
            #[serde(rename = "items", deserialize_with = "Option::deserialize")]
            _items: Option<[(); 0]>,
        }
        let access = selection.access("list");
        let mut reply = self.open(silence, access, selection.request().list(params)).await?;
        let (mut cutter, mut sieve) = (Cutter::new(Some("items")), Sieve::new(reads::<T>, PART_DEPTH));
        let mut take = |piece: Piece| match piece {
            Piece::Text(text) => sieve.feed(text),
            Piece::End { .. } if sieve.is_empty() => Ok(()),
            Piece::End { .. } => {
                let mut item = sieve.take();
                objects.push(admit(marked(item.decode()?, &item)?).ok_or(NO_ROOM)?);
                Ok(())
            }
        };
        while let Some(chunk) = within(silence, access, reply.chunk()).await? {
            cutter.feed(&chunk, &mut take).map_err(|cause| reply.error(cause))?;
        }
        let outline =
            serde_json::from_slice(&cutter.finish()).map_err(|error| reply.error(json_error(&error)));
        outline.map(|outline: Outline| outline.metadata)
    }
}
