//! The files that we share with the agent. No other room knows a file's name or Consul's file formats.

mod agent_files;
mod gate;
mod node_id;
mod persisted;
mod seeds;
mod state_dir;
mod tokens;

pub use self::agent_files::{Contents, DataDir, FOLDERS, FolderId, Found, HISTORY_FILE};
pub use self::gate::Gate;
pub use self::node_id::NodeIdFile;
#[cfg(test)]
pub use self::persisted::{portable_check, portable_service};
pub use self::seeds::write_seeds;
pub use self::state_dir::{LOGIN_FILE, MAX_ROOTS, ROOTS_FILE, StateDir, gate_was_opened};
pub use self::tokens::{service_tokens, services_with_token};
