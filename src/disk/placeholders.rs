//! A placeholder lets a check that the agent runs start with its last status. The agent saves a status only for
//! a TTL check, and starts any other as critical.
//!
//! The agent never stops the timer of a TTL check that is registered again as another kind. So a placeholder's own
//! TTL never ends, and its short life comes from a second check on its service, the *guard*.

use std::path::Path;

use serde_json::json;

use super::persisted::{CheckState, Persisted};
use super::saved::{SavedFiles, state_of};
use crate::model::consul::{Definition, Fields, GATE_CHECK, Health, Token};

pub fn make_placeholder(saved: &mut Persisted) {
    saved.real_chk_type = saved.chk_type.replace(Fields::from_iter([("TTL".into(), "876000h".into())]));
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
    /// The registration of the real check. A guard has none.
    pub real: Option<Definition>,
}

impl Placeholder {
    /// `None` if its owner has registered the check again, or removed it.
    pub fn read(data_dir: &Path, file: &str) -> Option<Self> {
        let files = SavedFiles::new(data_dir);
        let saved: Persisted = files.read(file)?;
        let (id, service_id) = (saved.text("CheckID").to_owned(), saved.text("ServiceID").to_owned());
        let mut real = None;
        if !id.starts_with(GATE_CHECK) {
            let mut body = saved.real_chk_type.as_ref().and_then(|_| saved.check_definition())?;
            // Without the status, the check is critical for a moment.
            let status =
                files.read(&state_of(file)).map_or(Health::Critical, |state: CheckState| state.status);
            let own = [("ID", json!(id)), ("ServiceID", json!(service_id)), ("Status", json!(status))];
            body.remove("CheckID");
            body.extend(own.map(|(key, value)| (key.into(), value)));
            real = Some(Definition::new(&id, &body));
        }
        Some(Self { id, service_id, token: saved.token(), real })
    }
}

/// By service, with each guard after its placeholders.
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
