//! A service or a check as JSON, in the field names of Consul's API.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::marks::is_managed;
use crate::util::json::fits_as_tree;

pub type Fields = Map<String, Value>;
/// JSON kept as text, which is a tenth the size of a tree. It may hold a check's headers, so it never prints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Json(pub Arc<RawValue>);

impl Json {
    pub fn of(fields: &Fields) -> Self {
        Self(serde_json::value::to_raw_value(fields).unwrap_or_default().into())
    }

    /// `None` unless it is an object, and of a size to decode.
    pub fn fields(&self) -> Option<Fields> {
        fits_as_tree(self.0.get().as_bytes()).then(|| serde_json::from_str(self.0.get()).ok())?
    }

    pub fn size(&self) -> usize {
        self.0.get().len()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.get() == other.0.get()
    }
}

impl Eq for Json {}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.size())
    }
}

#[rustfmt::skip]
pub const SERVICE_FIELDS: &[&str] = &[
    "Address", "Connect", "EnableTagOverride", "Kind", "Locality", "Meta", "Name", "Port", "Ports", "Proxy",
    "SocketPath", "TaggedAddresses", "Tags", "Weights",
];

#[rustfmt::skip]
pub const CHECK_FIELDS: &[&str] = &[
    "AliasNode", "AliasService", "Body", "CheckID", "DeregisterCriticalServiceAfter", "DisableRedirects",
    "FailuresBeforeCritical", "FailuresBeforeWarning", "GRPC", "GRPCUseTLS", "H2PING", "H2PingUseTLS", "HTTP",
    "Header", "Interval", "Method", "Name", "Notes", "OutputMaxSize", "SuccessBeforePassing", "TCP",
    "TCPUseTLS", "TLSServerName", "TLSSkipVerify", "TTL", "Timeout", "UDP",
];

pub fn text<'a>(fields: &'a Fields, key: &str) -> &'a str {
    fields.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// Whether a service is an application's own, and neither ours nor the controller's.
pub fn is_self_registered(service: &Fields) -> bool {
    !is_managed(|key| service.get("Meta")?.get(key)?.as_str())
}

/// Go writes every field, and an agent of another version refuses those that it does not know.
pub fn is_default(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
