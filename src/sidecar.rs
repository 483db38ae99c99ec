//! `consul-tender run`: the tasks that watch, the one that writes, and the order of start and end.

mod allow_file;
mod attached;
pub mod config;
mod credentials;
mod gate;
mod node_id;
pub mod pass;
mod placeholders;
mod reconciler;
mod report;
mod restarts;
pub mod run;
mod shutdown;
mod vetting;
mod watchers;
mod writer;
