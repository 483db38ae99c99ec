//! The directory that lives as long as the pod: the agent's start gate, and what must outlive our container.
//!
//! The agent may load it as a configuration directory, so no name here ends in `.json` or `.hcl`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::PersistedState;
use crate::util::files;

const GATE: &str = "go";
/// The gate's file while no agent waits for it.
const SHUT_GATE: &str = "go.last";
const STOP: &str = "stop";
const CLOSED: &str = "closed";
const STATE: &str = "tender.state";
const HEALTH_TOKEN: &str = "health.secret";
const MAX_STATE: u64 = 64 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    version: u32,
    /// Tells this pod from an earlier one of the same name.
    pod_token: Option<Uuid>,
    /// `memory` holds proof and times since boot, which a reboot voids.
    boot_id: String,
    #[serde(rename = "memory")]
    persisted: PersistedState,
}

pub fn gate_was_reached(state_dir: &Path) -> bool {
    [GATE, SHUT_GATE].iter().any(|name| state_dir.join(name).exists())
}

/// Changes when the node reboots.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

/// Ends the wait of the agent's preStop hook.
pub fn let_the_agent_stop(state_dir: &Path) -> std::io::Result<()> {
    files::replace(&state_dir.join(STOP), b"", files::PUBLIC)
}

/// Ends the agent's container, if that has had SIGTERM.
pub fn say_port_is_closed(state_dir: &Path) -> std::io::Result<()> {
    files::replace(&state_dir.join(CLOSED), b"", files::PUBLIC)
}

/// Where the health port's tokens are: the one that all nodes share, and this pod's own, for `kubectl exec`.
pub fn health_token_files(shared: Option<&Path>, state_dir: Option<&Path>) -> Vec<PathBuf> {
    shared.map(PathBuf::from).into_iter().chain(state_dir.map(|dir| dir.join(HEALTH_TOKEN))).collect()
}

pub struct StateDir {
    directory: Option<PathBuf>,
    state: State,
    saved: bool,
}

impl StateDir {
    /// Without a directory, nothing outlives the process.
    pub fn open(directory: Option<PathBuf>) -> Self {
        Self::open_in_boot(directory, &boot_id())
    }

    fn open_in_boot(directory: Option<PathBuf>, boot_id: &str) -> Self {
        let mut state = State::default();
        if let Some(directory) = &directory {
            state = files::read_json(&directory.join(STATE), MAX_STATE);
            state.pod_token.get_or_insert_with(Uuid::new_v4);
            // A pod that a node's shutdown has ended starts again with the same directory.
            for last_word in [STOP, CLOSED] {
                let _ = std::fs::remove_file(directory.join(last_word));
            }
        }
        if state.boot_id != boot_id {
            state.persisted = PersistedState::default();
        }
        Self { directory, state: State { version: 1, boot_id: boot_id.into(), ..state }, saved: false }
    }

    pub fn pod_token(&self) -> Option<Uuid> {
        self.state.pod_token
    }

    pub fn persisted(&self) -> &PersistedState {
        &self.state.persisted
    }

    /// Whether no run of the sidecar in this pod has got as far as the gate.
    pub fn is_first_start(&self) -> bool {
        self.directory.as_deref().is_some_and(|directory| !gate_was_reached(directory))
    }

    pub fn gate_is_shut(&self) -> bool {
        self.directory.as_deref().is_some_and(|directory| !directory.join(GATE).exists())
    }

    pub fn shut_gate(&self) -> Result<(), String> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let _ = std::fs::rename(directory.join(GATE), directory.join(SHUT_GATE));
        if self.is_first_start() { self.write(SHUT_GATE, b"", files::PUBLIC) } else { Ok(()) }
    }

    pub fn open_gate(&self) -> Result<(), String> {
        self.write(GATE, b"", files::PUBLIC)
    }

    /// Writes only what has changed or is missing.
    pub fn save(&mut self, persisted: &PersistedState) -> Result<(), String> {
        if !self.saved || self.state.persisted != *persisted {
            self.state.persisted = persisted.clone();
            self.saved = false;
            let json = serde_json::to_vec(&self.state).map_err(|error| error.to_string())?;
            self.write(STATE, &json, files::PRIVATE)?;
            self.saved = true;
        }
        if self.directory.as_ref().is_some_and(|directory| !directory.join(HEALTH_TOKEN).exists()) {
            self.write(HEALTH_TOKEN, Uuid::new_v4().to_string().as_bytes(), files::PRIVATE)?;
        }
        Ok(())
    }

    fn write(&self, name: &str, content: &[u8], options: files::FileOptions) -> Result<(), String> {
        let Some(path) = self.directory.as_ref().map(|directory| directory.join(name)) else { return Ok(()) };
        files::replace(&path, content, options)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))
    }
}

pub const ALLOW_FILE: &str = "allow.last";
/// Names the one attached sidecar that should run.
pub const ATTACHED_FILE: &str = "attached";
pub const LOGIN_FILE: &str = "login.secret";
pub const ROOTS_FILE: &str = "connect-roots.pem";
pub const MAX_ROOTS: u64 = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must open this.
    const VERSION_1: &str = r#"{"version":1,"pod_token":"6f1b1d5e-8a53-4f0e-9d0b-3c1f6a7e2b90","boot_id":"a",
        "memory":{"proven":true,"takeovers":[100,130],"restarts":[90]}}"#;

    #[test]
    fn the_state_is_as_the_first_release_reads_and_writes_it() {
        let recorded = include_str!("../../tests/fixtures/first-release/written/state.json");
        let state: State = serde_json::from_str(recorded).unwrap();
        assert_eq!(serde_json::to_string(&state).unwrap(), recorded);
    }

    #[test]
    fn memory_lasts_for_one_boot_and_the_token_for_the_pod() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(STATE), VERSION_1).unwrap();
        let open = |boot| StateDir::open_in_boot(Some(directory.path().into()), boot);
        assert_eq!(
            *open("a").persisted(),
            PersistedState {
                was_ready: true,
                takeovers: vec![100, 130],
                restarts: vec![90],
                ..PersistedState::default()
            }
        );
        assert_eq!(*open("b").persisted(), PersistedState::default());
        assert_eq!(open("b").pod_token().unwrap().to_string(), "6f1b1d5e-8a53-4f0e-9d0b-3c1f6a7e2b90");
    }
}
