//! The agent's half of the start gate.

use std::path::Path;

use crate::util::files;

/// Written to the data directory by the agent's container.
pub const GATE_FILE: &str = "tender-gate";
/// "held" or "passed", or empty if there is no gate.
pub fn read_gate(data_dir: &Path) -> String {
    let gate = files::read(&data_dir.join(GATE_FILE), 64).unwrap_or_default();
    String::from_utf8_lossy(&gate).trim().into()
}
