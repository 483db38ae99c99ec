//! The files that we share with the agent. No other room knows a file's name or Consul's file formats.

mod agent_files;
mod gate;
mod persisted;
mod seeds;
mod state_dir;
mod tokens;

pub use self::agent_files::{Contents, DataDir, FolderId, Found};
pub use self::gate::read_gate;
pub use self::persisted::{portable_check, portable_service, sidecar_checks};
pub use self::seeds::write_seeds;
pub use self::state_dir::{LOGIN_FILE, MAX_ROOTS, ROOTS_FILE, StateDir};
pub use self::tokens::{WithToken, read_all, service_tokens};
