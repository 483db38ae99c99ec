//! A placeholder lets a check that the agent runs start with its last status. The agent saves a status only for
//! a TTL check, and starts any other as critical.
//!
//! The agent never stops the timer of a TTL check that is registered again as another kind. So a placeholder's own
//! TTL never ends, and its short life comes from a second check on its service, the *guard*.
//!
//! A proxy is a placeholder for another reason. The agent starts its watches before it has found a server, and each
//! then backs off for a random time. Envoy gets a configuration without the upstreams that come last, and closes
//! their ports. A changed proxy starts all its watches anew, so it is loaded with a mark, and registered without.

use std::path::Path;

use serde_json::{Value, json};

use super::persisted::{CheckState, PROXY_MARK, Persisted, is_namespaced, portable_service, unknown_fields};
use super::saved::{SavedFiles, state_of};
use crate::model::consul::{Definition, Fields, GATE_CHECK, Health, Token, text};

pub fn make_placeholder(saved: &mut Persisted) {
    saved.real_chk_type = saved.chk_type.replace(Fields::from_iter([("TTL".into(), "876000h".into())]));
}

/// Marks a gateway or a proxy with upstreams, unless registering it again would lose a field.
pub fn mark_proxy(service: &mut Fields) {
    let proxy = service.get("Proxy").unwrap_or(&Value::Null);
    let has_upstreams = match text(service, "Kind") {
        "connect-proxy" => proxy["Upstreams"].is_array() || proxy["Mode"] == "transparent",
        kind => kind.ends_with("-gateway"),
    };
    if has_upstreams && unknown_fields(service).is_empty() && !is_namespaced(service) {
        let config = ["Proxy", "Config"]
            .into_iter()
            .try_fold(service, |fields, key| fields.entry(key).or_insert_with(|| json!({})).as_object_mut());
        config.map(|config| config.insert(PROXY_MARK.into(), true.into()));
    }
}

fn is_marked(saved: &Persisted) -> bool {
    let mark = || saved.service.as_ref()?.get("Proxy")?.get("Config")?.get(PROXY_MARK);
    mark().is_some()
}

/// Long enough to replace that many placeholders.
pub fn guard_life(checks: usize) -> String {
    format!("{}s", 30 + checks / 10)
}

/// A placeholder or a guard, as its file is now.
pub struct Placeholder {
    pub id: String,
    pub service_id: String,
    pub token: Option<Token>,
    pub real: Real,
}

/// What takes its place.
pub enum Real {
    Check(Definition),
    Proxy(Definition),
    /// It is a guard.
    Nothing,
}

impl Placeholder {
    /// `None` if its owner has registered it again, or removed it.
    pub fn read(data_dir: &Path, file: &str) -> Option<Self> {
        let files = SavedFiles::new(data_dir);
        let saved: Persisted = files.read(file)?;
        if is_marked(&saved) {
            let (id, token) = (saved.text("ID").to_owned(), saved.token());
            let mut body = portable_service(saved.service?).fields()?;
            body.insert("ID".into(), json!(id));
            return Some(Self {
                real: Real::Proxy(Definition::new(&id, &body)),
                service_id: id.clone(),
                id,
                token,
            });
        }
        let (id, service_id) = (saved.text("CheckID").to_owned(), saved.text("ServiceID").to_owned());
        let mut real = Real::Nothing;
        if !id.starts_with(GATE_CHECK) {
            let mut body = saved.real_chk_type.as_ref().and_then(|_| saved.check_definition())?;
            // Without the status, the check is critical for a moment.
            let status =
                files.read(&state_of(file)).map_or(Health::Critical, |state: CheckState| state.status);
            let own = [("ID", json!(id)), ("ServiceID", json!(service_id)), ("Status", json!(status))];
            body.remove("CheckID");
            body.extend(own.map(|(key, value)| (key.into(), value)));
            real = Real::Check(Definition::new(&id, &body));
        }
        Some(Self { id, service_id, token: saved.token(), real })
    }
}

pub fn marked_proxy_files(data_dir: &Path) -> Vec<String> {
    let services = SavedFiles::new(data_dir).read_all("services");
    services.filter(|(_, saved)| is_marked(saved)).map(|(file, _)| file).collect()
}

/// Of the checks: by service, with each guard after its placeholders.
pub fn placeholder_files(data_dir: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for (file, saved) in SavedFiles::new(data_dir).read_all("checks") {
        let is_guard = saved.text("CheckID").starts_with(GATE_CHECK);
        if is_guard || saved.real_chk_type.is_some() {
            found.push((saved.text("ServiceID").to_owned(), is_guard, file));
        }
    }
    found.sort_unstable();
    found.into_iter().map(|(.., file)| file).collect()
}
