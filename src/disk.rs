//! The files that we share with the agent. No other room knows a file's name or Consul's file formats.

mod agent_files;
mod allow_file;
mod gate;
mod handback;
mod home;
mod migration;
mod node_id;
mod persisted;
mod placeholders;
mod preparation;
mod records;
mod saved;
mod snapshot;
mod state_dir;
mod tokens;

pub use self::agent_files::{DataDir, Unreadable};
pub use self::allow_file::{read_allow, read_allow_file};
pub use self::gate::Gate;
pub use self::handback::hand_to_stock;
pub use self::home::{Home, KeptDir, LEDGER_FILE, NOTES_FILE, set_registrations_aside};
pub use self::migration::take_restores;
pub use self::node_id::NodeIdFile;
#[cfg(test)]
pub use self::persisted::portable_check;
pub use self::persisted::{portable_service, unknown_fields};
pub use self::placeholders::{Placeholder, Real, marked_proxy_files, placeholder_files};
pub use self::preparation::Preparation;
pub use self::records::{Contents, FolderId, Found};
pub use self::saved::{FOLDERS, Naming, SavedFiles};
pub use self::snapshot::Snapshot;
pub use self::state_dir::{
    ALLOW_FILE, ATTACHED_FILE, LOGIN_FILE, MAX_ROOTS, ROOTS_FILE, StateDir, boot_id, gate_was_reached,
    health_token_files, let_the_agent_stop, say_port_is_closed,
};
pub use self::tokens::{last_own_token, record_own_token, service_tokens, services_with_token};
