//! The content of the agent's own files, and the way between that and the definitions that its API takes. Pure.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::consul::{
    CHECK_FIELDS, Fields, Health, Json, SERVICE_FIELDS, Token, host_and_port, is_default, text,
};

/// A service's file, or a check's. It holds a token, so it never prints.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Persisted {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Fields>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Fields>,
    /// A maintenance mode has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chk_type: Option<Fields>,
    /// The check's own definition, while `chk_type` is a placeholder. The agent ignores this key, and drops it
    /// when the check is registered again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub real_chk_type: Option<Fields>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub locally_registered_as_sidecar: bool,
    /// The agent writes this key even without ACLs.
    pub token: Option<String>,
    #[serde(flatten)]
    others: Fields,
}

/// A TTL check's last status. The agent saves no other.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CheckState {
    #[serde(rename = "CheckID")]
    pub id: String,
    pub status: Health,
    #[serde(default)]
    pub output: String,
    /// In seconds since 1970. After that the agent loads the check as critical.
    pub expires: i64,
}

impl Persisted {
    fn new(token: Option<&Token>) -> Self {
        let (token, source) = (token.map_or("", Token::expose), ("Source".into(), "remote".into()));
        Self { token: Some(token.into()), others: Fields::from_iter([source]), ..Self::default() }
    }

    /// From a registration's body, without its checks.
    pub fn of_service(mut body: Fields, token: Option<&Token>) -> Self {
        let name = body.remove("Name").unwrap_or_default();
        body.insert("Service".into(), name);
        Self { service: Some(body), ..Self::new(token) }
    }

    /// From a check's definition, which has its `CheckID`. With only a name and notes, it is a maintenance mode.
    pub fn of_check(service_id: &str, mut definition: Fields, token: Option<&Token>) -> Self {
        let heading = ["CheckID", "Name", "Notes"].iter().filter_map(|key| definition.remove_entry(*key));
        let mut check = Fields::from_iter(heading);
        let kinds = ["HTTP", "TCP", "TTL", "UDP", "GRPC", "H2PING", "AliasService", "AliasNode"];
        let kind = kinds.into_iter().find(|kind| definition.contains_key(*kind)).unwrap_or("maintenance");
        let kind = if kind.starts_with("Alias") { "alias".into() } else { kind.to_lowercase() };
        check.extend([("ServiceID".into(), service_id.into()), ("Type".into(), kind.into())]);
        let chk_type = Some(definition).filter(|definition| !definition.is_empty());
        Self { check: Some(check), chk_type, ..Self::new(token) }
    }

    /// A field of its service or of its check.
    pub fn text(&self, key: &str) -> &str {
        self.service.as_ref().or(self.check.as_ref()).map_or("", |fields| text(fields, key))
    }

    pub fn token(&self) -> Option<Token> {
        Token::new(self.token.as_deref()?)
    }

    /// The check as its owner has defined it, with the field names of the agent's API.
    pub fn check_definition(&self) -> Option<Fields> {
        let mut definition = self.real_chk_type.clone().or_else(|| self.chk_type.clone())?;
        definition.extend(["CheckID", "Name", "Notes"].map(|key| (key.into(), self.text(key).into())));
        definition.retain(|key, _| !DERIVED_CHECK_FIELDS.contains(&key.as_str()));
        drop_check_defaults(&mut definition);
        Some(definition)
    }

    /// Go writes every field, and an older agent skips a file with one that it does not know, even if that is empty.
    pub fn drop_defaults(&mut self) {
        self.service.iter_mut().for_each(drop_mesh_defaults);
        self.chk_type.iter_mut().for_each(drop_check_defaults);
    }
}

/// Whether a service or a check is in a namespace of Consul Enterprise.
pub fn is_namespaced(fields: &Fields) -> bool {
    !matches!(text(fields, "Namespace"), "" | "default")
}

/// The agent works these out again.
const DERIVED_SERVICE_FIELDS: &[&str] =
    &["CreateIndex", "ID", "ModifyIndex", "Namespace", "Partition", "Service"];

