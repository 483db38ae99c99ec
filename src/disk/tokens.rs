//! Which token registered each service. Only the agent's own files say.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::agent_files::{MAX_FILE, list};
use super::persisted::Persisted;
use crate::model::consul::{Token, text};
use crate::util::files;

#[derive(Deserialize)]
pub struct WithToken {
    #[serde(default, rename = "Token")]
    pub token: String,
    #[serde(flatten)]
    pub file: Persisted,
}

pub fn read_all(data_dir: &Path, folder: &str) -> impl Iterator<Item = WithToken> {
    let files = list(data_dir, folder).into_iter().flatten();
    files.filter_map(|file| serde_json::from_slice(&files::read(&data_dir.join(file), MAX_FILE).ok()?).ok())
}

/// By service ID; `None` for one that was registered with no token.
pub fn service_tokens(data_dir: &Path) -> BTreeMap<String, Option<Token>> {
    let services = read_all(data_dir, "services");
    services
        .filter_map(|read| Some((text(&read.file.service?, "ID").into(), Token::new(&read.token))))
        .collect()
}
