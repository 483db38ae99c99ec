//! From the agent's own files to definitions that any agent's API takes.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::model::consul::{
    CHECK_FIELDS, Fields, Json, SERVICE_FIELDS, host_and_port, is_default, text, unhurry,
};

/// The agent works these out again.
const DERIVED_SERVICE_FIELDS: &[&str] =
    &["CreateIndex", "ID", "ModifyIndex", "Namespace", "Partition", "Service"];

const DERIVED_CHECK_FIELDS: &[&str] = &["ProxyGRPC", "ProxyHTTP", "Status"];
/// From `Service` in a service's file.
pub fn portable_service(mut service: Fields) -> Json {
    let name = service.remove("Service").unwrap_or_default();
    service.insert("Name".into(), name);
    service.get_mut("Proxy").into_iter().for_each(drop_defaults);
    service.get_mut("Connect").into_iter().for_each(drop_defaults);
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

/// From `Check` and `ChkType` in a check's file. Of a field that is never replayed only the name is kept.
pub fn portable_check(check: &Fields, mut definition: Fields) -> Json {
    for key in ["CheckID", "Name", "Notes"] {
        definition.insert(key.into(), text(check, key).into());
    }
    unhurry(&mut definition);
    // The one field whose default is not its zero.
    let is_h2ping = !text(&definition, "H2PING").is_empty();
    definition.retain(|key, value| {
        !DERIVED_CHECK_FIELDS.contains(&key.as_str())
            && (!is_default(value) || is_h2ping && key == "H2PingUseTLS")
    });
    for (_, value) in definition.iter_mut().filter(|(key, _)| !CHECK_FIELDS.contains(&key.as_str())) {
        *value = true.into();
    }
    Json::of(&definition)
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

/// A service's file, or a check's.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Persisted {
    pub service: Option<Fields>,
    pub check: Option<Fields>,
    pub chk_type: Option<Fields>,
    #[serde(default)]
    pub locally_registered_as_sidecar: bool,
    /// The agent writes this key even without ACLs, and we never do.
    pub token: Option<IgnoredAny>,
}
