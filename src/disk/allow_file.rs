//! Reads `--allow-file`.

use std::path::Path;

use crate::model::{Allow, AllowFlags, Rules};
use crate::util::files;

/// Thousands of rules, and few enough to pass as one argument of an attached sidecar.
const MAX_ALLOW_FILE: u64 = 100 << 10;

pub fn read_allow_file(path: &Path) -> Result<Rules, String> {
    let content = files::read(path, MAX_ALLOW_FILE).map_err(|error| error.to_string());
    content
        .and_then(|content| Rules::of_file(&String::from_utf8_lossy(&content)))
        .map_err(|cause| format!("cannot use --allow-file {}: {cause}", path.display()))
}

/// For a command that looks once.
pub fn read_allow(flags: &AllowFlags) -> Result<Allow, String> {
    Ok(flags.with(flags.allow_file.as_deref().map(read_allow_file).transpose()?.as_ref()))
}