const DERIVED_CHECK_FIELDS: &[&str] = &["ProxyGRPC", "ProxyHTTP", "Status"];

/// A key of a proxy's `Config`, while that proxy is a placeholder. Consul ignores the keys that it does not know.
pub const PROXY_MARK: &str = "tender_placeholder";

/// From `Service` in a service's file.
pub fn portable_service(mut service: Fields) -> Json {
    let name = service.remove("Service").unwrap_or_default();
    service.insert("Name".into(), name);
    if let Some(Value::Object(config)) = service.get_mut("Proxy").and_then(|proxy| proxy.get_mut("Config")) {
        config.remove(PROXY_MARK);
    }
    drop_mesh_defaults(&mut service);
    service.retain(|key, value| SERVICE_FIELDS.contains(&key.as_str()) && !is_default(value));
    Json::of(&service)
}

/// What [`portable_service`] would lose of it. An unknown field is never replayed: it might run a command.
pub fn unknown_fields(service: &Fields) -> Vec<String> {
    let is_known = |key: &str| SERVICE_FIELDS.contains(&key) || DERIVED_SERVICE_FIELDS.contains(&key);
    let is_set = |value: &Value| {
        let mut value = value.clone();
        drop_defaults(&mut value);
        !is_default(&value)
    };
    service
        .iter()
        .filter(|(key, value)| !is_known(key) && is_set(value))
        .map(|(key, _)| key.clone())
        .collect()
}

/// The checks that Consul gives a `SidecarService` that has none, by ID. From 1.13.2 a reload or a restart
/// makes them anew and deletes their files.
pub fn sidecar_checks(proxy: &Fields) -> Vec<(String, Json)> {
    let config = proxy.get("Proxy").and_then(Value::as_object).cloned().unwrap_or_default();
    let (id, parent) = (text(proxy, "ID"), text(&config, "DestinationServiceID"));
    let host = Some(text(proxy, "Address"))
        .filter(|own| !own.is_empty())
        .unwrap_or(text(&config, "LocalServiceAddress"));
    let listener = host_and_port(host, proxy.get("Port").unwrap_or(&Value::Null));
    let checks = [
        json!({"Name": "Connect Sidecar Listening", "TCP": listener, "Interval": 10_000_000_000_u64}),
        json!({"Name": format!("Connect Sidecar Aliasing {parent}"), "AliasService": parent}),
    ];
    let identified = checks.into_iter().zip(1..).filter_map(|(mut check, n)| {
        let (check, id) = (check.as_object_mut()?, format!("service:{id}:{n}"));
        check.insert("CheckID".into(), id.clone().into());
        Some((id, Json::of(check)))
    });
    identified.collect()
}

/// From [`Persisted::check_definition`]. Of a field that the journal never carries only the name is kept.
pub fn portable_check(mut definition: Fields) -> Json {
    for (_, value) in definition.iter_mut().filter(|(key, _)| !CHECK_FIELDS.contains(&key.as_str())) {
        *value = true.into();
    }
    Json::of(&definition)
}

fn drop_check_defaults(definition: &mut Fields) {
    // `H2PingUseTLS` is the one field whose default is not its zero.
    let is_h2ping = !text(definition, "H2PING").is_empty();
    definition.retain(|key, value| !is_default(value) || is_h2ping && key == "H2PingUseTLS");
}

fn drop_mesh_defaults(service: &mut Fields) {
    let of_mesh = service.iter_mut().filter(|(key, _)| *key == "Proxy" || *key == "Connect");
    of_mesh.for_each(|(_, value)| drop_defaults(value));
}

fn drop_defaults(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_defaults),
        Value::Object(fields) => fields.retain(|key, value| {
            // These are opaque to Consul, so a zero in them may mean something.
            if !matches!(key.as_str(), "Config" | "Arguments") {
                drop_defaults(value);
            }
            !is_default(value)
        }),
        _ => {}
    }
}
