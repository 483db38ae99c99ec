//! Which token registered each service. Only the agent's own files say.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use uuid::Uuid;

use super::agent_files::{MAX_FILE, list};
use super::persisted::{Persisted, portable_check, portable_service, sidecar_checks};
use crate::model::consul::{Json, Token, maintained_by, text};
use crate::util::files;

fn read_all(data_dir: &Path, folder: &str) -> impl Iterator<Item = (Option<Token>, Persisted)> {
    #[derive(Deserialize)]
    struct WithToken {
        #[serde(default, rename = "Token")]
        token: String,
        #[serde(flatten)]
        file: Persisted,
    }
    let read = |file| serde_json::from_slice(&files::read(&data_dir.join(file), MAX_FILE).ok()?).ok();
    let files = list(data_dir, folder).into_iter().flatten().filter_map(read);
    files.map(|WithToken { token, file }| (Token::new(&token), file))
}

/// By service ID; `None` for one that was registered with no token.
pub fn service_tokens(data_dir: &Path) -> BTreeMap<String, Option<Token>> {
    read_all(data_dir, "services")
        .filter_map(|(token, file)| Some((text(&file.service?, "ID").into(), token)))
        .collect()
}

/// The ID and definition of each service that carries the token with this fingerprint, and its checks that do.
pub fn services_with_token(
    data_dir: &Path,
    fingerprint: Uuid,
) -> impl Iterator<Item = (String, Json, Vec<Json>)> {
    let has_token =
        move |(token, file): (Option<Token>, _)| (token?.fingerprint() == fingerprint).then_some(file);
    let mut checks = BTreeMap::<_, Vec<_>>::new();
    for Persisted { check, chk_type, .. } in read_all(data_dir, "checks").filter_map(has_token) {
        if let Some((check, kind)) =
            check.zip(chk_type).filter(|(c, _)| maintained_by(text(c, "CheckID")).is_none())
        {
            checks
                .entry(text(&check, "ServiceID").to_owned())
                .or_default()
                .push(portable_check(&check, kind));
        }
    }
    read_all(data_dir, "services").filter_map(has_token).filter_map(move |file: Persisted| {
        let service = file.service?;
        let id = text(&service, "ID").to_owned();
        let defaults = || sidecar_checks(&service).into_iter().map(|(_, check)| check).collect();
        let checks = checks.remove(&id).or_else(|| file.locally_registered_as_sidecar.then(defaults));
        Some((id, portable_service(service), checks.unwrap_or_default()))
    })
}

const OWN_TOKEN_FILE: &str = "consul-tender.token-fingerprint";

/// The fingerprint of the token with which a sidecar last registered this directory's services. On a host
/// path they outlive that sidecar's pod, and its login.
pub fn last_own_token(data_dir: &Path) -> Option<Uuid> {
    files::read_json(&data_dir.join(OWN_TOKEN_FILE), MAX_FILE)
}

pub fn record_own_token(data_dir: &Path, fingerprint: Option<Uuid>) -> std::io::Result<()> {
    files::replace(&data_dir.join(OWN_TOKEN_FILE), &serde_json::to_vec(&fingerprint)?, files::PRIVATE)
}
