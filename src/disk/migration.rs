//! Reads what version 0.2 can have left in a data directory, and nothing writes any more.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::persisted::Persisted;
use super::saved::MAX_FILE;
use crate::util::files;

/// Returns the IDs that `consul-tender.restores` has as restored, and removes that file. It has
/// `{"Begun": [ID, TIME]}` before each restore, and `{"Ended": TIME}` after one that worked.
pub fn take_restores(data_dir: &Path) -> Vec<String> {
    let path = data_dir.join("consul-tender.restores");
    let content = files::read(&path, 4 * MAX_FILE).unwrap_or_default();
    let (mut restored, mut begun) = (Vec::new(), None);
    for note in serde_json::Deserializer::from_slice(&content).into_iter::<Value>().map_while(Result::ok) {
        let id =
            std::mem::replace(&mut begun, note.pointer("/Begun/0").and_then(Value::as_str).map(String::from));
        restored.extend(id.filter(|_| note.get("Ended").is_some_and(Value::is_string)));
    }
    let _ = fs::remove_file(path);
    restored
}

/// Whether it is a seed: a stand-in that passes for 12 hours, whatever becomes of its pod.
pub fn is_seed(saved: &Persisted) -> bool {
    saved.token.is_none()
        && saved.service.as_ref().and_then(|it| it.get("Meta")?.get("tender-seed")).is_some()
}
