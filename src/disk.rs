//! The files that we share with the agent. No other room knows a file's name or Consul's file formats.

mod agent_files;
mod gate;
mod node_id;
mod persisted;
mod records;
mod restores;
mod seeds;
mod snapshot;
mod state_dir;
mod tokens;

pub use self::agent_files::{DataDir, FOLDERS, HISTORY_FILE, set_registrations_aside};
pub use self::gate::Gate;
pub use self::node_id::NodeIdFile;
#[cfg(test)]
pub use self::persisted::{portable_check, portable_service};
pub use self::records::{Contents, FolderId, Found};
pub use self::restores::RestoreLog;
pub use self::seeds::{remove_seeds, write_seeds};
pub use self::snapshot::Snapshot;
pub use self::state_dir::{
    LOGIN_FILE, MAX_ROOTS, ROOTS_FILE, StateDir, gate_was_opened, health_token_files, let_the_agent_stop,
};
pub use self::tokens::{last_own_token, record_own_token, service_tokens, services_with_token};
