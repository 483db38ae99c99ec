//! Services and their checks, on the agent or in the catalog.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Deserializer, Serialize};

use super::marks::{MARKS, is_managed};
use crate::util::text::{cut, or_default};

/// Of a check's output and notes. Our own are shorter, and the agent's next sync brings the catalog the rest.
const MAX_OUTPUT: usize = 400;

pub type Meta = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Passing,
    Warning,
    #[default]
    #[serde(other)]
    Critical,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Weights {
    pub passing: i64,
    pub warning: i64,
}

impl Default for Weights {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

/// Stands for tags or meta, which are only ever compared.
pub(super) fn digest(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A service on the agent or in the catalog.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct Service {
    /// Empty unless it is a proxy or a gateway.
    pub kind: String,
    pub name: String,
    pub address: String,
    pub port: i64,
    /// The list that Consul 1.22 takes in place of one port.
    pub ports: Box<[NamedPort]>,
    /// The part of its meta that is in [`MARKS`].
    pub marks: Box<[(&'static str, Box<str>)]>,
    pub meta_digest: u64,
    pub tags_digest: u64,
    pub first_tag_digest: u64,
    /// Its tags, if `EnableTagOverride` lets the catalog's differ from the agent's.
    pub role_tags: Option<Vec<String>>,
    pub weights: Weights,
    pub create_index: u64,
    pub modify_index: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NamedPort {
    pub port: i32,
    pub default: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Wire {
    kind: String,
    service: String,
    address: String,
    port: i64,
    #[serde(deserialize_with = "or_default")]
    ports: Box<[NamedPort]>,
    #[serde(deserialize_with = "or_default")]
    tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    meta: Meta,
    #[serde(deserialize_with = "or_default")]
    weights: Weights,
    enable_tag_override: bool,
    create_index: u64,
    modify_index: u64,
}

impl From<Wire> for Service {
    fn from(wire: Wire) -> Self {
        let mark = |(key, value): (&String, &String)| {
            Some((*MARKS.iter().find(|mark| *mark == key)?, value.as_str().into()))
        };
        Self {
            kind: wire.kind,
            name: wire.service,
            address: wire.address,
            port: wire.port,
            ports: wire.ports,
            marks: wire.meta.iter().filter_map(mark).collect(),
            meta_digest: digest(&wire.meta),
            tags_digest: digest(&wire.tags),
            first_tag_digest: digest(&wire.tags.first()),
            role_tags: wire.enable_tag_override.then_some(wire.tags),
            weights: wire.weights,
            create_index: wire.create_index,
            modify_index: wire.modify_index,
        }
    }
}

impl Service {
    fn find_mark(&self, key: &str) -> Option<&str> {
        debug_assert!(MARKS.contains(&key), "{key} is not kept");
        self.marks.iter().find(|(mark, _)| *mark == key).map(|(_, value)| &**value)
    }

    /// One of [`MARKS`], from its meta. Empty if that lacks it.
    pub fn mark(&self, key: &str) -> &str {
        self.find_mark(key).unwrap_or_default()
    }

    pub fn has_mark(&self, key: &str) -> bool {
        self.find_mark(key).is_some()
    }

    /// By us or by the mesh's controller, as far as its marks say.
    pub fn is_managed(&self) -> bool {
        is_managed(|key| self.find_mark(key))
    }

    pub fn has_first_tag(&self, tag: &str) -> bool {
        self.first_tag_digest == digest(&Some(tag))
    }

    /// Of the text that is kept.
    pub fn bytes(&self) -> usize {
        let tags = self.role_tags.iter().flatten().map(|tag| tag.len() + size_of_val(tag));
        let marks = self.marks.iter().map(|(_, value)| value.len());
        self.kind.len()
            + self.name.len()
            + self.address.len()
            + size_of_val(&*self.ports)
            + tags.chain(marks).sum::<usize>()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "CheckWire")]
pub struct Check {
    pub id: String,
    /// Empty for a check of the whole node.
    pub service_id: String,
    pub status: Health,
    pub modify_index: u64,
    /// Only if it does not pass.
    pub failure: Option<Box<FailingCheck>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailingCheck {
    pub name: String,
    pub output: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct CheckWire {
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "ServiceID")]
    service_id: String,
    status: Health,
    modify_index: u64,
    #[serde(deserialize_with = "shortened")]
    name: String,
    #[serde(deserialize_with = "shortened")]
    output: String,
}

impl From<CheckWire> for Check {
    fn from(CheckWire { id, service_id, status, modify_index, name, output }: CheckWire) -> Self {
        let failure = (status != Health::Passing).then(|| FailingCheck { name, output }.into());
        Self { id, service_id, status, modify_index, failure }
    }
}

/// The body of a service registration.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Registration {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub address: String,
    pub port: i64,
    pub tags: Vec<String>,
    pub meta: Meta,
    pub weights: Weights,
    pub checks: Vec<CheckDefinition>,
}

impl Registration {
    /// Compares only what we set: the agent adds tagged addresses of its own.
    pub fn matches(&self, service: &Service) -> bool {
        (&self.name, &self.address, self.port, self.weights)
            == (&service.name, &service.address, service.port, service.weights)
            && (digest(&self.tags), digest(&self.meta)) == (service.tags_digest, service.meta_digest)
    }

    /// A digest of what a caller looks it up by, and is sent to.
    pub fn offer(&self) -> u64 {
        digest(&(&self.address, self.port, &self.tags))
    }

    /// What its tags and meta take in memory, roughly.
    pub fn bytes(&self) -> usize {
        self.tags.iter().chain(self.meta.keys()).chain(self.meta.values()).map(|text| text.len() + 48).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CheckDefinition {
    #[serde(rename = "CheckID")]
    pub id: String,
    pub name: &'static str,
    /// Only for a new check: one that exists keeps its status.
    pub status: Health,
    #[serde(flatten)]
    pub kind: CheckKind,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "UPPERCASE")]
pub enum CheckKind {
    Ttl {
        ttl: &'static str,
    },
    Tcp {
        tcp: String,
        #[serde(rename = "Interval")]
        interval: String,
    },
    Http {
        http: String,
        #[serde(rename = "Interval")]
        interval: String,
        #[serde(rename = "TLSSkipVerify")]
        skip_verify: bool,
        /// An agent that does not know the field refuses it, even as false.
        #[serde(rename = "DisableRedirects", skip_serializing_if = "std::ops::Not::not")]
        no_redirects: bool,
    },
}

/// A check as the agent reports it to the catalog.
#[derive(Default, Deserialize, serde::Serialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CheckReport {
    #[serde(rename = "CheckID")]
    pub id: String,
    #[serde(rename = "ServiceID")]
    pub service_id: String,
    service_name: String,
    node: String,
    #[serde(deserialize_with = "shortened")]
    pub name: String,
    pub status: Health,
    #[serde(deserialize_with = "shortened")]
    notes: String,
    #[serde(deserialize_with = "shortened")]
    pub output: String,
    r#type: String,
}

fn shortened<'de, D: Deserializer<'de>>(text: D) -> Result<String, D::Error> {
    Ok(cut(&String::deserialize(text)?, MAX_OUTPUT).into())
}
