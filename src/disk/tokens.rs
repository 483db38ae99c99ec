//! Which token registered each service. Only the agent's own files say.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;
use uuid::Uuid;

use super::persisted::portable_service;
use super::saved::{MAX_FILE, SavedFiles};
use crate::model::consul::{Definition, Json, Token};
use crate::util::files;

/// Of the definitions that are renewed in one pass. Their files then have the new token, and the next come up.
const BATCH: usize = 512 << 10;

/// By service ID; `None` for one that was registered with no token.
pub fn service_tokens(data_dir: &Path) -> BTreeMap<String, Option<Token>> {
    SavedFiles::new(data_dir)
        .read_all("services")
        .map(|(_, saved)| (saved.text("ID").into(), saved.token()))
        .collect()
}

/// The registration of each service that carries a token with one of these fingerprints, with its checks that do.
pub fn services_with_token(data_dir: &Path, fingerprints: &[Uuid]) -> Vec<Definition> {
    let files = |folder| {
        let all = SavedFiles::new(data_dir).read_all(folder).map(|(_, saved)| saved);
        all.filter(|saved| saved.token().is_some_and(|token| fingerprints.contains(&token.fingerprint())))
    };
    let (mut services, mut bytes) = (BTreeMap::new(), 0);
    for saved in files("services") {
        let (id, service) =
            (saved.text("ID").to_owned(), portable_service(saved.service.unwrap_or_default()));
        bytes += service.size();
        services.insert(id, (service, Vec::new()));
        if bytes >= BATCH {
            break;
        }
    }
    for saved in files("checks") {
        if let Some(((_, checks), check)) =
            services.get_mut(saved.text("ServiceID")).zip(saved.check_definition())
            && bytes < 4 * BATCH
        {
            bytes += checks.push_mut(Json::of(&check)).size();
        }
    }
    let define = |(id, (service, checks)): (String, (Json, Vec<Json>))| {
        let mut body = service.fields()?;
        body.extend([("ID".into(), json!(id)), ("Checks".into(), json!(checks))]);
        Some(Definition::new(&id, &body))
    };
    services.into_iter().filter_map(define).collect()
}

const OWN_TOKEN_FILE: &str = "consul-tender.token-fingerprint";

/// The fingerprint of the token with which a sidecar last registered this home's services. On the node's
/// disk they outlive that sidecar's pod, and its login.
pub fn last_own_token(home: &Path) -> Option<Uuid> {
    files::read_json(&home.join(OWN_TOKEN_FILE), MAX_FILE)
}

pub fn record_own_token(home: &Path, fingerprint: Uuid) -> std::io::Result<()> {
    files::replace(&home.join(OWN_TOKEN_FILE), &serde_json::to_vec(&fingerprint)?, files::PRIVATE)
}
