//! Finds what we registered on another writer's behalf, by the token in the agent's own files.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::definition::{is_self_registered, nest, portable_check, portable_service, text};
use super::format::Fields;
use crate::consul::{Definition, Secret, maintained_by};
use crate::files;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Persisted {
    #[serde(default)]
    token: String,
    service: Option<Fields>,
    check: Option<Fields>,
    chk_type: Option<Fields>,
}

/// Every service that still carries the token with this fingerprint, with those of its checks that do.
pub fn registered_with(data_dir: &Path, fingerprint: Uuid) -> Vec<Definition> {
    let read = |folder: &str| {
        let entries = data_dir.join(folder).read_dir().into_iter().flatten().flatten();
        entries
            .filter_map(|entry| serde_json::from_slice(&files::read(&entry.path(), LARGEST_FILE).ok()?).ok())
            .filter(|file: &Persisted| {
                Secret::new(&file.token).is_some_and(|token| token.fingerprint() == fingerprint)
            })
    };
    let mut bodies: BTreeMap<String, Fields> = read("services")
        .filter_map(|file| {
            let service = file.service?;
            let id = text(&service, "ID").to_owned();
            let mut body = portable_service(service).fields()?;
            body.insert("ID".into(), id.as_str().into());
            Some((id, body))
        })
        .collect();
    for (check, kind) in read("checks").filter_map(|file| file.check.zip(file.chk_type)) {
        let body = bodies
            .get_mut(text(&check, "ServiceID"))
            .filter(|_| maintained_by(text(&check, "CheckID")).is_none());
        if let Some(Value::Array(checks)) =
            body.map(|body| body.entry("Checks").or_insert(Value::Array(Vec::new())))
        {
            checks.extend(portable_check(&check, kind).fields().map(Value::Object));
        }
    }
    // Registered apart, an application's sidecar proxy would no longer go when its parent does.
    let parents: Vec<_> = bodies
        .iter()
        .filter(|(_, body)| is_self_registered(body) && !body.contains_key("Connect"))
        .map(|(id, _)| id.clone())
        .collect();
    for id in parents {
        let proxy_id = format!("{id}-sidecar-proxy");
        let is_its_proxy = bodies.get(&proxy_id).is_some_and(|proxy| {
            proxy.contains_key("Checks")
                && proxy.get("Proxy").is_some_and(|proxy| proxy["DestinationServiceID"] == id)
        });
        if is_its_proxy && let (Some(proxy), Some(parent)) = (bodies.remove(&proxy_id), bodies.get_mut(&id)) {
            nest(parent, proxy);
        }
    }
    bodies.iter().map(|(id, body)| Definition::new(id, body)).collect()
}
